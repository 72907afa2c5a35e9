"""What a caller knows of a table's file before it is read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reading:
    """The choices for one file.

    Attributes:
        encoding: The encoding that the user names.
        usual_encoding: That of a model's training file. It is used for text that is not Unicode.
        labels: The columns whose cells must stay distinct, as 1.1 and 1.10 are among versions.
            Each has its known text labels, if any, which are then neither numbers nor gaps.
        numeric: If given, the cells of all columns but these must stay distinct too.
        spare: If all but this many columns are to be modelled, a file with too many is refused
            at its header.
        numbered: Whether the index holds each row's line, which messages then cite.
    """

    encoding: str | None = None
    usual_encoding: str | None = None
    labels: Mapping[str, Collection[str]] = field(default_factory=dict)
    numeric: Collection[str] | None = None
    spare: int | None = None
    numbered: bool = False

    def known_labels(self, name: str) -> Collection[str] | None:
        """None for a column that may be read as numbers whatever that merges."""
        if name in self.labels:
            return self.labels[name]
        return None if self.numeric is None or name in self.numeric else ()
