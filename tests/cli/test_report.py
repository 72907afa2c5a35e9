import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._cli import report as _report

NAME, LEVEL, TITLE = '"><b>$x$ 量', "</td><script>\x01", "<i>m</i>&amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.flagged = [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)
        if len(self.tags) > 1 and self.tags[-2] == ("tr", {"class": "flagged"}):
            self.flagged.append(data)

    @property
    def images(self):
        return [attributes["src"] for tag, attributes in self.tags if tag == "img"]


def render(model, table):
    return Page(_report.render(model, table, (TITLE, "t.csv"), np.random.default_rng(0)))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({("g", 1): rng.choice([LEVEL, "b"], 80), NAME: rng.normal(size=80)})


@pytest.fixture(scope="module")
def page(table):
    moved = table.copy()
    moved[NAME] += 1.5
    moved.iloc[0] = [None, np.nan]
    return render(kg.fit(table), moved)


def test_every_section_is_there(page):
    sections = {"Model", "Conditional distributions", "Data and draws", "Calibration"}
    assert sections | {"Sampler diagnosis", "2 of 2"} <= set(page.texts)
    assert "Real and synthetic columns" in page.texts
    assert len(page.images) == 7


def test_a_miscalibrated_node_stands_out(page):
    assert page.flagged == [NAME]
    assert "1 of 2" in page.texts


def test_users_text_stays_text(page):
    assert not {tag for tag, _ in page.tags} & {"script", "b", "i"}
    assert {NAME, f"Model report: {TITLE}", r"</td><script>\x01, b"} <= set(page.texts)
    for source in (page.images[k] for k in (0, 2, 5, 6)):
        picture = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
        assert NAME in {text.text for text in picture.findall(".//{*}text")}


def test_nothing_is_fetched(page):
    links = [
        value for _, found in page.tags for key, value in found.items() if key in ("src", "href")
    ]
    assert links == page.images
    assert all(link.startswith("data:image/svg+xml;base64,") for link in links)
    assert not any("url(" in text or "@import" in text for text in page.texts)


def test_warnings_set_nodes_and_many_rows(table, monkeypatch):
    monkeypatch.setattr(_report, "_MOST_ROWS", 50)
    model = kg.fit({"g": table[("g", 1)], "h": ["p", "q"] * 40}, "independent")
    with pytest.warns(kg.DataWarning, match="'new'"):
        page = render(model.intervene({"h": "p"}), pd.DataFrame({"g": ["b", "new"] * 40}))
    assert "50 random rows of the 80 in t.csv" in "".join(page.texts)
    assert "'new'" in page.texts[page.texts.index("Warnings") + 2]


def test_an_empty_table_is_refused(table):
    with pytest.raises(kg.DataError, match=r"t\.csv has no rows"):
        render(kg.fit(table.iloc[:, :1]), table.head(0))
