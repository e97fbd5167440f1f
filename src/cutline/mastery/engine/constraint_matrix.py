"""Conversion of a test's `Constraints` to a `ConstraintMatrix`, and their validation against the bank."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from cutline.errors import InputError, format_names, format_suggestion
from cutline.mastery.constraints import MAX_TEST_LENGTH, SHARE_TOLERANCE, Constraints, ItemPool
from cutline.mastery.engine.constraint_state import ConstraintMatrix
from cutline.mastery.engine.content_shares import SHARE_DENOMINATOR, compute_area_minimum
from cutline.mastery.engine.feasibility import is_feasible
from cutline.numerics.arrays import Ints
from cutline.numerics.ragged import find_distinct_rows


def build_item_incidence(constraints: Constraints, pool: ItemPool) -> Ints:
    """Tabulate which constraints each item counts toward.

    Parameters
    ----------
    constraints
        The test's constraints.
    pool
        The bank.

    Returns
    -------
    numpy.ndarray
        Zeros and ones of shape (items, constraints). Column 0 is the test length, and the content areas
        follow in the order of ``constraints.limited_areas``.

    Raises
    ------
    InputError
        If no item belongs to a content area that has limits.
    """
    for area in constraints.limited_areas:
        if area and area in pool.content:
            continue
        known_areas = sorted(set(pool.content) - {""})
        if known_areas:
            hint = format_suggestion(area, known_areas) or f" Use one of {format_names(known_areas)}."
        else:
            hint = " Pass a table with the columns item and content as areas (--areas)."
        raise InputError(f"content sets limits on {area!r}, but the bank has no such content area.{hint}")
    area_of_item = np.array(pool.content, object)
    area_columns = [area_of_item == area for area in constraints.limited_areas]
    return np.column_stack([np.ones(len(area_of_item), int), *area_columns])


def build_constraint_matrix(
    constraints: Constraints, pool: ItemPool, offered_items: Sequence[Ints]
) -> ConstraintMatrix:
    """Convert constraints to the arrays that the planning kernels read.

    Parameters
    ----------
    constraints
        The test's constraints.
    pool
        The bank.
    offered_items
        For each stage, the indices of the items that the test may administer.

    Returns
    -------
    ConstraintMatrix
        The constraints by stage.

    Raises
    ------
    InputError
        If a content area or an enemy item is not in the bank, or two enemies share a testlet.
    """
    stage_count = len(offered_items)
    items = np.concatenate(offered_items)
    incidence = build_item_incidence(constraints, pool)
    content = np.zeros((stage_count, incidence.shape[1]), int)
    np.add.at(content, pool.stage_of_item[items], incidence[items])

    stages_with_enemies, enemies = _list_enemy_pairs(constraints, pool, set(items.tolist()))
    enemy_starts = np.searchsorted(stages_with_enemies, np.arange(stage_count + 1))
    # A unique label puts each stage that has enemies in a class of its own.
    labels = np.zeros(stage_count, int)
    labels[stages_with_enemies] = stages_with_enemies + 1
    representatives, class_of_stage = find_distinct_rows(np.column_stack((content, labels)))

    areas = constraints.limited_areas
    count_limits = [constraints.content.get(area, (0, MAX_TEST_LENGTH)) for area in areas]
    lower_limits, upper_limits = np.array(
        [(constraints.min_items, constraints.max_items), *count_limits]
    ).T.copy()
    proportions = np.array([(0, 1), *(constraints.content_shares.get(area, (0, 1)) for area in areas)])
    shares = np.rint(SHARE_DENOMINATOR * proportions).astype(int)
    upper_limits[shares[:, 1] == 0] = 0
    return ConstraintMatrix(
        content,
        lower_limits,
        upper_limits,
        class_of_stage.astype(int),
        representatives,
        enemy_starts,
        enemies,
        shares if constraints.content_shares else np.empty((0, 2), int),
    )


def _list_enemy_pairs(constraints: Constraints, pool: ItemPool, usable_items: set[int]) -> Ints:
    """Return every ordered pair of enemy stages, sorted, as the columns of an array of shape (2, pairs)."""
    pairs: set[tuple[int, ...]] = set()
    for group in constraints.enemies:
        item_of_stage: dict[int, str] = {}
        for item in dict.fromkeys(group):
            if item not in pool.position:
                hint = format_suggestion(item, pool.items) or " Correct the name, or remove it."
                raise InputError(f"enemies lists item {item!r}, which is not in the bank.{hint}")
            if pool.position[item] not in usable_items:
                continue
            stage = int(pool.stage_of_item[pool.position[item]])
            if stage in item_of_stage:
                raise InputError(
                    f"enemies lists items {item_of_stage[stage]!r} and {item!r}, but testlet"
                    f" {pool.stages[stage].name!r} administers them together. Remove one of them"
                    " from the bank."
                )
            item_of_stage[stage] = item
        pairs.update(permutations(item_of_stage, 2))
    return np.array(sorted(pairs), int).reshape(-1, 2).T.copy()


def _has_feasible_test(matrix: ConstraintMatrix) -> bool:
    """Return whether the constraints can be met when no stage is excluded."""
    return is_feasible(matrix, np.ones(len(matrix.content), bool))


def raise_minimum_length(
    constraints: Constraints, pool: ItemPool, offered_items: Sequence[Ints]
) -> Constraints:
    """Increase ``min_items`` to the length of the longest feasible test.

    Parameters
    ----------
    constraints
        The test's constraints.
    pool
        The bank.
    offered_items
        For each stage, the indices of the items that the test may administer.

    Returns
    -------
    Constraints
        A copy of ``constraints`` in which only ``min_items`` may differ.
    """
    matrix = build_constraint_matrix(constraints, pool, offered_items)

    def is_infeasible(min_items: int) -> bool:
        lower_limits = np.append(min_items, matrix.lower_limits[1:])
        return not _has_feasible_test(matrix._replace(lower_limits=lower_limits))

    greater_lengths = range(constraints.min_items + 1, constraints.max_items + 1)
    increase = bisect(greater_lengths, False, key=is_infeasible)
    return replace(constraints, min_items=constraints.min_items + increase)


def require_feasible(constraints: Constraints, pool: ItemPool, offered_items: Sequence[Ints]) -> None:
    """Check that at least one test meets the constraints.

    Parameters
    ----------
    constraints
        The test's constraints.
    pool
        The bank.
    offered_items
        For each stage, the indices of the items that the test may administer.

    Raises
    ------
    InputError
        If no test is feasible, or the minimums force some item's exposure above ``max_exposure``. The
        message names the constraints in conflict.
    """
    matrix = build_constraint_matrix(constraints, pool, offered_items)
    _require_enough_items(constraints, matrix)
    if constraints.content_shares:
        _require_attainable_shares(constraints, matrix)
    if _has_feasible_test(matrix):
        return

    def is_feasible_under(relaxed: Constraints) -> bool:
        return _has_feasible_test(build_constraint_matrix(relaxed, pool, offered_items))

    length_limits = f"min_items={constraints.min_items} and max_items={constraints.max_items}"
    if not is_feasible_under(replace(constraints, content={}, content_shares={}, enemies=())):
        stage_sizes = matrix.content[:, 0]
        distinct_sizes = ", ".join(map(str, np.unique(stage_sizes[stage_sizes > 0])))
        raise InputError(
            f"No set of whole testlets satisfies {length_limits}; the testlet sizes are {distinct_sizes}."
            " Raise max_items, or lower min_items."
        )
    conditions = []
    if is_feasible_under(replace(constraints, enemies=())):
        conditions.append("keeps the enemy items apart")
    if constraints.limited_areas:
        is_due_to_shares = not conditions and is_feasible_under(replace(constraints, content_shares={}))
        conditions.append(f"meets the content {'shares' if is_due_to_shares else 'limits'}")
    raise InputError(
        f"With {length_limits}, no set of whole testlets was found that {' and '.join(conditions)}."
        " Widen the limits, or add items."
    )


def describe_length_limit(
    constraints: Constraints, pool: ItemPool, offered_items: Sequence[Ints]
) -> list[str]:
    """Check whether the constraints keep every test under shares a stage or more below a stated
    ``max_items``.

    Parameters
    ----------
    constraints, pool, offered_items
        As for `require_feasible`.

    Returns
    -------
    list of str
        A warning with the greatest length and any area whose supply explains it, or nothing.
    """
    if not constraints.content_shares or constraints.max_items >= min(len(pool), MAX_TEST_LENGTH):
        return []
    matrix = build_constraint_matrix(constraints, pool, offered_items)
    max_length = raise_minimum_length(constraints, pool, offered_items).min_items
    if max_length + matrix.content[:, 0].max() > constraints.max_items:
        return []
    supplies = np.minimum(matrix.content.sum(axis=0), matrix.upper_limits)
    area_lengths = ((supplies + 1) * SHARE_DENOMINATOR - 1) // np.maximum(matrix.shares[:, 0], 1)
    cause = "no longer set of the bank's items meets the shares and the other limits"
    if area_lengths[index := int(area_lengths.argmin())] < constraints.max_items:
        area = constraints.limited_areas[index - 1]
        cause = (
            f"content area {area!r} can supply {supplies[index]}, and its minimum share is"
            f" {100 * constraints.content_shares[area][0]:g}%"
        )
    return [
        f"No test is longer than {max_length} items, although max_items is {constraints.max_items}: {cause}."
    ]


def _require_attainable_shares(constraints: Constraints, matrix: ConstraintMatrix) -> None:
    """Raise `InputError` if the shares conflict with each other, the item supply or the count limits."""
    supplies, min_items, max_items = matrix.content.sum(axis=0), constraints.min_items, constraints.max_items
    total = matrix.shares[1:, 1].sum() / SHARE_DENOMINATOR
    if supplies[1:].sum() == supplies[0] and total < 1 - SHARE_TOLERANCE:
        raise InputError(
            f"The maximum shares in content total {100 * total:g}%, and every usable item is in one of those"
            " areas. Raise them to a total of at least 100%."
        )
    for index, area in enumerate(constraints.limited_areas, 1):
        min_share, max_share = constraints.content_shares.get(area, (0, 1))
        minimum, supply = compute_area_minimum(matrix, index, min_items), supplies[index]
        requirement = f"Content area {area!r} has a minimum share of {100 * min_share:g}%"
        if min_share and not supply:
            raise InputError(f"{requirement}, but no usable items. Remove its limit, or add items.")
        requirement += f", which is {minimum} of the shortest test's {min_items} items"
        if minimum > min(supply, matrix.upper_limits[index]):
            cause = f"it has {supply} usable items" if minimum > supply else "its maximum count is lower"
            raise InputError(f"{requirement}, but {cause}. Lower the share or min_items, or add items.")
        if minimum > supply * constraints.max_exposure:
            raise InputError(
                f"{requirement}, so one of its {supply} usable items has an exposure rate of"
                f" {minimum / supply:.1%} or more; max_exposure is {constraints.max_exposure:g}. Raise"
                " max_exposure, lower the share, or add items."
            )
        maximum = -(-matrix.shares[index, 1] * max_items // SHARE_DENOMINATOR)
        if matrix.lower_limits[index] > maximum:
            raise InputError(
                f"Content area {area!r} has a maximum share of {100 * max_share:g}%, which is {maximum} of"
                f" max_items={max_items}, but its minimum count is {matrix.lower_limits[index]}. Raise the"
                " share or max_items."
            )


def _require_enough_items(constraints: Constraints, matrix: ConstraintMatrix) -> None:
    """Raise `InputError` if a minimum conflicts with the item supply, ``max_exposure`` or ``max_items``."""
    length_setting = "min_items" if constraints.min_items < constraints.max_items else "the length"
    scopes = [("The bank", length_setting)]
    scopes += [(f"Content area {area!r}", "its minimum") for area in constraints.limited_areas]
    item_counts = matrix.content.sum(axis=0)
    for (scope, setting), item_count, minimum in zip(scopes, item_counts, matrix.lower_limits, strict=True):
        supply = f"{scope} has {item_count} usable items, and {setting} is {minimum}"
        if item_count < minimum:
            raise InputError(f"{supply}. Lower {setting}, or add items.")
        if item_count * constraints.max_exposure < minimum:
            raise InputError(
                f"{supply}, so some item has an exposure rate of {minimum / item_count:.1%} or more;"
                f" max_exposure is {constraints.max_exposure:g}. Raise max_exposure, lower {setting}, or add"
                " items."
            )
    content_total = matrix.lower_limits[1:].sum()
    if content_total > constraints.max_items:
        raise InputError(
            f"The content minimums total {content_total} items, and max_items is {constraints.max_items}."
            " Raise max_items, or lower the minimums."
        )
