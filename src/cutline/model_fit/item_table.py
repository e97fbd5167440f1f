"""The item table of a bank's assessment: classical statistics, flags, and the warnings about them."""

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.errors import format_names
from cutline.irt.bank import Bank
from cutline.irt.classical import compute_rest_correlations
from cutline.model_fit.drift import MIN_FLAGGED_SHIFT, SHIFT_COLUMNS
from cutline.model_fit.item_screening import compute_score_moments, flag_low_discrimination, flag_low_slopes
from cutline.numerics.arrays import Floats, Ints

MIN_MISFIT_RMSD = 0.03
"""An item whose RMSD is at most this is not flagged as misfitting, whatever its p-value."""
MAX_DISPLAYED_SHIFTS = 10


def build_item_table(
    bank: Bank,
    responses: Responses,
    category_counts: Ints,
    tests: pd.DataFrame,
    refitted_slopes: tuple[Floats, Floats] | None,
    level: float,
) -> pd.DataFrame:
    """Join the classical statistics to the tests, and add the ``flag`` column.

    Parameters
    ----------
    bank
        The items.
    responses
        Responses to those items, with at least one for each.
    category_counts
        ``responses.tally()``.
    tests
        The columns of `build_item_fit_table` and `build_shift_table`.
    refitted_slopes
        For adaptive responses, `ScoreTests.slopes` and their standard errors. They replace the item-rest
        correlations, which selection distorts. None for other responses.
    level
        The significance level of each family of tests.

    Returns
    -------
    pandas.DataFrame
        `BankAssessment.items`.
    """
    response_counts = category_counts.sum(axis=1)
    mean_scores, score_variances = compute_score_moments(category_counts)
    if refitted_slopes is None:
        rest_correlations, examinee_counts = compute_rest_correlations(responses, category_counts)
        proportions_correct = np.where(bank.max_scores == 1, mean_scores, np.nan)
        is_miskeyed, is_weak = flag_low_discrimination(
            rest_correlations, examinee_counts, proportions_correct
        )
    else:
        rest_correlations = np.full(len(bank), np.nan)
        median_slope = float(np.median(bank.a)) * bank.ability_sd
        is_miskeyed, is_weak = flag_low_slopes(*refitted_slopes, median_slope, np.sqrt(score_variances))
    columns = {name: tests[name].to_numpy() for name in tests.columns}
    is_misfit = (columns["p_adjusted"] <= level) & (columns["rmsd"] > MIN_MISFIT_RMSD)
    for name in SHIFT_COLUMNS:  # An item that does not discriminate has no meaningful difficulty.
        columns[name] = np.where(is_miskeyed | is_weak, np.nan, columns[name])
    is_shifted = columns["p_shift"] <= level
    standardized_shifts = columns["shift"] / bank.ability_sd
    masks = {
        "likely miskey": is_miskeyed,
        "weak": is_weak,
        "misfit": is_misfit,
        "easier": is_shifted & (standardized_shifts < -MIN_FLAGGED_SHIFT),
        "harder": is_shifted & (standardized_shifts > MIN_FLAGGED_SHIFT),
    }
    flag_names = np.array(list(masks))
    flags = ["; ".join(flag_names[mask]) for mask in np.transpose(list(masks.values()))]
    classical = {
        "item": bank.items,
        "answers": response_counts,
        **({} if bank.is_dichotomous else {"max_score": bank.max_scores}),
        "share_right": mean_scores / bank.max_scores,
        "item_rest": rest_correlations,
    }
    return pd.DataFrame({**classical, **columns, "flag": flags})


def list_item_warnings(items: pd.DataFrame) -> list[str]:
    """List the warnings about likely miskeys and shifts in difficulty.

    Parameters
    ----------
    items
        The result of `build_item_table`.

    Returns
    -------
    list of str
        One warning for each of the flags ``likely miskey``, ``easier`` and ``harder`` that occurs.
    """
    flags = items["flag"].tolist()

    def find_rows(flag: str) -> list[int]:
        """Return the rows that have ``flag``."""
        return [row for row, item_flags in enumerate(flags) if flag in item_flags]

    warnings = []
    if rows := find_rows("likely miskey"):
        warnings.append(
            f"Likely miskey: {format_names(items['item'].iloc[rows].tolist())}. People who do well on the"
            " other items do little better on it, or worse. Check the key."
        )
    if rows := find_rows("easier"):
        warnings.append(
            f"Easier than when calibrated: {_format_shifts(items.iloc[rows])}. This is how a leaked item"
            " shows, though a change in teaching can do the same. Withhold or recalibrate each one."
        )
    if rows := find_rows("harder"):
        warnings.append(
            f"Harder than when calibrated: {_format_shifts(items.iloc[rows])}. Check whether the wording,"
            " display or key has changed, and withhold or recalibrate each one."
        )
    return warnings


def _format_shifts(items: pd.DataFrame) -> str:
    """Return the names and shifts of ``items``, by descending absolute shift."""
    largest = items.sort_values("shift", key=np.abs, ascending=False).head(MAX_DISPLAYED_SHIFTS)
    text = ", ".join(
        f"{item!r} (difficulty {'fell' if shift < 0 else 'rose'} by {abs(shift):.2f})"
        for item, shift in zip(largest["item"], largest["shift"], strict=True)
    )
    omitted_count = len(items) - len(largest)
    return f"{text} and {omitted_count:,} more" if omitted_count else text
