"""The pieces of a self-contained HTML page. Every function escapes the text that it is given."""

import base64
import io
import warnings
from collections.abc import Iterable
from html import escape

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from kcef_graph._common.text import text_columns, visible

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_WORDS = {"pit": "PIT", "pvalue": "p-value", "r-hat": "R-hat", "ess": "ESS"}
_CSS = """
body { margin: 0; background: #fff; color: #22303c; font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 68rem; margin: 0 auto; padding: 2rem 1.25rem 4rem; }
h1 { margin: 0; font-size: 1.9rem; overflow-wrap: anywhere; }
h2 { margin: 2.75rem 0 0; padding-top: 1rem; border-top: 1px solid #dde2e7; font-size: 1.3rem; }
p, li { max-width: 50rem; color: #4b5965; overflow-wrap: anywhere; }
p { margin: .4rem 0 1rem; }
img { display: block; max-width: 100%; height: auto; margin: 1rem 0; }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); gap: .75rem; }
dl div { padding: .7rem 1rem; border-radius: .5rem; background: #f2f5f8; }
dt { color: #4b5965; font-size: .85rem; }
dd { margin: 0; font-size: 1.45rem; font-weight: 600; }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
  gap: 0 2rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #e6eaee; text-align: left;
  vertical-align: top; }
thead th { border-bottom: 2px solid #c5ccd3; color: #4b5965; vertical-align: bottom; }
.figure { text-align: right; }
td.figure { white-space: nowrap; }
.flagged, dl .flagged { background: #fdeee3; }
@media print { img, tr { break-inside: avoid; } h2 { break-after: avoid; } }
"""


def text(tag: str, content: object) -> str:
    return f"<{tag}>{escape(visible(content))}</{tag}>"


def bullets(items: Iterable[str]) -> str:
    return "<ul>" + "".join(text("li", item) for item in items) + "</ul>"


def _classes(name: str, applies: object) -> str:
    return f' class="{name}"' if applies else ""


def _heading(name: str) -> str:
    return " ".join(_WORDS.get(word, word) for word in name.replace("_hat", "-hat").split("_"))


def cards(figures: Iterable[tuple[str, str, bool]]) -> str:
    """Headline figures, from each one's name, its value and whether it is a cause for concern."""
    boxes = (
        f"<div{_classes('flagged', bad)}>{text('dt', name)}{text('dd', value)}</div>"
        for name, value, bad in figures
    )
    return f"<dl>{''.join(boxes)}</dl>"


def table(frame: pd.DataFrame, flagged: Iterable[bool] | None = None) -> str:
    """A table with its index, in which the `flagged` rows stand out."""
    (corner, names, _), *columns = text_columns(frame)
    head = text("th", corner) + "".join(
        f"<th{_classes('figure', right)}>{escape(_heading(name))}</th>"
        for name, _, right in columns
    )
    rows = []
    for k, bad in enumerate([False] * len(frame) if flagged is None else flagged):
        cells = (f"<td{_classes('figure', right)}>{escape(c[k])}</td>" for _, c, right in columns)
        rows.append(f"<tr{_classes('flagged', bad)}>{text('th', names[k])}{''.join(cells)}</tr>")
    body = "\n".join(rows)
    return f'<div class="table"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>'


def image(figure: Figure, description: str) -> str:
    """An embedded SVG. Its text is left to the browser, which has fonts for every script."""
    buffer = io.BytesIO()
    settings = mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kcef-graph"})
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(visible(description))}" src="{source}">'


def gallery(images: Iterable[str]) -> str:
    return f'<div class="gallery">{"".join(images)}</div>'


def page(title: str, parts: Iterable[str]) -> str:
    """A whole page around parts that this module has made."""
    head = (
        '<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        text("title", title),
        f"<style>{_CSS}</style>",
    )
    lines = ["<!doctype html>", '<html lang="en">', "<head>", *head, "</head>", "<body><main>"]
    return "\n".join([*lines, text("h1", title), *parts, "</main></body>", "</html>", ""])
