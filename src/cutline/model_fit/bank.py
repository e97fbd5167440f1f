"""The assessment of an item bank: item fit, local dependence, testlet variances and reliability."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.cohorts import find_cohorts
from cutline.data.headers import match_names
from cutline.data.item_tables import Source, read_testlets
from cutline.data.read_options import Reading
from cutline.data.readers.formats import read_raw_table
from cutline.data.responses import Responses
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, format_names, format_suggestion
from cutline.irt.bank import Bank
from cutline.irt.bank_responses import read_bank_responses
from cutline.irt.calibration import Calibration
from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.irt.formats.json import read_bank
from cutline.irt.models.base import ItemModel
from cutline.irt.models.priors import Priors
from cutline.irt.models.registry import infer_item_model
from cutline.irt.speededness import generate_speededness_warnings, list_file_items
from cutline.irt.uncertainty.posterior import BankPosterior
from cutline.model_fit.cavities import CohortPosteriors
from cutline.model_fit.dependence import build_q3_table, suggest_testlets
from cutline.model_fit.drift import SHIFT_COLUMNS, estimate_binned_shifts
from cutline.model_fit.group_residuals import sum_group_residuals
from cutline.model_fit.item_fit import build_item_fit_table, is_calibration_sample
from cutline.model_fit.item_screening import compute_cronbach_alpha
from cutline.model_fit.item_table import build_item_table, list_item_warnings
from cutline.model_fit.latent_distribution import estimate_ability_distribution
from cutline.model_fit.residuals import ResidualSums, compute_residual_sums
from cutline.model_fit.score_tests import compute_parameter_covariances, run_score_tests
from cutline.model_fit.significance import MAX_DISPLAYED_PAIRS, format_p_value
from cutline.model_fit.variances import VarianceTest, run_variance_tests
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.parallel import limit_blas_threads

MAX_DISPLAYED_TESTLETS = 20


@dataclass(frozen=True, eq=False, repr=False)
class BankAssessment(Result):
    """The fit statistics of an item bank, as returned by `assess`.

    Attributes
    ----------
    level
        The significance level of each family of tests.
    people
        The number of examinees with at least one response.
    ability_mean, ability_sd
        The estimated ability distribution of these examinees, on the bank's scale.
    fitted_here
        Whether the bank was calibrated on these responses.
    gaps_related
        Whether the items administered depend on the responses, as in an adaptive test. Items are then tested
        by score tests on the full likelihood, and ``item_rest`` is NaN.
    allows_for_bank_error
        Whether the item tests allow for the sampling error of a calibration on other responses.
    reliability
        The reliability of the EAP scores, allowing for testlet effects.
    alpha
        Cronbach's alpha, which ignores testlets; None if any response is missing or sum scores do not vary.
    items
        Columns ``item, answers, share_right, item_rest, rmsd, statistic, df, p, p_adjusted, shift,
        se_shift, p_shift, flag``. ``shift`` is the change in difficulty, and is NaN if ``fitted_here``.
        With polytomous items there is also ``max_score``, and ``share_right`` is the mean score over it.
    pairs
        Columns ``item, other, people, q3, z, p, p_adjusted, flag``, by descending ``z``.
    suggested_testlets
        The groups of items that locally dependent pairs connect.
    variances
        The tests of the testlet variances; None if there is none to test, or a warning says why not.
    warnings
        The messages that `assess` emitted as warnings.
    bank, responses
        The items of ``items``, and the responses to them.
    """

    level: float
    people: int
    ability_mean: float
    ability_sd: float
    fitted_here: bool
    gaps_related: bool
    allows_for_bank_error: bool
    reliability: float
    alpha: float | None
    items: pd.DataFrame
    pairs: pd.DataFrame
    suggested_testlets: list[list[str]]
    variances: VarianceTest | None
    warnings: tuple[str, ...]
    bank: Bank
    responses: Responses

    def flagged(self, flag: str) -> list[str]:
        """List the items that have a flag.

        Parameters
        ----------
        flag
            ``likely miskey``, ``weak``, ``misfit``, ``easier`` or ``harder``.

        Returns
        -------
        list of str
            Item names, in the bank's order.
        """
        return self.items.loc[self.items["flag"].str.contains(flag, regex=False), "item"].tolist()

    @property
    def misfits(self) -> list[str]:
        """The names of the items flagged as ``misfit``."""
        return self.flagged("misfit")

    @property
    def flagged_pairs(self) -> pd.DataFrame:
        """The rows of ``pairs`` that are flagged as locally dependent."""
        return self.pairs[self.pairs["flag"] == "dependent"]

    def table(self) -> pd.DataFrame:
        """Return the table that ``--out`` saves.

        Returns
        -------
        pandas.DataFrame
            ``items``, with one row per item.
        """
        return self.items

    def to_dict(self) -> dict[str, Any]:
        variances = None
        if self.variances is not None:
            variances = vars(self.variances) | {"testlets": convert_to_records(self.variances.testlets)}
        return {
            "kind": "bank",
            "level": self.level,
            "people": self.people,
            "ability_mean": self.ability_mean,
            "ability_sd": self.ability_sd,
            "fitted_here": self.fitted_here,
            "gaps_related": self.gaps_related,
            "allows_for_bank_error": self.allows_for_bank_error,
            "reliability": self.reliability,
            "alpha": self.alpha,
            "suggested_testlets": self.suggested_testlets,
            "items": convert_to_records(self.items),
            "pairs": convert_to_records(self.pairs),
            "variances": variances,
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        is_flagged = self.items["flag"] != ""
        overview = (
            f"{np.count_nonzero(is_flagged):,} of {len(self.items):,} items are flagged, on the answers of"
            f" {self.people:,} people.\nReliability {self.reliability:.3f}"
        )
        overview += "." if self.alpha is None else f"; Cronbach's alpha {self.alpha:.3f}."
        if not self.fitted_here:
            overview += (
                "\nThe bank was not calibrated on these answers alone. On its scale the people have mean"
                f" {self.ability_mean:.3f} and SD {self.ability_sd:.3f}."
            )
            if self.allows_for_bank_error:
                overview += " The tests allow for the bank's own sampling error."
            else:
                overview += " The bank has no standard errors, so any error in its values counts as misfit."
        empty_columns = list(SHIFT_COLUMNS) if self.fitted_here else []
        if self.gaps_related:
            overview += (
                "\nWhich items people answered depends on how they did, as in an adaptive test. The tests"
                " allow for that. Item-rest correlations cannot, and are left out."
            )
            empty_columns.append("item_rest")
        flagged_first = pd.concat((self.items[is_flagged], self.items[~is_flagged])).drop(
            columns=empty_columns
        )
        return [overview, flagged_first, *self._summarize_dependence(), *self._summarize_variances()]

    def _summarize_dependence(self) -> list[str | pd.DataFrame]:
        """Return the summary's paragraph and table on locally dependent pairs."""
        dependent_pairs = self.flagged_pairs
        text = (
            f"Pairs of items that depend on each other beyond the model: {len(dependent_pairs):,} of"
            f" {self.pairs['p'].count():,}."
        )
        for testlet_items in self.suggested_testlets[:MAX_DISPLAYED_TESTLETS]:
            text += f"\nConsider one testlet of {format_names(testlet_items, 20)}."
        if dependent_pairs.empty:
            return [text]
        return [text, dependent_pairs.drop(columns="flag").head(MAX_DISPLAYED_PAIRS)]

    def _summarize_variances(self) -> list[str | pd.DataFrame]:
        """Return the summary's paragraph and table on testlet variances, if they were tested."""
        test = self.variances
        if test is None:
            return []
        conclusion = "are needed" if test.p_value <= self.level else "are not shown to be needed"
        return [
            f"Testlet variances {conclusion}: LR = {test.statistic:.2f}, {format_p_value(test.p_value)}.",
            test.testlets,
        ]


def assess_bank(
    bank_source: Any,
    response_source: Source,
    level: float,
    testlets: Source,
    reading: Reading | None,
    *,
    include_variances: bool = True,
) -> BankAssessment:
    """Compute every fit statistic of a bank, with its item parameters held fixed.

    Parameters
    ----------
    bank_source
        A `Calibration`, or any other source that `read_bank` accepts.
    response_source
        Scored responses to the bank's items.
    level
        The significance level of each family of tests.
    testlets
        The testlets whose variances are tested; None for the bank's.
    reading
        Options for reading the input tables.
    include_variances
        Whether to test the testlet variances, which requires further calibrations.

    Returns
    -------
    BankAssessment
        The statistics of the items that have responses. Its warnings have not been emitted.

    Raises
    ------
    InputError
        If an input cannot be read, ``testlets`` names an unknown item, or no examinee has two responses.
    """
    full_bank = read_bank(bank_source, reading)
    testlet_of_item = _read_testlet_labels(full_bank, testlets, reading)
    reading = reading or Reading()
    if not isinstance(response_source, Responses):
        response_source = read_raw_table(response_source, "the responses", reading, is_main_input=True)
    responses = read_bank_responses(full_bank, response_source, reading, allow_groups=True)
    if responses.groups is None and (cohorts := find_cohorts(responses)):
        note = f"{cohorts.describe()} Each cohort was assessed with its own mean and SD."
        responses = replace(responses, groups=cohorts.groups, notes=(*responses.notes, note))
    bank, responses, category_counts = _drop_unobserved(full_bank, responses)
    with limit_blas_threads():
        ability, sums, is_adaptive = sum_group_residuals(bank, responses)
        in_sample = is_calibration_sample(bank, sums.bin_sums)
        if is_adaptive:
            items, ability, sums = _assess_adaptive_items(
                full_bank, responses, category_counts, in_sample, level
            )
        else:
            items = _assess_fixed_form_items(bank, responses, category_counts, sums, in_sample, level)

    warnings = [*responses.notes, *list_item_warnings(items)]
    if not is_adaptive:
        cohort_bank = replace(bank, ability_mean=ability[0], ability_sd=ability[1])
        file_items = list_file_items(response_source, reading)
        warnings += generate_speededness_warnings(cohort_bank, responses, file_items, in_sample=in_sample)
    variances = None
    has_testlets = include_variances and any(testlet_of_item.get(item) for item in bank.items)
    if has_testlets and is_adaptive:
        warnings.append(
            "The testlet variances were not tested: on adaptive answers their likelihood ratios reject too"
            " often. Test them on the pilot's answers."
        )
    elif has_testlets:
        try:
            model = infer_item_model(full_bank)
            priors = _select_priors(bank_source, model)
            variances = run_variance_tests(responses, testlet_of_item, model, priors, warnings)
        except InputError as error:
            warnings.append(f"The testlet variances were not tested. {error}")

    pairs = build_q3_table(bank, sums.pair_sums, level, center_residuals=not (in_sample or is_adaptive))
    eap_variance = float(sums.posterior_means.var())
    error_variance = float(sums.posterior_variances.mean())
    return BankAssessment(
        level=level,
        people=len(responses.persons),
        ability_mean=ability[0],
        ability_sd=ability[1],
        fitted_here=in_sample,
        gaps_related=is_adaptive,
        allows_for_bank_error=not in_sample and bank.sampling_errors is not None,
        reliability=eap_variance / (eap_variance + error_variance),
        alpha=compute_cronbach_alpha(responses, category_counts),
        items=items,
        pairs=pairs,
        suggested_testlets=suggest_testlets(bank, pairs),
        variances=variances,
        warnings=tuple(warnings),
        bank=bank,
        responses=replace(responses, groups=None),
    )


def _assess_fixed_form_items(
    bank: Bank, responses: Responses, category_counts: Ints, sums: ResidualSums, in_sample: bool, level: float
) -> pd.DataFrame:
    """Return the item table from leave-one-out residuals."""
    covariances = None
    if not in_sample:
        covariances = _build_zero_covariances(bank)
        if (errors := bank.sampling_errors) is not None:
            covariances = errors.select_items(bank.items, covariances.shape[1]).covariances
    item_fit = build_item_fit_table(bank, sums.bin_sums, covariances)
    shifts = estimate_binned_shifts(bank, sums.bin_sums, covariances, level)
    return build_item_table(bank, responses, category_counts, item_fit.join(shifts), None, level)


def _assess_adaptive_items(
    full_bank: Bank, responses: Responses, category_counts: Ints, in_sample: bool, level: float
) -> tuple[pd.DataFrame, tuple[float, float], ResidualSums]:
    """Return the item table from score tests, then the ability moments and sums after refitting items."""
    rows = np.array([full_bank.position[item] for item in responses.items])
    bank = full_bank.select_items(rows)
    covariances = None if in_sample else _build_zero_covariances(bank)
    # Selection favors overestimated slopes, so the null hypothesis is the posterior, not the estimates.
    if not in_sample and (posterior := BankPosterior.from_bank(full_bank)) is not None:
        bank = posterior.predictive_bank.select_items(rows)
        width = bank.slope_intercept_table.shape[1]
        covariances = compute_parameter_covariances(posterior)[rows, :width, :width]
    pattern_indexes = build_pattern_indexes(responses, [members for members, _ in bank.effects])
    ability = estimate_ability_distribution(bank, responses, pattern_indexes)
    posteriors = CohortPosteriors(bank, responses, *ability)
    tests = run_score_tests(bank, posteriors, covariances, level)
    if tests.refitted_bank is not bank:
        ability = estimate_ability_distribution(tests.refitted_bank, responses, pattern_indexes)
    sums = compute_residual_sums(
        tests.refitted_bank, responses, pattern_indexes, *ability, posteriors.compute_log_density
    )
    items = build_item_table(
        bank, responses, category_counts, tests.table, (tests.slopes, tests.slope_errors), level
    )
    return items, ability, sums


def _build_zero_covariances(bank: Bank) -> Floats:
    """Return the sampling covariances of exact parameters."""
    item_count, width = bank.slope_intercept_table.shape
    return np.zeros((item_count, width, width))


def _read_testlet_labels(bank: Bank, source: Source, reading: Reading | None) -> Mapping[str, str]:
    """Map the bank's item names to the testlet labels in ``source``, or to the bank's if it is None."""
    if source is None:
        return dict(zip(bank.items, bank.testlets, strict=True))
    labels, source_name = read_testlets(source, reading)
    bank_items = (*bank.items, *bank.set_aside)
    testlet_of_item = {}
    for item, bank_item in zip(labels, match_names(list(labels), bank_items), strict=True):
        if bank_item is None:
            raise InputError(
                f"Item {item!r} is in {source_name} but not in the bank. Correct its name or remove it from"
                f" testlets.{format_suggestion(item, bank_items)}"
            )
        testlet_of_item[bank_item] = labels[item]
    return testlet_of_item


def _drop_unobserved(bank: Bank, responses: Responses) -> tuple[Bank, Responses, Ints]:
    """Remove the items and the examinees that have no responses, and tally the remaining items."""
    if responses.answered.max(initial=0) < 2:
        raise InputError(
            f"No examinee in {responses.source} responded to two or more of the bank's items, so no fit"
            " statistic can be computed. Check that its item names match the bank's."
        )
    category_counts = responses.tally()
    rows = np.flatnonzero(category_counts.any(axis=1))
    bank = bank.select_items(rows)
    responses = responses.select_examinees(np.flatnonzero(responses.answered))
    return bank, responses.with_items(bank.items), category_counts[rows, : bank.max_scores.max() + 1]


def _select_priors(bank_source: Any, model: ItemModel) -> Priors:
    """Return the priors of the calibration in ``bank_source``, or else the defaults for ``model``."""
    if isinstance(bank_source, Calibration) and bank_source.item_model is model:
        return bank_source.priors
    return model.default_priors
