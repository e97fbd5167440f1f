"""Content limits that are shares of the test's length.

A test may stop after ``n`` items only if the count ``c`` of each area with shares ``(low, high)`` satisfies

    floor(low * n) <= c <= ceil(high * n).

Both bounds increase with ``n``. A maximum share therefore acts as a minimum on the length, and a minimum
share as a minimum count, and neither decreases when a stage is added. Shares are integers, in units of
``1 / SHARE_DENOMINATOR``, so the rounding is exact.
"""

from cutline.mastery.engine.constraint_state import ConstraintMatrix
from cutline.numerics.arrays import Ints
from cutline.numerics.jit import inner

SHARE_DENOMINATOR = 1_000_000
NO_STAGE = -1


@inner
def compute_area_minimum(constraints: ConstraintMatrix, area: int, length: int) -> int:
    """Compute the fewest items of a content area that a test of a given length may have.

    Parameters
    ----------
    constraints
        Constraints that have shares.
    area
        The index of the area's constraint.
    length
        The length of the test.

    Returns
    -------
    int
        The greater of the minimum count and the rounded minimum share.
    """
    return max(constraints.lower_limits[area], constraints.shares[area, 0] * length // SHARE_DENOMINATOR)


@inner
def compute_stopping_length(constraints: ConstraintMatrix, counts: Ints, stage: int) -> int:
    """Compute the shortest length at which a test could stop, given unlimited single items of every area.

    Parameters
    ----------
    constraints
        Constraints that have shares.
    counts
        The item count of each constraint.
    stage
        A row of ``constraints.content`` to count in addition, or `NO_STAGE`.

    Returns
    -------
    int
        The current length if the test may stop now. A value above the maximum length if it never may.
    """
    content, multiplier, row = constraints.content, int(stage != NO_STAGE), max(stage, 0)
    item_count = counts[0] + multiplier * content[row, 0]
    length = max(item_count, constraints.lower_limits[0])
    for area in range(1, len(counts)):
        count = counts[area] + multiplier * content[row, area]
        # The smallest n with ceil(high * n) >= count. A maximum share of 0 is a maximum count instead.
        if count and constraints.shares[area, 1]:
            length = max(length, (count - 1) * SHARE_DENOMINATOR // constraints.shares[area, 1] + 1)
    while length <= max(constraints.upper_limits[0], item_count):
        required_length = item_count
        for area in range(1, len(counts)):
            count = counts[area] + multiplier * content[row, area]
            required_length += max(compute_area_minimum(constraints, area, length) - count, 0)
        if required_length <= length:
            break
        length = required_length
    return length


@inner
def compute_stopping_delay(constraints: ConstraintMatrix, counts: Ints, stage: int, length: int) -> int:
    """Count the items by which a stage postpones the next length at which the test could stop.

    Parameters
    ----------
    constraints, counts, stage
        As for `compute_stopping_length`.
    length
        Its result without the stage.

    Returns
    -------
    int
        0 if the stage adds no requirement beyond its own items.
    """
    earliest_length = max(length, counts[0] + constraints.content[stage, 0])
    return compute_stopping_length(constraints, counts, stage) - earliest_length


@inner
def violates_shares(constraints: ConstraintMatrix, counts: Ints) -> bool:
    """Return whether a test that has shares may not stop at the current counts.

    Parameters
    ----------
    constraints
        The test's constraints.
    counts
        The item count of each constraint.

    Returns
    -------
    bool
        Always False for a test without shares.
    """
    return len(constraints.shares) > 0 and compute_stopping_length(constraints, counts, NO_STAGE) > counts[0]
