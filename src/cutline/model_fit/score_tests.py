"""Score (Lagrange multiplier) tests of items, which are valid on adaptively selected responses.

The alternative adds ``d0 + d1 z + d2 z^2`` to one item's logit, where ``z`` is ``xi`` standardized by the
bank's ability distribution. For a polytomous item it also frees the gaps between thresholds. As in Glas
(1998, 1999), an examinee's score is the expectation of the complete-data score over the posterior given *all*
their responses. Its mean is zero under any selection or stopping rule that depends only on observed
responses. With ``S`` the sum of the scores,

    statistic = S' V^-1 S,        V = J + K C K',

where ``J`` sums the scores' outer products, ``K`` their products with the scores of the item's parameters,
and ``C`` is the posterior covariance of those parameters. ``S[0] / sqrt(V[0, 0])`` tests the difficulty.

One changed item biases the posteriors, and so the scores of the items administered after it. The most
significant items are therefore re-estimated, and all items tested again, until no further one is significant.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cutline.irt.bank import Bank
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.irt.thresholds import split_thresholds
from cutline.irt.uncertainty.posterior import BankPosterior
from cutline.irt.uncertainty.sampling_errors import GUESSING, INTERCEPT, SLOPE, mask_matrices
from cutline.model_fit.cavities import CohortPosteriors, ItemCavities
from cutline.model_fit.drift import build_shift_table
from cutline.model_fit.item_fit import MIN_GROUP_VARIANCE, has_free_slopes
from cutline.model_fit.item_refit import ItemRefit, refit_item
from cutline.model_fit.item_screening import WEAK_SLOPE
from cutline.model_fit.significance import adjust_p_values
from cutline.model_fit.steps import differentiate_probabilities, sum_upper_tails
from cutline.numerics.arrays import Bools, Floats
from cutline.numerics.wald import compute_chi_square_tail

TERM_VARIANCES = (MIN_GROUP_VARIANCE, 25.0, 75.0)
"""The variance of an item's number correct that the constant, linear and quadratic terms each require."""
MAX_PURIFICATION_ROUNDS = 8
_REFIT_PASSES = 3
"""The alternations between the estimates of the significant items and that of the ability distribution."""
MIN_GAP_COUNT = 15.0
"""The minimum of ``n n' / (n + n')`` for a test of two adjacent scores with those expected counts."""
_QUADRATIC_TERM, _FIRST_GAP_TERM = 2, 4
"""Indices of `ItemScoreSums.scores`. Without the quadratic term, those are the scores of the parameters."""


class ItemScoreSums(NamedTuple):
    """Sums over the examinees who responded to one item.

    Attributes
    ----------
    scores
        The scores of ``d0``, ``d1``, ``d2``, the lower asymptote and each gap, shape (terms,).
    information
        Their outer products, shape (terms, terms), scaled up if the residuals are smaller than the model
        expects.
    variance
        The posterior expectation of ``q (1 - q)`` over attempted steps; see `cutline.model_fit.steps`.
    rmsd
        The root mean square difference between ``q`` and the posterior-weighted proportions who pass.
    is_gap_tested
        Which gaps separate scores that are frequent enough for a test, shape (terms - 4,).
    """

    scores: Floats
    information: Floats
    variance: float
    rmsd: float
    is_gap_tested: Bools


@dataclass(frozen=True, eq=False)
class ScoreTests:
    """The result of `run_score_tests`.

    Attributes
    ----------
    table
        The columns of `build_item_fit_table`, then those of `build_shift_table`.
    slopes, slope_errors
        `ItemRefit.slope` and its standard error; NaN for an item that was not re-estimated.
    refitted_bank
        The bank with the new estimates of the significant items.
    """

    table: pd.DataFrame
    slopes: Floats
    slope_errors: Floats
    refitted_bank: Bank


def compute_parameter_covariances(posterior: BankPosterior) -> Floats:
    """Convert a posterior to covariances of the standardized `Bank.slope_intercept_table`.

    Parameters
    ----------
    posterior
        The posterior of a bank.

    Returns
    -------
    numpy.ndarray
        One matrix for each item, from central differences of one SD. They exclude the error of the scale,
        which the estimated ability distribution absorbs.
    """
    above, below = (
        posterior.restore_table(posterior.means[:, None] + sign * posterior.roots.mT).mT for sign in (1, -1)
    )
    roots = (above - below) / 2
    covariances = roots @ roots.mT
    # An error in log(1 + variance) of a testlet stretches xi, as half that error in each log slope would.
    slopes = posterior.restore_table(posterior.means)[:, SLOPE]
    covariances[:, SLOPE, SLOPE] += (slopes * posterior.variance_sds[posterior.bank.stage_of_item] / 2) ** 2
    return covariances


def sum_item_scores(bank: Bank, items: ItemSet, item: int, cavities: ItemCavities) -> ItemScoreSums:
    """Sum the scores of one item at its parameters in ``bank``.

    Parameters
    ----------
    bank, items
        The parameters under the null hypothesis, and their response functions.
    item
        The index of the item.
    cavities
        Its cavity distributions.

    Returns
    -------
    ItemScoreSums
        The sums.
    """
    probabilities, parameter_derivatives = differentiate_probabilities(
        items[np.array([item])], cavities.nodes
    )
    z = (cavities.nodes - bank.ability_mean) / bank.ability_sd
    polynomial_terms = parameter_derivatives[:, INTERCEPT, None] * np.array([np.ones_like(z), z, z**2])
    derivatives = np.concatenate([polynomial_terms, parameter_derivatives[:, GUESSING:]], axis=1)
    term_count = _FIRST_GAP_TERM + int(bank.max_scores.max()) - 1
    scores, information = np.zeros(term_count), np.zeros((term_count, term_count))
    terms, counts = slice(derivatives.shape[1]), np.empty_like(probabilities)
    for score, distributions in enumerate(cavities.by_score):
        inverse_likelihoods = 1 / (distributions @ probabilities[score])
        examinee_scores = inverse_likelihoods[:, None] * (distributions @ derivatives[score].T)
        scores[terms] += examinee_scores.sum(axis=0)
        information[terms, terms] += examinee_scores.T @ examinee_scores
        counts[score] = inverse_likelihoods @ distributions * probabilities[score]

    tail_probabilities, tail_counts = sum_upper_tails(probabilities), sum_upper_tails(counts)
    attempts, passes = tail_counts[:-1], tail_counts[1:]
    passing = tail_probabilities[1:] / tail_probabilities[:-1]
    failing = probabilities[:-1] / tail_probabilities[:-1]
    # Outer products are far too small if, by chance, an easy item has almost no incorrect responses.
    variance = float(np.vdot(attempts, passing * failing))
    squared_residuals = np.vdot(counts[:-1], passing**2) + np.vdot(passes, failing**2)
    information *= max(1, variance / (squared_residuals + 1e-300))
    squared_deviations = (passes - attempts * passing) ** 2 / (attempts + 1e-300)
    rmsd = float(np.sqrt(squared_deviations.sum() / attempts.sum()))
    is_gap_tested = _select_gaps(probabilities @ attempts[0], term_count - _FIRST_GAP_TERM)
    return ItemScoreSums(scores, information, variance, rmsd, is_gap_tested)


def _select_gaps(expected_counts: Floats, gap_count: int) -> Bools:
    """Return the mask of the gaps to test, of length ``gap_count``, given each score's expected count."""
    is_tested = np.zeros(gap_count, bool)
    if len(expected_counts) > 2:
        lower, upper = expected_counts[:-1], expected_counts[1:]
        frequent_steps = np.flatnonzero(lower * upper > MIN_GAP_COUNT * (lower + upper))
        # The constant term stands for the first such step, and gap k - 1 precedes step k.
        is_tested[frequent_steps[1:] - 1] = True
    return is_tested


def run_score_tests(
    bank: Bank, posteriors: CohortPosteriors, covariances: Floats | None, level: float
) -> ScoreTests:
    """Test every item, and re-estimate those that are significant or have a low slope in the bank.

    Parameters
    ----------
    bank
        The parameters under the null hypothesis.
    posteriors
        The examinees' posteriors under ``bank``. They are updated to those under the refitted bank.
    covariances
        ``C`` of each item; None if the bank was calibrated on these responses.
    level
        The familywise significance level at which an item is re-estimated.

    Returns
    -------
    ScoreTests
        The tests of the last round, each made with the other significant items at their new estimates.
    """
    is_refitted = np.zeros(len(bank), bool)
    refitted_bank = bank
    table = _test_items(bank, posteriors, covariances)
    for _ in range(0 if covariances is None else MAX_PURIFICATION_ROUNDS):
        p_values = np.fmin(table["p_adjusted"].to_numpy(), table["p_shift"].to_numpy())
        is_new = (p_values <= level) & ~is_refitted
        if not is_new.any():
            break
        # An item with a much smaller statistic may be significant only because of the others.
        statistics = table["statistic"].to_numpy()
        is_refitted |= is_new & (statistics >= statistics[is_new].max() / 3)
        for _ in range(_REFIT_PASSES):
            refitted_bank = _apply_refits(bank, _refit_items(bank, posteriors, is_refitted))
            posteriors.update_curves(refitted_bank)
        table = _test_items(bank, posteriors, covariances)

    response_variances = table.pop("variance").to_numpy()
    has_low_slope = (bank.a * bank.ability_sd < WEAK_SLOPE) & (response_variances >= MIN_GROUP_VARIANCE)
    is_significant = (table["p_adjusted"] <= level).to_numpy()
    shifts = table["shift"].to_numpy(copy=True)
    slopes, slope_errors = np.full((2, len(bank)), np.nan)
    for item, refit in _refit_items(bank, posteriors, is_refitted | is_significant | has_low_slope).items():
        slopes[item], slope_errors[item] = refit.slope, refit.slope_error
        if not np.isnan(shifts[item]):
            shifts[item] = refit.shift
    return ScoreTests(table.assign(shift=shifts), slopes, slope_errors, refitted_bank)


def _refit_items(bank: Bank, posteriors: CohortPosteriors, is_selected: Bools) -> dict[int, ItemRefit]:
    """Re-estimate the selected items, and return the fits by item index."""
    items = build_bank_items(bank)
    all_cavities = posteriors.iterate_cavities(is_selected)
    return {item: refit_item(bank, items, item, cavities) for item, cavities in all_cavities}


def _apply_refits(bank: Bank, refits: dict[int, ItemRefit]) -> Bank:
    """Return ``bank`` with the parameters of ``refits``."""
    a, c, upper = np.stack([bank.a, bank.c, bank.upper])
    thresholds, families = bank.thresholds.copy(), list(bank.families)
    for item, refit in refits.items():
        a[item], c[item], upper[item], families[item] = refit.a, refit.c, refit.upper, refit.family
        thresholds[item, : len(refit.thresholds)] = refit.thresholds
    b, steps = split_thresholds(thresholds, families)
    return replace(bank, a=a, b=b, c=c, upper=upper, steps=steps)


def _test_items(bank: Bank, posteriors: CohortPosteriors, covariances: Floats | None) -> pd.DataFrame:
    """Return `ScoreTests.table` with one-step shifts, and with the column ``variance`` of `ItemScoreSums`."""
    all_cavities = posteriors.iterate_cavities(np.ones(len(bank), bool))
    items = build_bank_items(bank)
    sums = {item: sum_item_scores(bank, items, item, cavities) for item, cavities in all_cavities}
    rows = [sums[item] for item in range(len(bank))]
    scores, information, response_variances, rmsd, is_gap_tested = map(np.array, zip(*rows, strict=True))
    has_polynomial_term = response_variances[:, None] >= TERM_VARIANCES
    is_included = np.column_stack([has_polynomial_term, np.zeros(len(bank), bool), is_gap_tested])
    score_covariances = information
    if covariances is not None:
        cross_information = np.delete(information, _QUADRATIC_TERM, axis=2)
        score_covariances = information + cross_information @ covariances @ cross_information.mT

    statistics = _compute_quadratic_forms(scores, score_covariances, is_included)
    df = is_included.sum(axis=1)
    if covariances is None:  # The terms that the calibration estimated are partialled out.
        is_fitted = is_included.copy()
        is_fitted[:, _QUADRATIC_TERM] = False
        is_fitted[:, SLOPE] &= has_free_slopes(bank)
        statistics -= _compute_quadratic_forms(scores, score_covariances, is_fitted)
        df -= is_fitted.sum(axis=1)
    statistics = np.where(df > 0, np.maximum(statistics, 0), np.nan)
    p_values = compute_chi_square_tail(statistics, df)
    columns = {
        "variance": response_variances,
        "rmsd": rmsd,
        "statistic": statistics,
        "df": df,
        "p": p_values,
        "p_adjusted": adjust_p_values(p_values),
    }
    is_tested = (df > 0) & (covariances is not None)
    shifts = build_shift_table(
        bank, scores[:, 0], information[:, 0, 0], score_covariances[:, 0, 0], is_tested
    )
    return pd.DataFrame(columns).join(shifts)


def _compute_quadratic_forms(scores: Floats, covariances: Floats, is_included: Bools) -> Floats:
    """Return ``S' V^-1 S`` over the included terms of each item."""
    included_scores = scores * is_included
    inverses = np.linalg.pinv(mask_matrices(covariances, is_included), rtol=1e-10, hermitian=True)
    return np.vecdot(included_scores, np.matvec(inverses, included_scores))
