"""Graphviz's DOT language, by the grammar at graphviz.org/doc/info/lang.html."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs.edges import join

COMMENT = r"/\*(?s:.*?)\*/|(?://|#)[^\n]*"
QUOTED = r'"(?:[^"\\]|\\(?s:.))*"'
_GAP = rf"(?:\s|{COMMENT})*+"
_SPACE = re.compile(_GAP)
# DOT has no <- or <->, but people write them, and they would pass for the start of HTML.
_TOKEN = re.compile(
    rf"(?P<arrow><->|<-|->|--)|(?P<quoted>{QUOTED})|(?P<html><)|(?P<symbol>[][{{}};,=:+])"
    r"|(?P<word>(?:-(?=[\d.]))?(?:[\w.]|[^\0-\x7f\s])+)"
)
_KEYWORDS = ("strict", "graph", "digraph", "subgraph", "node", "edge")
_KEPT_ATTRIBUTES = ("columns", "name", "label")

_Attributes = dict[str, str]


def header(keywords: str) -> re.Pattern[str]:
    """The pattern of a graph's opening, such as `strict digraph name {`."""
    name = rf"(?:{QUOTED}|<[^>]*>|[\w.-]+)?"
    start = r"(?:^|\*/)[ \t]*"
    return re.compile(rf"(?im){start}(?:strict\b{_GAP})?(?:{keywords})\b{_GAP}{name}{_GAP}\{{")


START = header("digraph|graph")


def unquoted(name: str) -> str:
    """Remove any quotation marks, and the backslash before an inner one or a line's end."""
    if not re.fullmatch(QUOTED, name):
        return name
    return name[1:-1].replace('\\"', '"').replace("\\\n", "")


class _Token(NamedTuple):
    """`kind` is "name", "arrow" or "end", or else the keyword or symbol itself."""

    kind: str
    text: str
    start: int


def _syntax_error(text: str, position: int) -> GraphError:
    line = text.count("\n", 0, position) + 1
    rest = text[position:].partition("\n")[0][:30]
    place = f"at {rest!r}" if rest else "where the text ends"
    return GraphError(
        f"The DOT syntax is wrong on line {line}, {place}. Quote names that hold symbols."
    )


def _html_end(text: str, start: int) -> int:
    depth = 0
    for bracket in re.compile("[<>]").finditer(text, start):
        depth += 1 if bracket[0] == "<" else -1
        if depth == 0:
            return bracket.end()
    raise _syntax_error(text, start)


def _tokens(text: str) -> Iterator[_Token]:
    end = 0
    while (gap := _SPACE.match(text, end)) and (start := gap.end()) < len(text):
        found = _TOKEN.match(text, start)
        if found is None:
            raise _syntax_error(text, start)
        end = found.end()
        if found["html"]:
            end = _html_end(text, start)
            shown = re.sub("<[^>]*>", "", text[start + 1 : end - 1])
            yield _Token("name", html.unescape(shown).strip(), start)
        elif found["symbol"] or found[0].lower() in _KEYWORDS:
            yield _Token(found[0].lower(), found[0], start)
        else:
            yield _Token("arrow" if found["arrow"] else "name", unquoted(found[0]), start)
    yield _Token("end", "", len(text))


def parse(text: str) -> nx.MultiDiGraph:
    """Read one graph, with each edge pointing the way that it is drawn."""
    return _Parser(text).whole()


class _Parser:
    """Recursive descent, with one method for each rule of the grammar."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_tokens(text))
        self._position = 0
        self._graph = nx.MultiDiGraph()
        self._subgraphs: dict[str, list[str]] = {}

    def whole(self) -> nx.MultiDiGraph:
        self._skip("strict")
        directed = self._take("graph", "digraph").lower() == "digraph"
        if self._at("name"):
            self._name()
        self._block({} if directed else {"dir": "none"})
        self._skip(";")
        if self._at("strict", "graph", "digraph"):
            raise GraphError("There must be one directed graph, as in digraph { a -> b }.")
        self._take("end")
        return self._graph

    def _at(self, *kinds: str, ahead: int = 0) -> bool:
        return self._tokens[self._position + ahead].kind in kinds

    def _take(self, *kinds: str) -> str:
        token = self._tokens[self._position]
        if token.kind not in kinds:
            raise _syntax_error(self._text, token.start)
        self._position += 1
        return token.text

    def _skip(self, *kinds: str) -> bool:
        found = self._at(*kinds)
        if found:
            self._position += 1
        return found

    def _name(self) -> str:
        name = self._take("name")
        while self._skip("+"):
            name += self._take("name")
        return name

    def _attributes(self) -> _Attributes:
        found = {}
        while self._skip("["):
            while not self._skip("]"):
                key = self._name()
                found[key] = self._name() if self._skip("=") else "true"
                self._skip(",", ";")
        return found

    def _block(self, edge_defaults: _Attributes) -> list[str]:
        """Read the statements between braces, and give the nodes that they name."""
        members: list[str] = []
        self._take("{")
        while not self._skip("}"):
            if self._skip("edge"):
                edge_defaults = edge_defaults | self._attributes()
            elif self._skip("node", "graph"):
                self._attributes()
            elif self._at("name") and self._at("=", ahead=1):
                self._position += 2
                self._name()
            elif not self._skip(";"):
                members += self._chain(edge_defaults)
        return members

    def _chain(self, edge_defaults: _Attributes) -> list[str]:
        """Read nodes or subgraphs with any arrows between them, and then their attributes."""
        sides = [self._side(edge_defaults)]
        operators = []
        while self._at("arrow"):
            operators.append(self._take("arrow"))
            sides.append(self._side(edge_defaults))
        own = self._attributes()
        if not operators:
            kept = {key: own[key] for key in _KEPT_ATTRIBUTES if own.get(key, r"\N") != r"\N"}
            self._graph.add_nodes_from(sides[0], **{k: v for k, v in kept.items() if v})
        attributes = edge_defaults | own
        # An invisible edge only steers the layout.
        if "invis" not in attributes.get("style", ""):
            for lefts, operator, rights in zip(sides, operators, sides[1:], strict=False):
                join(self._graph, lefts, _drawn(operator, attributes), rights)
        return [node for side in sides for node in side]

    def _side(self, edge_defaults: _Attributes) -> list[str]:
        """Read a subgraph, or nodes with commas between them."""
        if self._at("subgraph", "{"):
            return self._subgraph(edge_defaults)
        nodes = [self._node()]
        while self._skip(","):
            nodes.append(self._node())
        return nodes

    def _subgraph(self, edge_defaults: _Attributes) -> list[str]:
        if not (self._skip("subgraph") and self._at("name")):
            return self._block(edge_defaults)
        # A second subgraph of the same name adds to the first.
        members = self._subgraphs.setdefault(self._name(), [])
        members += self._block(edge_defaults)
        return list(members)

    def _node(self) -> str:
        name = self._name()
        while self._skip(":"):  # a port, which only places the edge's end
            self._name()
        self._graph.add_node(name)
        return name


def _drawn(operator: str, attributes: _Attributes) -> str:
    """Spell an edge's two ends. Where both are drawn, a circle marks an end that is unknown."""
    if operator.startswith("<"):
        return operator
    direction = attributes.get("dir", "forward" if operator == "->" else "none")
    marks = {"none": "-", "odot": "o"} if direction == "both" else {"none": "-"}
    tail = marks.get(attributes.get("arrowtail", ""), "<") if direction in ("back", "both") else "-"
    shows_head = direction in ("forward", "both")
    head = marks.get(attributes.get("arrowhead", ""), ">") if shows_head else "-"
    return f"{tail}-{head}"
