"""Constraints in array form, and the in-place updates that track them during a test.

A *constraint* is a lower and an upper limit on an item count. Constraint 0 limits the test length, and each
further one limits a content area. Stages that count equally toward every constraint and have no enemies
are interchangeable, and form one *class*.
"""

from typing import NamedTuple

import numpy as np

from cutline.numerics.arrays import Ints
from cutline.numerics.jit import inner


class ConstraintMatrix(NamedTuple):
    """A test's length, content and enemy constraints, as arrays that kernels can read."""

    content: Ints
    """Shape (stages, constraints): the items that each stage counts toward each constraint."""
    lower_limits: Ints
    """The minimum item count of each constraint."""
    upper_limits: Ints
    """The maximum item count of each constraint."""
    class_of_stage: Ints
    """The class index of each stage. A stage with enemies is alone in its class."""
    class_representatives: Ints
    """The index of one stage of each class."""
    enemy_starts: Ints
    """The enemies of stage ``s`` are ``enemies[enemy_starts[s]:enemy_starts[s + 1]]``."""
    enemies: Ints
    """Stage indices, as ragged rows."""
    shares: Ints
    """The minimum and maximum share of each constraint, as in `content_shares`; no rows if none has any."""


class ConstraintState(NamedTuple):
    """The mutable state of the constraints after some stages have been administered."""

    counts: Ints
    """The items counted so far toward each constraint."""
    class_supply: Ints
    """The number of stages of each class that can still be administered."""
    available: Ints
    """1 for each stage that is neither administered nor excluded, and otherwise 0."""


def build_initial_state(constraints: ConstraintMatrix) -> ConstraintState:
    """Build the state before the first stage.

    Parameters
    ----------
    constraints
        The test's constraints.

    Returns
    -------
    ConstraintState
        Zero counts, with every stage that has a usable item available.
    """
    available = (constraints.content[:, 0] > 0).astype(int)
    class_supply = np.bincount(constraints.class_of_stage, available).astype(int)
    return ConstraintState(np.zeros_like(constraints.lower_limits), class_supply, available)


def allocate_state(template: ConstraintState) -> ConstraintState:
    """Allocate one uninitialized state.

    Parameters
    ----------
    template
        A state with the required array lengths.

    Returns
    -------
    ConstraintState
        New arrays with the shapes of ``template``.
    """
    return ConstraintState(*map(np.empty_like, template))


def allocate_state_rows(template: ConstraintState, row_count: int) -> ConstraintState:
    """Allocate several uninitialized states, to be accessed with `get_state_row`.

    Parameters
    ----------
    template
        A state with the required array lengths.
    row_count
        The number of states.

    Returns
    -------
    ConstraintState
        Two-dimensional arrays with one row per state.
    """
    return ConstraintState(*(np.empty((row_count, len(array)), int) for array in template))


@inner
def get_state_row(states: ConstraintState, row: int) -> ConstraintState:
    """Return a view of one of several states.

    Parameters
    ----------
    states
        The result of `allocate_state_rows`.
    row
        The index of the state.

    Returns
    -------
    ConstraintState
        One-dimensional views, through which writes reach ``states``.
    """
    return ConstraintState(states.counts[row], states.class_supply[row], states.available[row])


@inner
def copy_values(source: Ints, target: Ints) -> None:
    """Copy an array element by element, because slice assignment in a kernel may allocate.

    Parameters
    ----------
    source
        A one-dimensional array.
    target
        An array at least as long as ``source``.
    """
    for index in range(len(source)):
        target[index] = source[index]


@inner
def copy_state(source: ConstraintState, target: ConstraintState) -> None:
    """Overwrite one state with another.

    Parameters
    ----------
    source
        The state to read.
    target
        The state to write, with the same array lengths.
    """
    copy_values(source.counts, target.counts)
    copy_values(source.class_supply, target.class_supply)
    copy_values(source.available, target.available)


@inner
def exclude_stage(constraints: ConstraintMatrix, state: ConstraintState, stage: int) -> None:
    """Mark a stage as unavailable, and remove it from the supply of its class.

    Parameters
    ----------
    constraints
        The test's constraints.
    state
        The state to update in place.
    stage
        The index of the stage. It may already be unavailable.
    """
    stage_class = constraints.class_of_stage[stage]
    state.class_supply[stage_class] = max(state.class_supply[stage_class] - state.available[stage], 0)
    state.available[stage] = 0


@inner
def exclude_stage_and_enemies(constraints: ConstraintMatrix, state: ConstraintState, stage: int) -> None:
    """Mark an administered stage and its enemy stages as unavailable.

    Parameters
    ----------
    constraints
        The test's constraints.
    state
        The state to update in place. Its ``counts`` are not changed.
    stage
        The index of the stage.
    """
    exclude_stage(constraints, state, stage)
    for index in range(constraints.enemy_starts[stage], constraints.enemy_starts[stage + 1]):
        exclude_stage(constraints, state, constraints.enemies[index])


@inner
def add_stage_counts(content: Ints, stage: int, counts: Ints) -> None:
    """Count a stage's items toward every constraint.

    Parameters
    ----------
    content
        `ConstraintMatrix.content`.
    stage
        The row of ``content`` to add.
    counts
        The item count of each constraint, updated in place.
    """
    for constraint in range(len(counts)):
        counts[constraint] += content[stage, constraint]


@inner
def fits_upper_limits(content: Ints, stage: int, counts: Ints, upper_limits: Ints) -> bool:
    """Return whether a stage can be added without exceeding a maximum that it counts toward.

    Parameters
    ----------
    content
        `ConstraintMatrix.content`.
    stage
        The row of ``content`` to test.
    counts, upper_limits
        The current and the maximum item count of each constraint.

    Returns
    -------
    bool
        A constraint that the stage does not count toward is ignored, even if it is already exceeded.
    """
    fits = True
    for constraint in range(len(counts)):
        added = content[stage, constraint]
        fits &= (added == 0) | (counts[constraint] + added <= upper_limits[constraint])
    return fits


@inner
def count_content_shortfall(counts: Ints, lower_limits: Ints) -> int:
    """Count the items that the content minimums still require.

    Parameters
    ----------
    counts, lower_limits
        The current and the minimum item count of each constraint.

    Returns
    -------
    int
        The sum over content areas. The minimum test length is not included.
    """
    shortfall = 0
    for constraint in range(1, len(counts)):
        shortfall += max(lower_limits[constraint] - counts[constraint], 0)
    return shortfall


@inner
def try_add_stage(
    constraints: ConstraintMatrix, state: ConstraintState, stage: int, next_state: ConstraintState
) -> bool:
    """Compute the state after a stage, if the stage is available and exceeds no maximum.

    Parameters
    ----------
    constraints
        The test's constraints.
    state
        The state before the stage; not modified.
    stage
        The index of the stage.
    next_state
        Receives the state after the stage, if the result is True.

    Returns
    -------
    bool
        Whether the stage was added. The minimums are not checked.
    """
    if not (state.available[stage] and state.class_supply[constraints.class_of_stage[stage]]):
        return False
    if not fits_upper_limits(constraints.content, stage, state.counts, constraints.upper_limits):
        return False
    copy_state(state, next_state)
    exclude_stage_and_enemies(constraints, next_state, stage)
    add_stage_counts(constraints.content, stage, next_state.counts)
    return True
