"""Leaving a model's functions out of its file, and putting them back."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from kcef_graph._common.errors import ModelFileError
from kcef_graph._data.names import listing, suggest
from kcef_graph._laws.network import Network
from kcef_graph._laws.stated import Absent
from kcef_graph._series.process import Process, with_named_parents
from kcef_graph._stating.assembly import assemble
from kcef_graph._stating.calls import statement_of
from kcef_graph._stating.forms import Form, parents_of


def without_functions(network: Network) -> Network:
    nodes = (replace(node, law=Absent()) if statement_of(node) else node for node in network.nodes)
    return replace(network, nodes=tuple(nodes))


def _absent(network: Network, forms: Mapping[Hashable, Form]) -> list[Hashable]:
    """The nodes whose functions the file lacks, once it is clear that the forms hold them."""
    for name in forms:
        if name not in network.dag.nodes:
            hint = suggest(name, network.dag.nodes, "nodes")
            raise ModelFileError(f"The model has no node {name!r}. {hint}")
    absent = [node for node in network.nodes if isinstance(node.law, Absent)]
    if lacking := [node for node in absent if node.name not in forms]:
        raise ModelFileError(
            "A file holds no functions. Give these nodes again, with kg.load(path, nodes={...}): "
            f"{'; '.join(node.describe() for node in lacking)}."
        )
    for node in absent:
        if set(parents := parents_of(forms[node.name])) != set(node.parents):
            raise ModelFileError(
                f"Node {node.name!r} was saved with the parents [{listing(node.parents)}], not "
                f"[{listing(parents)}]. Give it as it was, and change it with model.replace."
            )
    return [node.name for node in absent]


def with_functions(network: Network, forms: Mapping[Hashable, Form]) -> Network:
    return assemble(network, forms, held=_absent(network, forms))


def process_with_functions(process: Process, forms: Mapping[Hashable, Form]) -> Process:
    order = (process.schema.names, process.timeline.name)
    forms = {name: with_named_parents(form, *order) for name, form in forms.items()}
    return process.replaced(forms, held=_absent(process.network, forms))
