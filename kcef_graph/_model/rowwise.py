"""A model's methods that take a table, and score, complete or check its rows."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pandas as pd

from kcef_graph._common.errors import check_count
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.names import name_index
from kcef_graph._data.partitions import is_partitioned, map_rows
from kcef_graph._data.reading import model_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Companions, PerRow, Table
from kcef_graph._laws.network import Network
from kcef_graph._queries import calibration, residuals, tables
from kcef_graph._queries.interventions import Do
from kcef_graph._queries.predictive import predictive
from kcef_graph._queries.replicates import replicates

if TYPE_CHECKING:
    from arviz import InferenceData


class Rowwise:
    """A part of `Model`, which documents the shared arguments."""

    __slots__ = ()
    _network: Network
    _roles: Roles

    def _frame(self, data: Table, encoding: str | None) -> pd.DataFrame:
        return model_frame(data, self._network.schema, self._roles, encoding)

    @overload
    def logpdf(
        self,
        data: Table,
        *,
        by_node: Literal[False] = ...,
        events: Companions = ...,
        entry: Companions = ...,
        encoding: str | None = ...,
        n_jobs: int | None = ...,
        progress: bool | None = ...,
    ) -> Array: ...

    @overload
    def logpdf(
        self,
        data: Table,
        *,
        by_node: Literal[True],
        events: Companions = ...,
        entry: Companions = ...,
        encoding: str | None = ...,
        n_jobs: int | None = ...,
        progress: bool | None = ...,
    ) -> pd.DataFrame: ...

    def logpdf(
        self,
        data: Table,
        *,
        by_node: bool = False,
        events: Companions = None,
        entry: Companions = None,
        encoding: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Array | pd.DataFrame:
        """Each row's normalised log-density in the data's own units; probabilities if discrete.

        Missing cells are integrated out, and a range counts by its probability. With `by_node`,
        the result is a table of each node's term, which sum to the row's value. A Dask frame
        gives a lazy Dask series or frame.

        >>> model.logpdf(table, by_node=True).shape
        (300, 2)
        """
        said = Roles(events=events, entry=entry)
        if is_partitioned(data):
            return map_rows(partial(self._scores, said, by_node, None, False), data)
        scores = self._scores(said, by_node, n_jobs, progress, self._frame(data, encoding))
        return scores if by_node else scores.to_numpy(copy=True)

    def _scores(
        self,
        said: Roles,
        by_node: bool,
        n_jobs: int | None,
        progress: bool | None,
        frame: pd.DataFrame,
    ) -> Any:
        terms = tables.logpdf(
            tables.observed_in(self._network, said, frame), frame, n_jobs, progress
        )
        if by_node:
            return pd.DataFrame(
                terms, index=frame.index, columns=name_index(self._network.dag.nodes)
            )
        return pd.Series(terms.sum(axis=1), index=frame.index, name="logpdf")

    def counterfactual(
        self, data: Table, do: Do, *, encoding: str | None = None, rng: Seed = None
    ) -> pd.DataFrame:
        """What each row would have been under `do`, had every node kept its conditional rank.

        A value in `do` may also be one per row. Discrete values, missing cells and a random
        policy, which is drawn afresh, make the result random.

        Returns:
            The model's columns, with the index of `data`.

        Raises:
            DataError: A vector-valued node would change, since it has no rank.

        >>> round(model.counterfactual({"x": 0, "y": 0}, {"x": 1})["y"][0])
        2
        """
        arguments = (self._network, self._frame(data, encoding), do, np.random.default_rng(rng))
        return single_threaded(tables.counterfactual, *arguments)

    def impute(
        self,
        data: Table,
        *,
        effort: int = 1,
        encoding: str | None = None,
        rng: Seed = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """A copy of `data` in which each missing cell is drawn given the rest of its row.

        A range is drawn too, within its ends. Where that was a censored time, the row then shows
        an event.

        Args:
            effort: Each row gets at least this multiple of the least work, and the rows of a small
                table get up to 32 unasked. Raise it if a `SamplingWarning` says that narrow peaks
                of the posteriors are overlooked.

        Raises:
            DataError: The observed cells of a row are impossible together.
            ValueError: `effort` is under 1.

        >>> model.impute({"x": [1.0], "y": [np.nan]}, rng=0)["y"].hasnans
        False
        """
        check_count("effort", effort, 1)
        frame = self._frame(data, encoding)
        arguments = (self._network, frame, np.random.default_rng(rng), progress, effort)
        return single_threaded(tables.impute, *arguments)

    def explain(self, data: Table, *, encoding: str | None = None) -> pd.DataFrame:
        """Which node makes each row unusual, in a table indexed by (row, node).

        Returns:
            `logpdf`; `tail_probability`, two-sided, or that of a level as rare; `surprise`, the
            nats by which `logpdf` is below its typical value, which also finds values between
            modes; and `extrapolating`, whether a parent lies outside the training range. Figures
            are NaN where the node or a parent is missing.

        >>> model.explain({"x": 0, "y": 9})["surprise"].idxmax()[1]
        'y'
        """
        frame = self._frame(data, encoding)
        return residuals.explain(self._network, frame)

    def check(
        self,
        data: Table,
        *,
        weights: PerRow = None,
        counts: PerRow = None,
        groups: PerRow = None,
        events: Companions = None,
        entry: Companions = None,
        encoding: str | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        """Each node's calibration on held-out rows, under their weights and counts.

        The p-value allows for groups, if the table has them. A range counts by its probability,
        and its cdf value is drawn within that.

        Returns:
            The mean `log_likelihood`, the distance of the cdf values (PIT) from uniform with its
            p-value, and the coverage of central 50% and 90% intervals.

        >>> list(model.check(table).index)
        ['x', 'y']
        """
        frame = self._frame(data, encoding)
        roles = Roles(weights, counts, groups).recalling(self._roles, frame.columns, ["groups"])
        network = tables.observed_in(self._network, Roles(events=events, entry=entry), frame)
        return calibration.check(network, frame, roles.marks(frame), np.random.default_rng(rng))

    def predictive(
        self,
        data: Table,
        draws: int = 500,
        *,
        chains: int = 4,
        posterior: "InferenceData | None" = None,
        encoding: str | None = None,
        rng: Seed = None,
        progress: bool | None = None,
    ) -> "InferenceData":
        """Each node drawn afresh at its observed parents, for ArviZ's predictive checks.

        Args:
            data: The observed rows, best ones that the fit has not seen.
            draws: How many copies of the table each of the `chains` holds. All are independent.
            posterior: The result of `sample_chains` with `shared`. Each of its draws then gives a
                copy, in which all that descends from the shared nodes is drawn afresh. `draws`
                and `chains` are then those of the prior.

        Returns:
            InferenceData with `observed_data` and `posterior_predictive`, along a dimension `row`
            of positions in the table. A node leaves out the rows in which it or a parent is
            missing, and then has a dimension of its own, such as `y_row`. A range is observed as
            one draw within it. With `posterior`, the result also has that one's groups, `prior`
            and `prior_predictive`; its `log_likelihood` stays only if the table is the same.

        Raises:
            DataError: The table lacks a column, or there would be over 200 million values.

        >>> model.predictive(table, 10, rng=0)["posterior_predictive"]["y"].shape
        (4, 10, 300)
        """
        check_count("draws", draws, 1)
        check_count("chains", chains, 1)
        frame = self._frame(data, encoding)
        arguments = ((chains, draws), np.random.default_rng(rng), progress)
        if posterior is None:
            return single_threaded(predictive, self._network, frame, *arguments)
        return single_threaded(replicates, self._network, frame, posterior, *arguments)


def frame_of(model: Rowwise, data: Table, encoding: str | None) -> pd.DataFrame:
    return model._frame(data, encoding)
