"""The checks that every `Bank` passes when it is built."""

from collections.abc import Iterator

import numpy as np

from cutline.errors import InputError, format_names, require_range
from cutline.irt.bank import (
    MAX_ABILITY,
    MAX_ABILITY_SD,
    MAX_INTERCEPT,
    MAX_SLOPE,
    MAX_TESTLET_VARIANCE,
    MIN_ABILITY_SD,
    Bank,
)
from cutline.irt.stages import InvalidBankEntry, ItemError
from cutline.irt.thresholds import POLYTOMOUS_FAMILIES, compute_locations
from cutline.numerics.arrays import Bools


def validate_bank(bank: Bank) -> None:
    """Check the lengths, names and ranges of a bank's fields.

    Parameters
    ----------
    bank
        A bank under construction, which lacks ``stages``.

    Raises
    ------
    InputError
        If a field is invalid. Invalid item parameters are reported together, as an `ItemError`.
    """
    item_count = len(bank.items)
    if item_count == 0:
        raise InputError("The bank has no items. Specify at least one.")
    for name in ("a", "b", "c", "upper", "testlets", "content", "families"):
        if (length := len(getattr(bank, name))) != item_count:
            raise InputError(
                f"The bank has {item_count} items, but {name} has length {length}. Specify one value for"
                " each item."
            )
    require_range("The bank's ability_mean", bank.ability_mean, -MAX_ABILITY, MAX_ABILITY)
    require_range("The bank's ability_sd", bank.ability_sd, MIN_ABILITY_SD, MAX_ABILITY_SD)
    invalid_entries = [*_find_invalid_entries(bank), *_find_invalid_polytomous_entries(bank)]
    invalid_entries += _find_invalid_marks(bank)
    if invalid_entries:
        raise ItemError(*sorted(invalid_entries, key=lambda entry: entry.row))
    if unknown_items := [item for item in bank.withheld if item not in bank.position]:
        raise InputError(
            f"Cannot withhold {format_names(unknown_items)}: the bank has no such item. Correct withheld."
        )
    if bank.dimensions is not None:
        bank.dimensions.validate_bank(bank)


def _find_invalid_entries(bank: Bank) -> Iterator[InvalidBankEntry]:
    """Yield every duplicated name and out-of-range parameter, column by column. NaN is out of range."""
    for row, item in enumerate(bank.items):
        if bank.position[item] != row:
            yield InvalidBankEntry(item, row, "item", "the name is listed twice. Delete or rename one item.")

    for row in _list_invalid_rows(np.abs(bank.a) <= MAX_SLOPE):
        message = f"slope a is {bank.a[row]:g}; it must lie within ±{MAX_SLOPE:g}."
        yield InvalidBankEntry(bank.items[row], row, "a", message)

    slopes = np.where(np.abs(bank.a) <= MAX_SLOPE, np.abs(bank.a), 0)  # An invalid slope is already reported.
    limits = MAX_INTERCEPT / np.maximum(slopes, 1e-100)
    thresholds = bank.thresholds
    is_step = np.arange(thresholds.shape[1]) < bank.max_scores[:, None]
    for row, step in np.argwhere(is_step & ~(np.abs(thresholds) <= limits[:, None])).tolist():
        name = "b" if bank.is_dichotomous else f"b{step + 1}"
        message = (
            f"difficulty {name} is {thresholds[row, step]:g}; a * {name} must lie within ±{MAX_INTERCEPT:,}."
        )
        yield InvalidBankEntry(bank.items[row], row, name, message)

    is_valid_upper = (bank.upper > 0) & (bank.upper <= 1)
    for row in _list_invalid_rows(is_valid_upper):
        message = f"the upper asymptote is {bank.upper[row]:g}; it must be above 0 and at most 1."
        yield InvalidBankEntry(bank.items[row], row, "upper", message)

    c_limits = np.where(is_valid_upper, bank.upper, 1)
    for row in _list_invalid_rows((bank.c >= 0) & (bank.c < c_limits)):
        message = f"guessing c is {bank.c[row]:g}; it must be at least 0 and below {c_limits[row]:g}."
        yield InvalidBankEntry(bank.items[row], row, "c", message)

    # An invalid variance is reported once, at the first item of its testlet.
    is_first_in_testlet = np.zeros(len(bank), bool)
    is_first_in_testlet[np.unique(bank.testlets, return_index=True)[1]] = True
    is_valid_variance = (bank.variances >= 0) & (bank.variances <= MAX_TESTLET_VARIANCE)
    for row in _list_invalid_rows(is_valid_variance | ~is_first_in_testlet):
        variance = "missing" if np.isnan(bank.variances[row]) else f"{bank.variances[row]:g}"
        message = (
            f"testlet {bank.testlets[row]!r} needs a variance from 0 to {MAX_TESTLET_VARIANCE:g};"
            f" testlet_variance is {variance}."
        )
        yield InvalidBankEntry(bank.items[row], row, "testlet_variance", message)


def _find_invalid_polytomous_entries(bank: Bank) -> Iterator[InvalidBankEntry]:
    """Yield every violation of the conditions that apply only to polytomous items."""
    if bank.is_dichotomous:
        return
    thresholds, max_scores = bank.thresholds, bank.max_scores
    is_polytomous = max_scores > 1
    for row in _list_invalid_rows(np.isin(bank.families, POLYTOMOUS_FAMILIES) | ~is_polytomous):
        message = (
            f"it has {max_scores[row]} thresholds, but model is {bank.families[row]!r}. Specify 'pcm',"
            " 'gpcm' or 'graded'."
        )
        yield InvalidBankEntry(bank.items[row], row, "model", message)

    for name, values, expected in (("c", bank.c, 0), ("upper", bank.upper, 1)):
        for row in _list_invalid_rows((values == expected) | ~is_polytomous):
            message = f"{name} is {values[row]:g}; it must be {expected} for a polytomous item."
            yield InvalidBankEntry(bank.items[row], row, name, message)

    is_finite = np.isfinite(bank.b)
    with np.errstate(invalid="ignore"):  # An infinite parameter is already reported.
        is_stale = is_finite & (np.abs(bank.b - compute_locations(thresholds)) > 1e-9 * (1 + np.abs(bank.b)))
        is_disordered = bank.a[:, None] * np.diff(thresholds) <= 0
    for row in _list_invalid_rows(~is_stale):
        message = f"b is {bank.b[row]:g}, which is not the mean of its thresholds. Use with_thresholds."
        yield InvalidBankEntry(bank.items[row], row, "b1", message)

    is_graded = np.array(bank.families) == "graded"
    for row in _list_invalid_rows(~(is_graded & is_disordered.any(axis=1))):
        step = int(is_disordered[row].argmax()) + 1
        message = (
            f"b{step} is {thresholds[row, step - 1]:g} and b{step + 1} is {thresholds[row, step]:g}, with"
            f" a = {bank.a[row]:g}. In the graded model a * b must increase with the score. Check the model."
        )
        yield InvalidBankEntry(bank.items[row], row, f"b{step + 1}", message)


def _find_invalid_marks(bank: Bank) -> Iterator[InvalidBankEntry]:
    """Yield the items whose marks do not match their scores. Those of an absent item are ignored."""
    for item, marks in bank.marks.items():
        if (row := bank.position.get(item)) is None:
            continue
        score_count = bank.max_scores[row] + 1
        if len(marks) != score_count or not (np.isfinite(marks).all() and (np.diff(marks) > 0).all()):
            message = f"marks is {marks}; it must be {score_count} increasing values, one for each score."
            yield InvalidBankEntry(item, row, "marks", message)


def _list_invalid_rows(is_valid: Bools) -> list[int]:
    """Return the indices at which ``is_valid`` is false."""
    return np.flatnonzero(~is_valid).tolist()
