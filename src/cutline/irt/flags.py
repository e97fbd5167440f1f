"""The diagnostic flags of calibrated items, and the warnings about a fit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.errors import format_names
from cutline.irt.classical import compute_rest_correlations
from cutline.irt.estimation.empty_categories import find_sparse_categories
from cutline.irt.estimation.estimate import MarginalEstimate
from cutline.irt.models.base import SLOPE_LIMIT
from cutline.irt.models.items import ItemSet
from cutline.irt.models.logistic import GUESSING
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.mixture import normalize_log_weights, sum_rows

FLAG_SEPARATOR = "; "
MIN_RESPONSES_TO_WITHHOLD = 200
"""With fewer responses, so many valid items are flagged ``unrelated`` that withholding them harms tests."""
MIN_CATEGORY_COUNT = 10
"""A score of a polytomous item with fewer responses is rare."""
ITEM_FLAGS = frozendict(
    {
        "negative slope": "answered right less often as ability rises. Check the key. A test never gives an"
        " item whose slope is negative",
        "slope unbounded": "the slope has no usable maximum in these data, so the slope prior was applied to"
        " it. Collect more answers, or look for items that give each other away",
        "slope at limit": f"the slope ran to the limit of {SLOPE_LIMIT:g}. No test gives the item. Look for"
        " items that give each other away, and remove one or declare them a testlet",
        "guessing at limit": "the guessing parameter ran to its boundary. Use a guessing prior",
        "imprecise": "the standard error of the slope is above 1, or that of the difficulty above 3. Collect"
        " more answers, or check that the item measures the same ability as the rest",
        "unrelated": "the answers show no relation to those on the other items, so the slope is only the"
        f" prior's. With {MIN_RESPONSES_TO_WITHHOLD} answers or more, no test gives the item. Check the key,"
        " or collect more answers",
        "empty category": "no examinee has that score. It keeps its points, and counts as half a response so"
        " that the thresholds are finite. Check the scoring rule, or collect more answers",
        "rare category": f"fewer than {MIN_CATEGORY_COUNT} examinees have that score. It is estimated like"
        " any other, and its thresholds are imprecise. Collect more answers",
    }
)
"""The warning text of each item flag."""
_WITHHOLDING_FLAGS = frozenset(("slope at limit", "drifted", "retired"))
_CRITICAL_Z = 1.645
"""The number of standard errors by which an item's correlation with ability must exceed zero."""


def format_item_names(item_names: Sequence[str], item_mask: Bools) -> str:
    """Format selected items as the subject of a message.

    Parameters
    ----------
    item_names
        The names of all items.
    item_mask
        The items to name.

    Returns
    -------
    str
        For example, ``Items 'q1', 'q2'``.
    """
    names = [item_names[item] for item in np.flatnonzero(item_mask).tolist()]
    noun = "Items" if len(names) > 1 else "Item"
    return f"{noun} {format_names(names)}"


def find_withheld_items(table: pd.DataFrame) -> list[str]:
    """Find the items whose flags make them ineligible for administration.

    Parameters
    ----------
    table
        The columns ``item``, ``flag`` and ``answers``. A response count of 0 or NaN means unknown, and is
        treated as large.

    Returns
    -------
    list of str
        The item names, in table order.
    """
    withheld = []
    columns = (table[name].tolist() for name in ("item", "flag", "answers"))
    for item, flag_text, response_count in zip(*columns, strict=True):
        flags = flag_text.split(FLAG_SEPARATOR)
        is_small_sample = 0 < response_count < MIN_RESPONSES_TO_WITHHOLD
        if not _WITHHOLDING_FLAGS.isdisjoint(flags) or ("unrelated" in flags and not is_small_sample):
            withheld.append(item)
    return withheld


def flag_items(
    estimate: MarginalEstimate, columns: Mapping[str, Floats], responses: Responses, category_counts: Ints
) -> dict[str, Bools]:
    """Evaluate the condition of each flag.

    Parameters
    ----------
    estimate
        The fit.
    columns
        The columns ``a``, ``se_a`` and ``se_b`` of its item table.
    responses
        The fitted responses.
    category_counts
        ``responses.tally()``.

    Returns
    -------
    dict
        A mask over items for each key of `ITEM_FLAGS`, in that order.
    """
    parameters = estimate.parameters
    a, se_a, se_b = columns["a"], columns["se_a"], columns["se_b"]
    guessing_indices = parameters.gap_table_indices[:, GUESSING]
    guessing_at_bound = (guessing_indices >= 0) & estimate.at_bound[guessing_indices]
    is_empty = find_sparse_categories(responses.codes, category_counts)
    is_rare = find_sparse_categories(responses.codes, category_counts, MIN_CATEGORY_COUNT) & ~is_empty
    # An item whose slope is known to 15% is not tested for being unrelated.
    is_unrelated = parameters.has_slope_prior & ~(se_a < 0.15 * np.abs(a))
    if is_unrelated.any():
        fitted_items = parameters.model.build_items(parameters.tabulate_items(estimate.x), responses.codes)
        is_unrelated = _find_unrelated_items(responses, category_counts, fitted_items, is_unrelated)
    return {
        "negative slope": a < 0,
        "slope unbounded": parameters.is_regularized,
        "slope at limit": np.abs(a) >= SLOPE_LIMIT,
        "guessing at limit": guessing_at_bound,
        "imprecise": (se_a > 1) | (se_b > 3) | estimate.at_bound[parameters.intercept_indices],
        "unrelated": is_unrelated,
        "empty category": is_empty.any(axis=1),
        "rare category": is_rare.any(axis=1),
    }


def format_item_flags(flag_masks: Mapping[str, Bools]) -> list[str]:
    """Build the ``flag`` column of an item table.

    Parameters
    ----------
    flag_masks
        The result of `flag_items`.

    Returns
    -------
    list of str
        The flags of each item, joined by `FLAG_SEPARATOR`.
    """
    flags = np.array(list(flag_masks))
    item_masks = np.column_stack(list(flag_masks.values()))
    return [FLAG_SEPARATOR.join(flags[mask]) if mask.any() else "" for mask in item_masks]


def _find_unrelated_items(
    responses: Responses, category_counts: Ints, items: ItemSet, tested_mask: Bools
) -> Bools:
    """Return the tested items whose slope differs from zero only because of the prior.

    The item-rest correlation clears most items cheaply. In adaptive tests the rest score is a poor measure
    of ability, so the remaining items are correlated with the EAP estimate from the other responses.
    """
    signs = np.sign(items.slope[:, 0])
    correlations, examinee_counts = compute_rest_correlations(responses, category_counts)
    is_unrelated = tested_mask & ~(signs * correlations * np.sqrt(examinee_counts) > _CRITICAL_Z)
    if not is_unrelated.any():
        return is_unrelated

    codes = responses.codes
    abilities = np.linspace(-5, 5, 41)
    log_probabilities = items.compute_curves(abilities).log_probabilities
    log_posteriors = sum_rows(responses.starts, responses.answers, log_probabilities) - abilities**2 / 2
    positions = np.flatnonzero(is_unrelated[codes.item_of_code].take(responses.answers))
    positions = positions[np.argsort(codes.item_of_code[responses.answers[positions]], kind="stable")]
    positions_by_item = np.split(positions, np.cumsum(category_counts[is_unrelated].sum(axis=1))[:-1])
    for item, item_positions in zip(np.flatnonzero(is_unrelated), positions_by_item, strict=True):
        item_codes = responses.answers[item_positions]
        examinees = np.searchsorted(responses.starts, item_positions, side="right") - 1
        rest_posteriors = normalize_log_weights(log_posteriors[examinees] - log_probabilities[item_codes])
        rest_abilities = rest_posteriors @ abilities
        rest_abilities -= rest_abilities.mean()
        scores = codes.score_of_code[item_codes]
        centered_scores = scores - scores.mean()
        null_variance = (rest_abilities @ rest_abilities) * (centered_scores @ centered_scores) / len(scores)
        threshold = _CRITICAL_Z * np.sqrt(null_variance) + 1e-9
        is_unrelated[item] = not signs[item] * (rest_abilities @ centered_scores) > threshold
    return is_unrelated


def _format_categories(item_names: Sequence[str], categories: Ints, limit: int = 8) -> str:
    """Format rows of (item index, score) as the subject of a message."""
    text = ", ".join(f"{score} on {item_names[item]!r}" for item, score in categories[:limit].tolist())
    if len(categories) > limit:
        text += f" and {len(categories) - limit:,} more"
    return f"Score {text}"


def generate_fit_warnings(
    estimate: MarginalEstimate,
    item_names: Sequence[str],
    flag_masks: Mapping[str, Bools],
    testlets: pd.DataFrame,
    category_counts: Ints,
) -> Iterator[str]:
    """Describe non-convergence, missing standard errors, flagged items and variances at a bound.

    Parameters
    ----------
    estimate
        The fit.
    item_names
        The names of the fitted items.
    flag_masks
        The items to report under each flag.
    testlets
        The testlet table of the fit.
    category_counts
        The number of responses with each score, shape (items, categories).

    Yields
    ------
    str
        A warning message.
    """
    if not estimate.convergence.converged:
        yield (
            f"The fit did not converge in {estimate.convergence.iterations} iterations, so these are not the"
            " best estimates. Raise max_iterations (--max-iterations), or use a simpler model."
        )
    elif any(block.matrix is None for block in estimate.covariances):
        yield (
            "The information matrix is not positive definite: these data do not determine every parameter,"
            " and standard errors are missing. Collect more answers, or use a simpler model."
        )
    if 2 * np.count_nonzero(flag_masks["unrelated"]) > len(item_names):
        yield (
            "These answers show no ability common to the items, so the bank reflects its priors and its"
            " scores mean nothing. Check the key and the layout of the file, or collect more answers."
        )
    is_sparse = find_sparse_categories(estimate.parameters.codes, category_counts, MIN_CATEGORY_COUNT)
    category_masks = {"empty category": category_counts == 0, "rare category": category_counts > 0}
    for flag, item_mask in flag_masks.items():
        if item_mask.any() and flag in category_masks:
            categories = np.argwhere(is_sparse & category_masks[flag] & item_mask[:, None])
            yield f"{_format_categories(item_names, categories)}: {ITEM_FLAGS[flag]}."
        elif item_mask.any():
            yield f"{format_item_names(item_names, item_mask)}: {ITEM_FLAGS[flag]}."
    model = estimate.parameters.model
    if model.has_common_slope and estimate.at_bound[estimate.parameters.slope_indices[0]]:
        yield (
            f"The variance of ability ran to its boundary: the {model.display_name} model does not describe"
            " these data."
        )
    testlet_flags = zip(testlets["testlet"], testlets["flag"], strict=True)
    if names := [name for name, flag in testlet_flags if flag == "at limit"]:
        yield f"The variance of testlet {format_names(names)} ran to its limit: it says little about ability."
