"""Item statistics and distractor analysis that are valid for an adaptive test.

An adaptive test gives an item to a selected group, and its total score hardly depends on ability. Raw
proportions and item-total correlations therefore describe the selection as much as the item. Here each item's
response categories get the nominal response model (Bock 1972)::

    P(category k | xi) = exp(c_k + a_k xi) / sum over m of exp(c_m + a_m xi)

It is fitted by maximizing the full likelihood, with all other items at their bank values
(`model_fit.cavities`). Selection and stopping depend only on observed scores, so they drop out of that
likelihood. The statistics are then those of the fitted curves in the whole cohort: what a fixed form would
have shown.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import ndtr, softmax

from cutline.data.raw_choices import NO_CHOICE
from cutline.model_fit.significance import adjust_p_values
from cutline.numerics.arrays import Floats, Ints
from cutline.programme.cohort import Cohort
from cutline.programme.cohort_abilities import CohortAbilities

MIN_RESPONSE_COUNT = 50
"""An item with fewer responses has only its counts."""
SKIPPED, OTHER = "(skipped)", "(other)"
ITEM_COLUMNS = (
    *("item", "pretest", "responses", "raw_mean", "cohort_mean", "se_cohort_mean", "bank_mean"),
    *("correlation", "se_correlation", "flag"),
)
CHOICE_COLUMNS = (
    "item",
    "choice",
    "score",
    "count",
    "raw_share",
    "cohort_share",
    "correlation",
    "se_correlation",
    "flag",
)
CHECK_KEY, LOW_CORRELATION, RARELY_CHOSEN = "check key", "low discrimination", "rarely chosen"
MIN_CORRELATION = 0.15
MIN_SHARE = 0.02
_FAMILY_ERROR_RATE = 0.05
_MAX_LISTED_CHOICES = 10
_MIN_TYPED_COUNT = 5
"""A rarer choice that is not an option is not quoted: typed text can identify its author."""
_PRIOR_SDS = (10.0, 2.0)
"""The SDs of the normal priors on a category's intercept and standardized slope, which keep them finite."""
_EFFECT_NODE_COUNT = 9


class _CategoryFit(NamedTuple):
    """The nominal model of one item, with the parameters of shape (2, categories): intercepts and slopes."""

    parameters: Floats
    covariance: Floats


def analyze_items(cohort: Cohort, abilities: CohortAbilities) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Compute the statistics of every item that has a response.

    Parameters
    ----------
    cohort
        The results of a mastery test.
    abilities
        Their posteriors.

    Returns
    -------
    items : pandas.DataFrame
        One row per item, with `ITEM_COLUMNS`. Means are proportions of the maximum score.
    choices : pandas.DataFrame
        One row per choice of each item whose raw choices are known, with `CHOICE_COLUMNS`.
    """
    item_rows, choice_tables = {}, {}
    for name, answers, nodes, cavities in _iterate_item_data(cohort, abilities):
        categories, indices = _group_categories(answers, cohort.options.get(name, {}))
        credits = categories["score"].to_numpy() / answers["max_score"].max()
        row: dict[str, Any] = {
            "item": name,
            "pretest": name not in cohort.test.bank.position,
            "responses": len(answers),
            "raw_mean": credits[indices].mean(),
            "bank_mean": abilities.compute_bank_mean(name),
        }
        if len(answers) >= MIN_RESPONSE_COUNT and len(set(indices)) > 1:
            fit = _fit_categories((nodes - abilities.mean) / abilities.sd, cavities, indices, len(categories))
            values, errors = _estimate_statistics(fit, credits, abilities, abilities.get_effect_sd(name))
            categories[["cohort_share", "correlation"]] = values[:-1]
            categories["se_correlation"] = errors[:-1, 1]
            categories["p_value"] = _test_against_key(fit, credits)
            row |= dict(zip(("cohort_mean", "correlation"), values[-1], strict=True))
            row |= dict(zip(("se_cohort_mean", "se_correlation"), errors[-1], strict=True))
        item_rows[name] = row
        if answers["choice"].notna().any():
            choice_tables[name] = categories.assign(item=name, raw_share=categories["count"] / len(answers))
    order = [name for name in dict.fromkeys((*cohort.test.bank.items, *item_rows)) if name in item_rows]
    items = pd.DataFrame([item_rows[name] for name in order]).reindex(columns=ITEM_COLUMNS)
    tables = [choice_tables[name] for name in order if name in choice_tables] or [pd.DataFrame()]
    choices = pd.concat(tables, ignore_index=True).reindex(columns=[*CHOICE_COLUMNS, "p_value"])
    return _flag_rows(items, choices)


def _iterate_item_data(
    cohort: Cohort, abilities: CohortAbilities
) -> Iterator[tuple[str, pd.DataFrame, Floats, Floats]]:
    """Yield each item's name, its answers, the nodes of ``xi``, and one cavity distribution per answer."""
    answers = cohort.answers[cohort.answers["candidate"].isin(abilities.candidates)]
    rows_by_item = answers.groupby("item", sort=False).indices
    for name, cavities in abilities.iterate_cavities():
        item_answers = answers.iloc[rows_by_item.pop(name)].sort_values(["score", "candidate"])
        yield name, item_answers, cavities.nodes, np.concatenate(cavities.by_score)
    for pretest_name, rows in rows_by_item.items():
        item_answers = answers.iloc[rows]
        posteriors = abilities.compute_posteriors(item_answers["candidate"].to_numpy())
        yield str(pretest_name), item_answers, abilities.nodes, posteriors


def _group_categories(answers: pd.DataFrame, options: Any) -> tuple[pd.DataFrame, Ints]:
    """Return the ``choice, score, count`` of each category, and the category of each answer."""
    counts = answers["choice"].value_counts()
    is_common = (counts >= _MIN_TYPED_COUNT) | (counts.index.astype(str).str.len() == 1)
    listed = {*options, NO_CHOICE, *counts[is_common].index[:_MAX_LISTED_CHOICES]}
    labels = answers["choice"].where(answers["choice"].isin(listed), OTHER).replace(NO_CHOICE, SKIPPED)
    pairs = list(zip(labels.tolist(), answers["score"].tolist(), strict=True))
    distinct = sorted({*pairs, *options.items()}, key=lambda pair: (pair[0] in (OTHER, SKIPPED), pair))
    index_of_pair = {pair: index for index, pair in enumerate(distinct)}
    indices = np.array([index_of_pair[pair] for pair in pairs])
    categories = pd.DataFrame(distinct, columns=["choice", "score"])
    return categories.assign(count=np.bincount(indices, minlength=len(distinct))), indices


def _fit_categories(nodes: Floats, cavities: Floats, indices: Ints, category_count: int) -> _CategoryFit:
    """Find the posterior mode of the nominal model, and its covariance from the observed information."""
    design = np.array([np.ones_like(nodes), nodes])
    blocks = [cavities[indices == category] for category in range(category_count)]
    precisions = np.repeat(1 / np.square(_PRIOR_SDS), category_count)

    def compute_objective(parameters: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior and its gradient, by Fisher's identity."""
        curves = softmax(parameters.reshape(2, -1).T @ design, axis=0) + 1e-300
        likelihoods = [block @ curve for block, curve in zip(blocks, curves, strict=True)]
        counts = curves * np.array(
            [(1 / row) @ block for row, block in zip(likelihoods, blocks, strict=True)]
        )
        gradient = design @ (counts - counts.sum(axis=0) * curves).T
        value = precisions @ parameters**2 / 2 - np.log(np.concatenate(likelihoods)).sum()
        return value, precisions * parameters - gradient.ravel()

    log_counts = np.log([len(block) + 0.5 for block in blocks])
    start = np.concatenate([log_counts - log_counts.mean(), np.zeros(category_count)])
    mode = minimize(compute_objective, start, jac=True, method="L-BFGS-B").x
    step, gradient = 1e-5, compute_objective(mode)[1]
    hessian = (
        np.array([compute_objective(mode + step * unit)[1] - gradient for unit in np.eye(len(mode))]) / step
    )
    return _CategoryFit(mode.reshape(2, -1), np.linalg.inv((hessian + hessian.T) / 2))


def _estimate_statistics(
    fit: _CategoryFit, credits: Floats, abilities: CohortAbilities, effect_sd: float
) -> tuple[Floats, Floats]:
    """Return cohort means and correlations with ability, and their standard errors by the delta method.

    Each array has a row for the indicator of each category, and a last row for the item's score.
    """
    deviates, effect_weights = np.polynomial.hermite_e.hermegauss(_EFFECT_NODE_COUNT if effect_sd else 1)
    standardized = (abilities.nodes - abilities.mean) / abilities.sd
    xi = standardized[:, None] + deviates * effect_sd / abilities.sd
    variables = np.vstack([np.eye(len(credits)), credits])

    def compute_statistics(parameters: Floats) -> Floats:
        intercepts, slopes = parameters[:, :, None, None]
        curves = softmax(intercepts + slopes * xi, axis=0) @ (effect_weights / effect_weights.sum())
        shares, covariances = curves @ abilities.weights, curves @ (abilities.weights * standardized)
        means = variables @ shares
        variances = variables**2 @ shares - means**2
        sds = np.sqrt(np.where(variances > 1e-12, variances, np.nan))  # A constant has no correlation.
        return np.column_stack([means, variables @ covariances / sds])

    step, values = 1e-5, compute_statistics(fit.parameters)
    units = np.eye(fit.parameters.size).reshape(-1, *fit.parameters.shape)
    jacobian = np.array([compute_statistics(fit.parameters + step * unit) - values for unit in units]) / step
    variances = np.einsum("pvs,pq,qvs->vs", jacobian, fit.covariance, jacobian)
    return values, np.sqrt(np.maximum(variances, 0))


def _test_against_key(fit: _CategoryFit, credits: Floats) -> Floats:
    """Return the one-sided p-value that each category's slope exceeds the key's; NaN for a key."""
    count = len(credits)
    slopes, covariance = fit.parameters[1], fit.covariance[count:, count:]
    keys = np.flatnonzero(credits == credits.max())
    key = keys[fit.parameters[0, keys].argmax()]
    variances = np.diag(covariance) + covariance[key, key] - 2 * covariance[key]
    p_values = ndtr((slopes[key] - slopes) / np.sqrt(np.maximum(variances, 1e-12)))
    return np.where(credits < credits.max(), p_values, np.nan)


def _flag_rows(items: pd.DataFrame, choices: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fill both columns ``flag``. A flag requires evidence, so a small sample has few."""
    is_choice = ~choices["choice"].isin((SKIPPED, OTHER))
    p_values = choices.pop("p_value").where(is_choice).to_numpy(float)
    beats_key = adjust_p_values(p_values) < _FAMILY_ERROR_RATE
    response_counts = choices.groupby("item")["count"].transform("sum")
    is_rare = (
        ~np.isnan(p_values)
        & (choices["cohort_share"] < MIN_SHARE)
        & (choices["count"] + 2 * np.sqrt(choices["count"] + 1) < MIN_SHARE * response_counts)
    )
    choices["flag"] = np.select([beats_key, is_rare], [CHECK_KEY, RARELY_CHOSEN], "")
    low_p_values = ndtr((items["correlation"] - MIN_CORRELATION) / items["se_correlation"])
    negative_p_values = adjust_p_values(ndtr(items["correlation"] / items["se_correlation"]).to_numpy(float))
    has_doubtful_key = items["item"].isin(choices.loc[beats_key, "item"]) | (
        negative_p_values < _FAMILY_ERROR_RATE
    )
    items["flag"] = np.select([has_doubtful_key, low_p_values < 0.05], [CHECK_KEY, LOW_CORRELATION], "")
    return items, choices
