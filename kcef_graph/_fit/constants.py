"""The numbers behind the default, with their reasons.

Columns are standardised, so lengths are in deviations. A fitted law keeps every number that shapes
its density, so a change here never changes a saved model.
"""

from math import log
from typing import NamedTuple

from kcef_graph._numerics.kernels import RationalKernel


class Growth(NamedTuple):
    """The one rule for sizes: a power of the rows, from `least` at `start` to `most` at `stop`."""

    least: int
    most: int
    start: int
    stop: int

    def __call__(self, rows: int) -> int:
        share = min(max(log(max(rows, 1) / self.start) / log(self.stop / self.start), 0.0), 1.0)
        return round(float(self.least * (self.most / self.least) ** share))


# Rows
TUNING_ROWS = Growth(10_000, 40_000, 10_000, 2_560_000)
"""Settings are chosen on this many rows. The others enter the fit through sums."""
FOLDS, HELD_OUT_ROWS = 5, 200
"""Fifths are held out in turn until this many rows have been; more would seldom change a choice."""

# Warps
WARP_ROWS, WARP_GAIN = 1000, 0.01
"""A column is straightened if that gains this many nats a row on this many rows."""
BOTH_WARPS_ROWS, BOTH_WARPS_CELLS, CLOSE_SKETCHES = 400, 2000, 0.01
"""Up to either size, the plain and the straightened columns are both fitted and averaged. Beyond
it the worse one would double a large cost, and must trail by under this many nats a row."""
WHOLE_WARP_ROWS, WHOLE_WARP_GAIN = 10, 0.7
"""A response's warp is not made straight if a line explains this many nats a row (R² of 0.75),
given so many rows for each column and for ten more."""
SPREAD_DEGREES, SPREAD_SHARE, MOST_END_SHARE = 10.0, 0.95, 0.15
"""A typical base, once unwarped, may have this share of the response's deviation; a fit adds some.
Until then the warp goes straight from the mean of ever more extreme rows, up to this share."""
CROWD_SHARE, CROWD_ROWS, CROWD_DEPTH = 0.02, 5, 1e-4
"""This share of the rows, and this many, crowd a bound if they are this much nearer to it than the
upper quartile is. The usual warps cannot resolve them, so distances are taken in logarithms."""
MOST_DECADES = 140
"""A warp squares the ratio of its ends, which must not overflow."""

# Bandwidths
SMOOTH_KERNEL = RationalKernel(32.0, 4)
"""Within 0.02 of the Gaussian kernel exp(-s / 2) everywhere, and quicker."""
LOCAL_KERNEL = RationalKernel(1.0, 0)
"""Cauchy's, which mixes every bandwidth and so suits detail of unknown size."""
LOCATION_SHARPNESS, LOCATION_VARIANCES = (0.7, 2.0), (0.5, 0.1, 0.2, 0.2)
"""The prior's centre: both kernels' inverse bandwidths; their variances, the line's, the noise."""
SHAPE_SHARPNESS, SHAPE_VARIANCES = (0.7,), (0.1, 0.02, 0.8)
"""The same for the shape of a conditional, which the parents explain far less of."""
SHAPE_EVIDENCE = 5.0
"""The nats by which a shape's sharper bandwidths must beat those."""
SPARSITY, FREE_SHARPNESS = 0.5, 0.5
"""A bandwidth sharper than the second costs a few nats, which drops parents that only fit noise."""
SHEAR_PRECISION, SHEAR_ROWS = 10.0, 40
"""Bandwidths may rotate, a little, given this many rows for each of the rotation's parameters."""
ONE_BLOCK_ROWS, SKETCH_ROWS = 300, 512
"""The first's marginal likelihood is affordable whole; the second shows the trend, in blocks."""
BLOCK_ROWS, LOCAL_BLOCKS = Growth(128, 160, 1500, 2500), Growth(8, 24, 1500, 5000)
"""Blocks of neighbours show the detail. A block's cost is cubic in its rows."""
FIRST_BLOCKS = 10
"""The first and longest stage of a search needs no more of them."""
SHAPE_BLOCK_ROWS, SHAPE_ROWS = 80, Growth(720, 1120, 1500, 2500)
"""A shape changes slowly, so small random blocks will do."""
SEARCH_GAIN = 1e-3
"""A search for bandwidths ends when its next step promises under this many nats a row."""

# Location
CENTRES = Growth(1500, 400, 44_000, 625_000)
"""Every draw pays for every centre, and so does every row of a pass over a large table."""
CANDIDATES_A_CENTRE = 3
"""Centres are picked from among so many times as many points."""
CENTRE_GAIN = 4e-3
"""One more centre must explain this share of the noise's variance, over the root of the rows."""
UNEXPLAINED_SHARE = 0.25
"""So much of the variance that the centres leave unexplained in a row counts as its noise."""
SLOPE_SHRINKAGE, SLOPE_ROWS = 0.03, 40
"""Given this many rows for each parent, a slope is shrunk by no more than this share, so a weak,
real effect survives. An irrelevant parent then costs at most 1/80 of a nat."""
OWN_SHARPNESS, OWN_KNOTS = 8.0, 32
"""The inverse bandwidth of a parent's own effect, and enough knots to resolve that."""
OWN_GROUPS, OWN_ROWS, OWN_EVIDENCE = 200, 1000, 1.0
"""It is tried given so many groups, on so many rows, and kept if it adds so many nats in all."""
OWN_BLOCK_ROWS = 500
"""Blocks of at most so many rows are taken as independent, which saves most of the cost."""
USUAL_RANKS, FORESEEN_REACH = (0.005, 0.995), 50.0
"""An outlier is kept if it and its prediction are beyond these ranks, within this reach."""
TREND_ERROR = 1e-3
"""The share of the noise variance that a trend on fewer centres may add; half is lost in nats."""

# Forests
FOREST_GROUPS, FOREST_ROWS = 200, 50_000
"""Fewer groups cannot show that a forest helps. More rows would make its file too large."""
FOREST_ROUNDS, FOREST_PARTS = Growth(16, 10, 5000, 50_000), 4
"""Their product is the number of trees, for each of which every draw pays."""
TRIES = Growth(4, 1, 5000, 50_000)
"""More cuts in each column find an edge sooner, which matters where trees are shallow."""


class Grain(NamedTuple):
    """How finely a forest follows its rows.

    Attributes:
        least: The rows that a node needs to be cut.
        softness: The half-width of a ramp as a share of its node's extent, times √rows.
        trusts_rows: Whether a leaf of one row may vote as that row does.
        worth: The share of its held-out gain that counts. A finer forest is larger, and rougher for
            a sampler that follows its gradient.
    """

    least: int
    softness: float
    trusts_rows: bool
    worth: float


GRAINS = (
    Grain(32, 0.5, False, 1.0),
    Grain(8, 0.35, False, 0.9),
    Grain(2, 0.25, False, 0.8),
    Grain(2, 0.0, True, 0.75),
)
MEDIAN_WORTH = 0.85
"""The same for the votes' median in place of their mean, since it has kinks."""
FOREST_PRICE = 0.005
"""The nats a row that any forest must gain."""
ANOMALY_RATIO = 2.5
"""A row is an anomaly if its nearest vote is this many times further off than nine in ten are."""
OBLIQUE_VARIANCE = 0.05
"""Trees also cut along principal axes if the last has under this share of the first's variance."""
PILOT_ROUNDS, PILOT_GRAIN, PILOT_REACH = 4, Grain(8, 0.0, False, 1.0), 6.0
"""A few coarse trees, each on half of the rows, with errors cut at so many deviations."""
PILOT_SCORE, NUMBER_PROMISE, LEVEL_PROMISE = 2.5, 0.1, 0.05
"""A forest is grown if those trees foresee a fit's errors by so many standard errors, and with this
correlation. The errors of levels are not held out, which hides some of it."""
ERROR_FLOOR, VOTE_FLOORS, POLL_FLOOR = 0.3, (0.3, 0.01), 0.02
"""Floors under logarithms: of an error and of the votes' plain and robust deviations, as shares of
the residuals' spread; and of a level's share of the votes."""
POLL_WEIGHT = 3.0
"""The prior deviation of a log share's coefficient, which is about 1 and needs no shrinking."""
FOREST_GAIN = 0.01
"""The held-out nats a row that pay for a number's forest, which brings two more parts."""

# Boosted trees
BOOSTING_PROMISE = 0.01
"""They are tried for a label whose forest has gained so many nats a row."""
BOOSTING_ROUNDS = 200
BOOSTING_RATE = 0.3
BOOSTING_PATIENCE = 10
BOOSTING_GAIN = 1e-3
"""They stop once so many rounds have gained under so many nats a row."""
MOST_BINS = 255
BIN_ROWS = 8
"""A column is cut into at most so many bins, of about so many rows or more."""
BOOSTED_DEPTH = 6
BOOSTED_LEAF_ROWS = 5.0
LEAF_PENALTY = 1.0
"""It keeps a Newton step short in a leaf whose rows are all but certain."""
BOOSTED_UNIT = 4.0
"""Their logits become inputs in this unit, so that the `LINEAR_LIMIT` cuts none."""

# Layers
LAYER_GROUPS = 2000
GROUPS_A_PARENT = 400
"""Layers are tried given so many groups of rows, and so many more for each parent. With fewer they
soon fit noise, and a process does better."""
LAYER_CASES = 100
"""With no more distinct rows of parents than this, the kernel has a centre for each already."""
TYING_ROWS = 10_000
"""From so many rows, a label's layers win a tie with its kernel, whose shrinkage is then a bias."""
LAYER_ROWS = 200_000
"""They learn from at most so many rows."""
LAYERS = 5
LAYER_UNITS = 8
"""Narrow layers follow products and kinks as well as wide ones do, and noise less."""
PILOT_STEPS = 150
STEP_GROWTH = 3
MOST_STEPS = 1350
"""Each trial learns so many times longer than the last, while that helps, up to these steps."""
PILOT_LAGS = (0.1, 0.003)
"""Layers are given up if their first and second trials trail the kernels by so many nats a row."""
TIE = 1e-3
MOST_TIE = 5e-3
"""Trials within the first of these nats a row are as good as each other. So are those within the
second, if that is under two standard errors."""
LAYER_STARTS = 2
"""So many are averaged in the end."""
COMPANY_GAIN = 3e-3
"""The held-out nats a row that pay for keeping both layers and kernels."""
BATCH_ROWS = Growth(256, 2048, 10_000, 200_000)
LEARNING_RATE = 0.025
WEIGHT_DECAY = 0.05
NEEDED_LOSS = 0.01
NEEDED_SHARE = 0.02
"""A parent is needed if shuffling it costs so many nats a row, and this share of the most."""
SHIFT_SHARE = 0.9
"""A parent is tried as a mere shift of the response if that explains this share of its slopes."""
MOST_LOSS = 5.0
"""No row counts for more nats than this in that cost."""
MOST_LOGIT = 30.0
"""What layers add to a level's logit is cut here."""
LAYERED_CELLS = 56
LAYERED_REACH = 3.5
"""The cells of the layers' tilt reach this far in asinh(z), which is 16 scales."""
LAYERED_GAUSSIANS = ((1.0, 0.2), (0.5, 0.07), (0.15, 0.02))
LAYERED_SHAPES = 28
"""Its kernel on the response, as for a `Prior`, and how many of its eigenfunctions are kept."""
TILT_PENALTY = 1e-4
VARIATION_PENALTY = 5e-3
"""For each row: on the square of its tilt, and of that tilt's difference from the mean one."""

# Scale and tails
SCALE_PENALTIES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
TAIL_DEGREES = (2.5, 4.0, 7.0, 15.0, 50.0)
"""The Student bases on offer. Each has a variance."""
PLAIN_DEGREES, WARPED_DEGREES = 4.0, 30.0
"""The base of the response's own tilt, which learns the tails as far as the rows go. A warp has
made them Gaussian already, and would stretch a heavy base to many times the largest value."""
COVERAGE_POWER = 0.7
"""The scale starts as this power of the location's own uncertainty, which is only approximate."""
WIDENING = 0.15
"""The deviation added per unit of distance from the training rows, to be modest out there."""


# Tilts
class Prior(NamedTuple):
    """How a tilt may vary.

    Attributes:
        stretch: The response is measured in asinh(z / stretch), so cells widen in the tails.
        gaussians: The kernel on the response, a sum over (variance, bandwidth as a share of the
            axis), so that a falling penalty admits ever finer detail.
        waves: The cosines of the response's ranks by which the parents' bandwidths are chosen.
        points_per_cell: Finer detail needs more points in the fit's own quadrature.
    """

    stretch: float
    gaussians: tuple[tuple[float, float], ...]
    penalties: tuple[float, ...]
    waves: range
    points_per_cell: int
    landmarks: Growth
    cells: Growth


RESIDUAL = Prior(
    stretch=1.5,
    gaussians=((1.0, 0.2), (0.5, 0.08), (0.03, 0.03)),
    penalties=(30.0, 5.0, 1.0, 0.2, 0.04, 0.008),
    waves=range(2, 5),
    points_per_cell=1,
    landmarks=Growth(50, 300, 2000, 2_592_000),
    cells=Growth(32, 64, 2000, 32_000),
)
"""Residuals are nearly Student already, and need a gentle tilt."""
RESPONSE = Prior(
    stretch=2.0,
    gaussians=((1.0, 0.25), (0.3, 0.07), (0.03, 0.02)),
    penalties=(2.0, 0.3, 0.06, 0.012, 0.002, 4e-4),
    waves=range(1, 9),
    points_per_cell=2,
    landmarks=Growth(100, 300, 2000, 162_000),
    cells=Growth(48, 64, 10_000, 32_000),
)
"""The response's own tilt must make the whole density, narrow modes included."""
VARYING_EVIDENCE = 1.0
"""The held-out nats by which a tilt of residuals that varies with the parents must beat one that
does not. Every query then pays for a normaliser in each row."""
SMALL_PENALTY, DETAIL_POWERS = 0.02, (-0.25, 0.5)
"""A response that asks for a penalty under the first is offered more fine detail, and any other
less: the prior deviations of its shapes are raised to one plus one of these powers."""
DETAIL_LAG = 0.1
"""Other detail is not offered to a part that trails the best one by so many nats a row."""
AXIS_MARGIN = 0.15
"""The cells reach beyond the rows by this share of their range on each side."""
OUTSIDE_SHARE = 0.01
"""The share of the mass beyond a bound that a fit pays for. Were it free, a pile on the bound could
leave almost all of the mass beyond, and too little inside to normalise or to propose from."""
SCORE_PENALTIES, SCORE_RANKS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5), (40, 24)
"""Score matching's λ per row, and the features and shapes whose product its system can afford."""
LEVEL_PENALTIES, TUNING_LEVELS = (30.0, 3.0, 0.5, 0.1, 0.02, 0.004, 0.0008), 12
"""A categorical node's penalties, and how many of its commonest levels choose its bandwidths."""
HUNGRY_PENALTY = 1.0
"""A tilt that wants a larger penalty is gentle, and gains too little from a pass over more rows."""
PATH_STEPS, PATH_GAIN = 10, 2e-4
"""L-BFGS steps at each penalty, and the held-out nats a row that justify the next penalty."""

# Frequencies of whole numbers
HEAP_PRIORS, HEAP_EVIDENCE = tuple(10 ** (k / 2) for k in range(-14, 5)), 4.0
"""How many rows a value needs to outweigh the smooth law; and the nats that heaps must gain."""
ROWS_A_VALUE = 100
"""With this many, plain frequencies cost at most 0.005 nats a row, and need no evidence."""
HEAP_DISTINCT, MOST_HEAPS = 0.8, 200
"""A column with more distinct values a row has no heaps; only so many cells get their own cuts."""
SPIKE_ROWS, SPIKE_SHARE, SPIKE_RATIO = 10, 0.02, 3
"""A heap of so many rows, and so many times its neighbours', would be a spike in the density."""
MARGIN_QUANTILES, LEAST_QUANTILES = 4, 16_000
"""Quantiles of each row, and in all, that stand for a law's margin. Being evenly spread, they err
far less than the rows themselves do."""

# The average
WORTH_KEEPING = 1e-3
"""The gain in nats a row that pays for one more part's time."""
VARYING_ROWS, VARYING_GAIN = 1000, 3e-3
"""From so many rows, the parts whose shape varies must together gain this much, since they take
most of a query's time. With fewer, their second opinion is worth more than held-out rows show."""

# Limits that a law keeps
FARTHEST = 1e12
"""Warped parents are cut here, so that their squares keep some digits."""
LINEAR_LIMIT = 4.0
"""Linear terms of a tilt, a log-scale or a logit stop growing this far out."""
LOG_SCALE_RANGE = (-15.0, 5.0)
"""From about the resolution of standardised values to far wider than any column."""
REACH = 3.0
"""A location stays within this many scales of the bounds, so that some mass is always inside."""
LEAST_COUNT = 0.01
"""Added to the count of near centres, whose logarithm would otherwise have no floor."""
