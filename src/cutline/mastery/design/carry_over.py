"""What a redesign carries from a test to a changed bank: the scale, the cuts, and the items' attributes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from cutline.data.headers import match_names
from cutline.errors import InputError, format_names, format_suggestion
from cutline.irt.bank import Bank
from cutline.irt.linking import MIN_ANCHOR_COUNT
from cutline.irt.marginal_curves import compute_expected_marks
from cutline.mastery.ability_design import Design
from cutline.mastery.design.cut_scores import CarriedCut

PARAMETER_TOLERANCE = 0.006
"""Parameters within this distance are equal. It covers a table that was rounded to two decimals."""
MAX_STANDARD_SHIFT = 0.05
"""A redesign is refused if the unchanged items put a cut this many prior SDs from its previous value."""
_ORIGINAL_PREFIX = "In the original design: "
_CARRIED_PREFIX = "Carried over: "
_LINK_REMEDY = (
    "Calibrate the new responses with the previous test as anchors (calibrate --anchors TEST.json)."
)


def find_unchanged_items(previous: Bank, bank: Bank) -> list[str]:
    """List the items that have the same parameters in two banks, and check that they show a common scale.

    Parameters
    ----------
    previous, bank
        The previous test's bank and its successor.

    Returns
    -------
    list of str
        Item names, in the order of ``previous``.

    Raises
    ------
    InputError
        If fewer than two items, or no more than half of the common items, are unchanged.
    """
    common_items = [item for item in previous.items if item in bank.position]
    previous_rows, rows = (_list_parameters(source, common_items) for source in (previous, bank))
    unchanged_items = [
        item
        for item, before, after in zip(common_items, previous_rows, rows, strict=True)
        if len(before) == len(after) and np.abs(before - after).max() <= PARAMETER_TOLERANCE
    ]
    if len(unchanged_items) < MIN_ANCHOR_COUNT or 2 * len(unchanged_items) <= len(common_items):
        raise InputError(
            f"bank shares {len(common_items):,} items with the previous test, and {len(unchanged_items):,} of"
            " them have the same parameters. It may be on another scale, where the same cut is another"
            f" standard. {_LINK_REMEDY}"
        )
    return unchanged_items


def _list_parameters(bank: Bank, items: Sequence[str]) -> list[np.ndarray]:
    """Return the slope, the lower asymptote and the thresholds of each of ``items``."""
    table, widths = np.column_stack((bank.a, bank.c, bank.thresholds)), 2 + bank.max_scores
    return [table[row, : widths[row]] for row in map(bank.position.__getitem__, items)]


def withhold_items(
    previous: Bank,
    bank: Bank,
    unchanged_items: Sequence[str],
    retire: Iterable[str],
    reinstate: Iterable[str],
) -> Bank:
    """Withhold the retired items, and those that the previous test withheld unless they were re-estimated.

    Parameters
    ----------
    previous, bank
        The previous test's bank and its successor.
    unchanged_items
        The result of `find_unchanged_items`.
    retire, reinstate
        As for `redesign`.

    Returns
    -------
    Bank
        A copy of ``bank``.

    Raises
    ------
    InputError
        If a name is not in ``bank``, or is in both lists.
    """
    retired, reinstated = _match_items("retire", retire, bank), _match_items("reinstate", reinstate, bank)
    if conflicts := sorted(retired & reinstated):
        raise InputError(f"retire and reinstate both list {format_names(conflicts)}. Remove it from one.")
    withheld = {*bank.withheld, *retired, *set(previous.withheld).intersection(unchanged_items)} - reinstated
    return replace(bank, withheld=tuple(item for item in bank.items if item in withheld))


def _match_items(parameter: str, names: Iterable[str], bank: Bank) -> set[str]:
    """Convert names of items or testlets to the bank's item names."""
    stated_names = [names] if isinstance(names, str) else list(map(str, names))
    indices_of_name = {item: [index] for item, index in bank.position.items()}
    indices_of_name = {stage.name: stage.items.tolist() for stage in bank.stages} | indices_of_name
    items = set()
    for name, match in zip(stated_names, match_names(stated_names, list(indices_of_name)), strict=True):
        if match is None:
            hint = format_suggestion(name, indices_of_name) or " Correct the name, or remove it."
            raise InputError(f"{parameter} lists {name!r}, which is no item or testlet of the bank.{hint}")
        items |= {bank.items[index] for index in indices_of_name[match]}
    return items


def carry_cuts(previous: Design, response_bank: Bank, unchanged_items: Sequence[str]) -> list[CarriedCut]:
    """Keep each cut's ability, and describe what it means on the new bank.

    Parameters
    ----------
    previous
        The previous test.
    response_bank
        The response functions on which the new test will decide.
    unchanged_items
        The result of `find_unchanged_items`.

    Returns
    -------
    list of CarriedCut
        One for each cut.

    Raises
    ------
    InputError
        If those response functions move a cut by more than `MAX_STANDARD_SHIFT`.
    """
    banks, sd = (previous.tables.bank, response_bank), previous.rules.prior.sd
    usable_items = [[bank.items[index] for index in np.flatnonzero(bank.usable)] for bank in banks]
    stable_items = sorted(set(unchanged_items).intersection(*usable_items)) or list(unchanged_items)
    previous_items = previous.uncertainty.cut_items if previous.uncertainty else ()
    cut_items = [item for item in previous_items if item in response_bank.position]
    cuts = []
    for cut in previous.rules.loss.cuts:
        shift = _compute_standard_shift(*banks, stable_items, cut, sd)
        if abs(shift) > MAX_STANDARD_SHIFT * sd:
            raise InputError(
                f"On the {len(stable_items):,} unchanged items, the expected score at the cut {cut:.3f} now"
                f" occurs at {cut + shift:.3f}. bank differs from the previous test's in its standard errors"
                f" or"
                " testlet variances, as a table without those columns does. Give the JSON file that calibrate"
                " saved."
            )
        before, after = map(_compute_expected_proportion, banks, usable_items, (cut, cut), strict=True)
        basis = (
            f"{_CARRIED_PREFIX}the cut {cut:.3f}. It gave an expected {before:.1%} of the marks on"
            f" {len(usable_items[0]):,} usable items, and now gives {after:.1%} on {len(usable_items[1]):,}."
            f" Measured on the {len(stable_items):,} unchanged items, the standard moved by {shift:+z.3f}."
        )
        cuts.append(CarriedCut(cut, basis, tuple(cut_items or (stable_items if previous_items else ()))))
    return cuts


def _compute_expected_proportion(bank: Bank, items: Sequence[str], ability: float) -> float:
    """Return the expected proportion of the marks on ``items``."""
    indices = [bank.position[item] for item in items]
    expected_marks, full_marks = compute_expected_marks(bank, np.array([ability]))
    return float(expected_marks[indices].sum() / full_marks[indices].sum())


def _compute_standard_shift(previous: Bank, bank: Bank, items: Sequence[str], cut: float, sd: float) -> float:
    """Return how far from ``cut`` the new ``bank`` expects the score that ``previous`` expects at it."""
    proportion = _compute_expected_proportion(previous, items, cut)

    def compute_excess(shift: float) -> float:
        return _compute_expected_proportion(bank, items, cut + shift) - proportion

    if compute_excess(-4 * sd) * compute_excess(4 * sd) > 0:
        return np.inf
    return float(brentq(compute_excess, -4 * sd, 4 * sd, xtol=1e-6 * sd))


def describe_changes(previous: Design, test: Design, unchanged_items: Sequence[str]) -> tuple[str, ...]:
    """Build the ``cut_basis`` of a redesigned test.

    Parameters
    ----------
    previous, test
        The previous test, and its successor with the sentences of `carry_cuts`.
    unchanged_items
        The result of `find_unchanged_items`.

    Returns
    -------
    tuple of str
        The derivation of the original cuts, the sentences of ``test``, and one on the items that changed.
    """
    original = [
        _ORIGINAL_PREFIX + sentence.removeprefix(_ORIGINAL_PREFIX)
        for sentence in previous.cut_basis
        if not sentence.startswith(_CARRIED_PREFIX)
    ]
    before, after = (
        {bank.items[row] for row in np.flatnonzero(bank.usable)} for bank in (previous.bank, test.bank)
    )
    changes = {
        "added": after - before,
        "retired": before - after,
        "re-estimated": (before & after) - set(unchanged_items),
    }
    clauses = [
        f"{len(items):,} {change} ({format_names(sorted(items), 5)})"
        for change, items in changes.items()
        if items
    ]
    sentence = f"{_CARRIED_PREFIX}the stakes, constraints, prior and any reporting scale."
    sentence += f" Items: {'; '.join(clauses) or 'no change'}."
    if previous.evidence and test.evidence:
        lengths = (design.confirmed.mean_items for design in (previous.evidence, test.evidence))
        sentence += " The mean length goes from {:.1f} to {:.1f} items.".format(*lengths)
    return (*original, *test.cut_basis, sentence)
