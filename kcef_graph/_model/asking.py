"""A model's methods that draw rows or estimate a quantity, under `do` and `given`."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import check_count
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Seed
from kcef_graph._data.frames import as_frame
from kcef_graph._data.partitions import generate
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import ForeignFrame
from kcef_graph._laws.network import Network
from kcef_graph._model.distribution import Distribution
from kcef_graph._queries import tables
from kcef_graph._queries.estimate import Estimate
from kcef_graph._queries.evidence import Given, case_evidence, is_table, table_evidence
from kcef_graph._queries.expectation import Quantity, expectation
from kcef_graph._queries.follow_up import warn_of_draws
from kcef_graph._queries.interventions import Do, check_mapping, intervene
from kcef_graph._queries.marginal import marginal
from kcef_graph._queries.probability import Event, probability
from kcef_graph._queries.sharing import Shared, require_plain_rows, shared_evidence
from kcef_graph._queries.simulated import LEAST_RUNS, Simulator, calibrate
from kcef_graph._queries.tables import Cells
from kcef_graph._queries.weighted import DRAWS, LEAST_DRAWS
from kcef_graph._sampling.checks import warn_of
from kcef_graph._sampling.diagnose import diagnose
from kcef_graph._sampling.export import inference_data
from kcef_graph._sampling.export_shared import shared_inference_data
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.query import Query
from kcef_graph._sampling.samplers import Sampler

if TYPE_CHECKING:
    import dask.dataframe as dd
    from arviz import InferenceData


class Asking:
    """A part of `Model`, which documents the shared arguments."""

    __slots__ = ()
    _network: Network
    _roles: Roles

    def _case(self, do: Do, given: Any, shared: Shared) -> Cells:
        """One problem: a single case, or rows that share unknowns."""
        if shared is None:
            return case_evidence(self._network, do, given)
        require_plain_rows(self._network, self._roles, given)
        return shared_evidence(self._network, do, given, shared)

    def _cases(
        self, do: Do, given: Any, shared: Shared
    ) -> tuple[Network, Evidence, Schema, pd.Index | None]:
        """With the columns of a draw, and the index of a table of cases if that is given."""
        if not is_table(given):
            network, evidence = self._case(do, given, shared)
            return network, evidence, network.schema, None
        network, frame = intervene(self._network, do), as_frame(given)
        if shared is None:
            return *table_evidence(network, frame), network.schema, frame.index
        require_plain_rows(network, self._roles, frame)
        return *shared_evidence(network, None, frame, shared), network.schema, frame.index

    def sample(
        self,
        n: int,
        *,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        shared: Shared = None,
        sampler: Sampler | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Draw `n` rows with the table's columns and dtypes; by default, by ancestral HMC.

        The draws are checked against each node's own cdf, and a `SamplingWarning` says if they
        fail. `given` may also be a frame with one case in each row, where a blank cell or an
        absent column is unobserved. Each row then gets n draws, indexed by (row, draw).
        With `shared`, a draw has the same values of those nodes in every row.

        >>> model.sample(3, given=table[["y"]][:2], rng=0).index[-1] == (1, 2)
        True
        >>> round(model.sample(200, do={"x": 1}, rng=0)["y"].mean())
        2
        """
        check_count("n", n, 0)
        network, evidence, schema, index = self._cases(do, given, shared)
        query = Query(network, evidence, sampler, n_jobs, progress)
        index = None if index is None else tables.draw_index(index, n)
        matrix = query.sample(n, np.random.default_rng(rng))
        warn_of_draws(schema, matrix)
        return schema.decode(matrix, index)

    def sample_partitions(
        self,
        n: int,
        *,
        partition_rows: int = 250_000,
        do: Do = None,
        given: Given = None,
        sampler: Sampler | None = None,
        rng: Seed = None,
    ) -> "dd.DataFrame":
        """`sample` as a lazy Dask frame, for more rows than fit in memory.

        Args:
            n: How many rows to draw.
            partition_rows: The most rows in one partition.

        Raises:
            ImportError: The extra `dask` is not installed.

        >>> lazy = model.sample_partitions(50, partition_rows=20, rng=0)
        >>> lazy.map_partitions(len).compute().tolist()
        [20, 20, 10]
        """
        check_count("n", n, 0)
        check_count("partition_rows", partition_rows, 1)
        check_mapping("given", given)
        draw = partial(self.sample, do=do, given=given, sampler=sampler, progress=False)
        return generate(draw, n, partition_rows, np.random.default_rng(rng))

    def sample_chains(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        shared: Shared = None,
        sampler: Sampler | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "InferenceData":
        """Draws as ArviZ InferenceData, with what `kg.diagnose` needs to judge them.

        Each of the `chains` has `draws` draws. The rest is as in `sample`, but a table as `given`
        needs `shared`. Unknowns are in `posterior`, and evidence in `observed_data`. With `shared`
        there is also `log_likelihood`, with one value for each row.

        >>> model.sample_chains(200, rng=0)["posterior"]["y"].shape
        (4, 200)
        """
        check_count("draws", draws, 1)
        check_count("chains", chains, 1)
        network, evidence = self._case(do, given, shared)
        rng = np.random.default_rng(rng)
        query = Query(network, evidence, sampler, n_jobs, progress)
        if shared is None:
            result = query.sample_chains(chains, draws, rng)
            warn_of_draws(network.schema, result.run.matrix)
            sampler = query.node_sampler
            idata = single_threaded(inference_data, network, evidence, result, sampler, rng)
        else:
            run = query.shared_chains(chains, draws, rng)
            warn_of_draws(network.schema, run.copies.reshape(-1, len(network.owner)))
            idata = single_threaded(
                shared_inference_data, run, bool(check_mapping("do", do)), progress
            )
        warn_of({name: [reason] for name, reason in diagnose(idata)["reason"].items() if reason})
        return idata

    def probability(
        self,
        event: Event,
        *,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        shared: Shared = None,
        draws: int = DRAWS,
        rng: Seed = 0,
    ) -> Estimate:
        """The probability of an event, with its Monte Carlo error.

        Few discrete unknowns are summed over exactly. A rare event gets draws of its own, so that
        its error stays a small share of it. A `SamplingWarning` says if too few draws count.

        Args:
            event: A mapping like `given`, all of which must hold; or a function that takes a
                frame of draws and gives a boolean for each row, from that row alone. With
                `shared`, it may concern only the shared nodes.
            draws: About how many effective draws to use. Four times as many halve the error.

        Raises:
            DataError: The evidence is impossible, a level is unknown, or the event is a single
                value of a continuous column.

        >>> round(model.probability({"y": kg.Between(0, None)}, do={"x": 1}).value, 1)
        1.0
        >>> round(model.probability(lambda rows: rows["y"] > 2 * rows["x"]).value, 1)
        0.5
        """
        check_count("draws", draws, LEAST_DRAWS)
        network, evidence = self._case(do, given, shared)
        arguments = (evidence, draws, np.random.default_rng(rng))
        return single_threaded(probability, network, event, *arguments)

    def expectation(
        self,
        what: Quantity,
        *,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        shared: Shared = None,
        draws: int = DRAWS,
        rng: Seed = 0,
    ) -> Estimate:
        """A mean, with its Monte Carlo error.

        Few discrete unknowns are summed over exactly. A `SamplingWarning` says if too few draws
        count, as when the tails are too heavy for a mean.

        Args:
            what: A column; or a function that takes a frame of draws and gives a number for each
                row, from that row alone. With `shared`, it may concern only the shared nodes.
            draws: About how many effective draws to use. Four times as many halve the error.

        Raises:
            DataError: The evidence is impossible, or `what` is not a finite number in every row.

        >>> round(model.expectation("x", given={"y": 2}).value)
        1
        """
        check_count("draws", draws, LEAST_DRAWS)
        network, evidence = self._case(do, given, shared)
        arguments = (evidence, draws, np.random.default_rng(rng))
        return single_threaded(expectation, network, what, *arguments)

    def marginal(
        self,
        column: Hashable,
        *,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        shared: Shared = None,
        draws: int | None = None,
        rng: Seed = 0,
        progress: bool | None = None,
    ) -> Distribution:
        """One column's distribution, with the rest summed out.

        It is exact where the unknowns are discrete and few, and otherwise rests on weighted
        draws. A `SamplingWarning` says if too few of them count.

        Args:
            column: The column's name.
            given: One case; or a frame with one in each row, where a blank cell or an absent
                column is unobserved. A case that gives `column` itself has all its mass there.
            draws: About how many effective draws a case gets: by default 20,000, or 250 for each
                row of a table, or 1,000 if the rows share unknowns.

        Returns:
            A `kg.Distribution` of length 1, or with one distribution for each row of a table
            unless the column is shared.

        Raises:
            DataError: The column is unknown, or the evidence is impossible.

        >>> model.marginal("x", given=pd.DataFrame({"y": [-2, 2]})).mean().round()
        array([-1.,  1.])
        """
        check_count("draws", DRAWS if draws is None else draws, 100)
        network, evidence, _, index = self._cases(do, given, shared)
        arguments = (network, column, evidence, draws, np.random.default_rng(rng), progress)
        factor = single_threaded(marginal, *arguments)
        if evidence.shared is not None and evidence.shared[network.schema.index(column)]:
            return Distribution(factor, np.zeros((1, 1)), None)
        return Distribution(factor, np.arange(len(evidence), dtype=float)[:, None], index)

    def calibrate(
        self,
        simulator: Simulator,
        shared: Shared,
        *,
        rows: int = 1,
        runs: int = 200,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Whether the posteriors of the `shared` nodes can be trusted on a real simulator's tables.

        Each run draws those nodes from the model, a table from the simulator, and the posterior
        from the model. The true values' ranks among the posterior's draws must be uniform.

        Args:
            simulator: Takes a frame of the shared nodes and a NumPy generator, and gives a frame
                of observations with one row for each. It is called once, on `runs` × `rows` rows.
            rows: The rows in each table. Use as many as your data has, since they magnify a bias.
            runs: How many tables to simulate. With 200, a bias of 0.4 is nearly always found.

        Returns:
            A table indexed by unknown, which `plots.calibration` draws. It has the verdict `ok`;
            the coverage of central 50% and 90% intervals; the `bias` of the posterior's mean, in
            its standard deviations; the `contraction`, or share of the prior's variance that the
            data removes; and the ranks' distance from uniform, with its p-value.

        Raises:
            DataError: The simulator's result is no such frame, or the model cannot take its rows.

        >>> def simulator(parameters, rng):
        ...     return pd.DataFrame({"y": rng.normal(2 * parameters["x"] + 3)})
        >>> model.calibrate(simulator, "x", runs=20)["ok"].tolist()
        [False]
        """
        check_count("rows", rows, 1)
        check_count("runs", runs, LEAST_RUNS)
        sizes = (rows, runs, np.random.default_rng(rng), n_jobs, progress)
        return single_threaded(calibrate, self._network, simulator, shared, *sizes)
