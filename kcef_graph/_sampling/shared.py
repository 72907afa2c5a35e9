"""Whole rows, from draws of a joint whose unknowns are partly shared."""

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.network import BLOCK_ROWS
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.problems import RANGED
from kcef_graph._sampling.joint.scores import values_at
from kcef_graph._sampling.joint.sweep import allowed_range

MOST_CELLS = 200_000_000


def require_room(cells: int) -> None:
    if cells > MOST_CELLS:
        raise DataError(
            f"That would be {cells:,} values, and the limit is {MOST_CELLS:,}. Ask for fewer "
            "draws, or pass a sample of the rows."
        )


def rows_at(joint: Joint, values: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Copies of some rows, as (rows, draws, columns), for values of shape (draws, width).

    A range gets a draw within it. A blank that has no known descendant stays NaN.
    """
    evidence, columns = joint.evidence, np.arange(joint.latent.shape[1])
    require_room(len(rows) * len(values) * len(columns))
    matrix = evidence.known[rows, None].repeat(len(values), axis=1)
    cells = evidence.cells(rows, columns)
    places, positions = np.nonzero(joint.latent.take(cells))
    matrix[places, :, positions] = values.T[joint.slots.take(cells[places, positions])]
    for term in joint.terms:
        if term.kind != RANGED or not np.isin(term.rows, rows).any():
            continue
        term = term.take(np.isin(term.rows, rows))
        places, position = rows.searchsorted(term.rows), joint.network.own[term.node][0]
        for block in blocks(len(values), max(1, 4 * BLOCK_ROWS // len(places))):
            state = joint.state(values[None, block])
            allowed = allowed_range(joint, term, len(state))._replace(codes=None)
            scores = rng.standard_normal(len(allowed.lower))
            drawn = values_at(joint.batch(term, state), allowed, scores)[0]
            matrix[places, block, position] = drawn.reshape(len(state), -1).T
    return matrix
