"""The numbers behind the default, with their reasons.

A fitted law keeps those that shape its density, so changing one here never changes a saved model.
"""

# Limits that a law keeps.
FARTHEST = 1e12
"""Warped parents are cut here, so that their squares keep some digits."""
LINEAR_LIMIT = 4.0
"""Linear terms of a tilt, a log-scale or a logit stop growing this many deviations out."""
LOG_SCALE_RANGE = (-15.0, 5.0)
"""From about the resolution of standardised values to far wider than any column."""
REACH = 3.0
"""A location stays within this many scales of the bounds, so that some mass is always inside."""
LEAST_COUNT = 0.01
"""Added to the count of near centres, whose logarithm would otherwise have no floor."""
