"""`dif`: the analysis of differential item functioning, from the responses to the result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.errors import InputError, emit_warnings, format_names, require_fraction, require_range
from cutline.fairness.effects import GroupEstimates, draw_group_banks
from cutline.fairness.group_model import GroupLikelihood
from cutline.fairness.group_table import DEFAULT_GROUP_COLUMN
from cutline.fairness.likelihood_ratio import (
    MIN_RESPONSES,
    LikelihoodRatioTests,
    adjust_p_values,
    run_likelihood_ratio_tests,
)
from cutline.fairness.matching import compare_matched_groups, is_complete_form
from cutline.fairness.result import DifAnalysis
from cutline.fairness.sample import GroupedSample, prepare_sample
from cutline.irt.flags import format_item_names
from cutline.irt.models.registry import DichotomousModelName, ModelName
from cutline.numerics.arrays import Bools
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.wald import compute_chi_square_tail
lazy from cutline.fairness.pass_rates import DRAW_COUNT, build_cut_rule, build_test_rule, tabulate_pass_rates
lazy from cutline.mastery.ability_design import Design, read_test
lazy from cutline.mastery.base import Test, reject_joint_test
lazy from cutline.mastery.design.cut_scores import Cut
lazy from cutline.mastery.priors import Beta

SMALL_GROUP_SIZE = 200
"""A smaller group gets a warning about the power of the tests."""
_DIMENSION_REMEDY = "Analyze each dimension alone, with --bank BANK --bank-dimension NAME or with --items."


def dif(
    responses: Source,
    group_column: str | None = None,
    *,
    reference_group: str | None = None,
    groups: Source | None = None,
    purify: bool = True,
    model: ModelName | None = None,
    dichotomous_model: DichotomousModelName | None = None,
    testlets: Source | None = None,
    false_discovery_rate: float = 0.05,
    min_effect: float = 0.02,
    test: Test | FilePath | None = None,
    bank: Source | None = None,
    cut: Cut | None = None,
    reading: Reading | None = None,
) -> DifAnalysis:
    """Find the items on which equally able examinees of different groups score differently.

    Parameters
    ----------
    responses
        Scored responses from one form, from booklets or from an adaptive test, such as the server's export.
    group_column
        The column that holds each examinee's group: in ``groups`` if that is given, else in ``responses``.
    reference_group
        The group with which the others are compared. The default is the first in sorted order.
    groups
        A table with a row for each person, or a dictionary from person to group. Examinees who have no
        group in it are left out.
    purify
        Whether items with DIF are removed from the anchors and from the matching score.
    model, dichotomous_model
        As in `calibrate`. The default is the bank's model, or else the 2PL with the GPCM for partial credit.
        Without a bank, the graded model replaces the GPCM if it fits better. The 3PL replaces a default 2PL
        if the responses show guessing.
    testlets
        A table with the columns ``item,testlet``, or a dictionary. The default is the bank's testlets.
    false_discovery_rate
        The limit on the expected share of flagged items that have no DIF.
    min_effect
        A significant item of ETS class A is flagged only if its ``effect`` reaches this.
    test
        A mastery test or its saved file, for the effect of the flagged items on each group's pass rate.
    bank
        The items' bank, which supplies the model, the testlets and the scale of ``cut``. The default is that
        of ``test``, or the one in the server's export. Item parameters are always estimated anew.
    cut
        Instead of ``test``: an ability, `PercentCorrect` or `Angoff`. Without a bank, ability is standard
        normal in the reference group.
    reading
        The options for reading the input files.

    Returns
    -------
    DifAnalysis
        The tests, effect sizes and flags of every item, and any pass rates.

    Raises
    ------
    InputError
        If an input or option is invalid, the responses have sampling weights, or no groups can be compared.
    """
    require_fraction("false_discovery_rate", false_discovery_rate, 0.05)
    require_range("min_effect", min_effect, 0, 1)
    reading = reading or Reading()
    group_column = reading.group_column if group_column is None else group_column
    if group_column is None and groups is not None:
        group_column = DEFAULT_GROUP_COLUMN
    reference_group = reading.reference_group if reference_group is None else reference_group
    reading = replace(reading, group_column=group_column, reference_group=reference_group)
    design = None if test is None else _read_mastery_test(test, bank, cut)
    bank = bank if design is None else design.bank

    with limit_blas_threads():
        sample = prepare_sample(responses, groups, testlets, bank, (model, dichotomous_model), reading)
        likelihood = GroupLikelihood(
            sample.group_responses,
            sample.pooled_responses,
            list(sample.testlets.values()),
            sample.estimate.parameters,
        )
        category_counts = np.stack([part.tally() for part in sample.group_responses])
        level = false_discovery_rate if purify else 0
        tests = run_likelihood_ratio_tests(likelihood, sample.estimate.x, category_counts, level)
        estimates = [GroupEstimates.from_tests(sample, tests, group) for group in range(len(category_counts))]
        comparisons = _tabulate_comparisons(sample, tests, estimates)
    items = _tabulate_items(sample, tests, comparisons, false_discovery_rate, min_effect)

    is_flagged = items["flagged"].to_numpy()
    is_scored = _find_scored_items(sample, design)
    pass_rates = rule = None
    if design is not None:
        rule = build_test_rule(estimates, is_flagged, design)
    elif cut is not None:
        rule = build_cut_rule(estimates, is_flagged, is_scored, cut, sample.bank, reading)
    if rule is not None:
        pass_rates = tabulate_pass_rates(
            estimates, draw_group_banks(sample, tests, is_flagged, DRAW_COUNT), rule
        )
    item_model = sample.estimate.parameters.model
    analysis = DifAnalysis(
        items=_restore_file_items(items, sample.file_items),
        comparisons=comparisons,
        groups=_tabulate_groups(estimates, tests, comparisons, is_flagged & is_scored),
        pass_rates=pass_rates,
        pass_rule=None if pass_rates is None else "cut" if design is None else "test",
        cut_basis=() if rule is None else rule.cut_basis,
        model=item_model.name,
        dichotomous_model=item_model.dichotomous_model.name,
        matching="total score" if is_complete_form(sample.group_responses) else "ability",
        purify=purify,
        false_discovery_rate=false_discovery_rate,
        min_effect=min_effect,
        warnings=(*sample.warnings, *_generate_warnings(sample, tests, is_flagged, is_scored)),
        _estimates=tuple(estimates),
    )
    emit_warnings(analysis.warnings)
    return analysis


def _read_mastery_test(source: Test | FilePath, bank: Source | None, cut: Cut | None) -> Design:
    """Read a test that decides on an ability scale, and reject the arguments that it replaces."""
    if bank is not None or cut is not None:
        name = "cut" if bank is None else "bank"
        raise InputError(f"test (--test) has its own {name}. Omit either test or {name}.")
    test = read_test(source)
    reject_joint_test(test, "dif", _DIMENSION_REMEDY)
    if not isinstance(test, Design) or isinstance(test.rules.prior, Beta):
        raise InputError(
            "test (--test) is a diagnostic or beta-binomial test, but dif needs one ability scale to simulate"
            " pass rates. Omit it, or specify --cut-percent."
        )
    return test


def _find_scored_items(sample: GroupedSample, design: Design | None) -> Bools:
    """Mark the items that ``design`` may administer or, without it, those that were no pretest items."""
    items = sample.pooled_responses.items
    if design is None:
        return ~np.isin(items, sample.pretest_items)
    return np.isin(items, np.array(design.bank.items)[design.bank.usable])


def _tabulate_comparisons(
    sample: GroupedSample, tests: LikelihoodRatioTests, estimates: Sequence[GroupEstimates]
) -> pd.DataFrame:
    """Compare each focal group with the reference group. The rows are sorted by item, then by group."""
    tables = []
    for group, focal in enumerate(estimates[1:], start=1):
        response_counts = focal.responses.tally().sum(axis=1)
        is_tested = (response_counts >= MIN_RESPONSES) & (tests.df > 0)
        signed, unsigned = np.where(is_tested, focal.compute_effects(estimates[0].bank), np.nan)
        table = pd.DataFrame({"item": focal.responses.items, "group": focal.name, "answers": response_counts})
        statistics = pd.DataFrame(compare_matched_groups(sample.group_responses, group, tests))
        tables.append(table.join(statistics).assign(signed_effect=signed, effect=unsigned))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _tabulate_items(
    sample: GroupedSample,
    tests: LikelihoodRatioTests,
    comparisons: pd.DataFrame,
    false_discovery_rate: float,
    min_effect: float,
) -> pd.DataFrame:
    """Combine each estimable item's test with its most severe comparison, and flag it."""
    names = list(sample.pooled_responses.items)
    ranked = comparisons.assign(size=comparisons["mh_delta"].abs())
    ranked = ranked.sort_values(["ets_class", "size", "effect"], ascending=False, kind="stable")
    severest = ranked.drop_duplicates("item").set_index("item").loc[names].reset_index()
    p_values = compute_chi_square_tail(tests.statistics, tests.df)
    table = pd.DataFrame(
        {
            "item": names,
            "lr_statistic": tests.statistics,
            "df": tests.df,
            "p_value": p_values,
            "p_adjusted": adjust_p_values(p_values),
            "focal_group": severest["group"].where(tests.df > 0),
            "mh_delta": severest["mh_delta"],
            "ets_class": severest["ets_class"],
            "effect": comparisons.groupby("item")["effect"].max()[names].to_numpy(),
            "anchor": tests.is_anchor & (tests.df > 0),
        }
    )
    is_material = (table["effect"] >= min_effect) | table["ets_class"].isin(("B", "C"))
    return table.assign(flagged=(table["p_adjusted"] <= false_discovery_rate) & is_material)


def _restore_file_items(items: pd.DataFrame, file_items: Sequence[str]) -> pd.DataFrame:
    """Add an untested row for each item that was set aside."""
    table = pd.DataFrame({"item": file_items}).merge(items, how="left")
    return table.fillna({"df": 0, "anchor": False, "flagged": False}).astype(
        {"df": int, "anchor": bool, "flagged": bool}
    )


def _tabulate_groups(
    estimates: Sequence[GroupEstimates],
    tests: LikelihoodRatioTests,
    comparisons: pd.DataFrame,
    is_counted: Bools,
) -> pd.DataFrame:
    """List each group's size and ability distribution, and the points that the counted items add."""
    rows = []
    for group in estimates:
        own_rows = comparisons[comparisons["group"] == group.name]
        examinee_count, score_change = len(group.responses.persons), 0.0
        if len(own_rows):
            points = np.nan_to_num(own_rows["signed_effect"] * own_rows["answers"]) * group.bank.max_scores
            score_change = float(points[is_counted].sum() / examinee_count)
        rows.append(
            (group.name, examinee_count, group.bank.ability_mean, group.bank.ability_sd, score_change)
        )
    table = pd.DataFrame(rows, columns=["group", "n_persons", "mean", "sd", "score_change"])
    likelihood, inverse = tests.baseline.likelihood, tests.baseline.inverse
    errors = np.full(likelihood.size, np.nan)  # The reference group's moments are fixed.
    errors[inverse.indices] = np.sqrt(np.diagonal(inverse.covariance))
    errors /= tests.baseline.maximum.x[likelihood.sd_indices[0]]
    return table.assign(se_mean=errors[likelihood.mean_indices], se_sd=errors[likelihood.sd_indices])


def _generate_warnings(
    sample: GroupedSample, tests: LikelihoodRatioTests, is_flagged: Bools, is_scored: Bools
) -> Iterator[str]:
    """Describe untested and unscored items, unconverged fits, small groups and an uncertain link."""
    names, is_tested = sample.pooled_responses.items, tests.df > 0
    if not is_tested.all():
        yield (
            f"{format_item_names(names, ~is_tested)} not tested: no two groups have {MIN_RESPONSES} responses"
            " each."
        )
    file_items = set(sample.file_items)
    if sample.bank is not None and (absent := [item for item in sample.bank.items if item not in file_items]):
        yield f"Items of the bank that have no responses are not tested: {format_names(absent, 3)}."
    if (is_flagged & ~is_scored).any():
        yield (
            f"{format_item_names(names, is_flagged & ~is_scored)} flagged but not scored (pretest, withheld"
            " or not in the test). The changes in scores and pass rates omit such items."
        )
    if not tests.converged.all():
        yield (
            f"{format_item_names(names, ~tests.converged)}: a fit did not converge, so the likelihood ratio"
            " is unreliable. Try a simpler model (--model)."
        )
    sizes = zip(sample.group_names, sample.group_responses, strict=True)
    if small_groups := [name for name, responses in sizes if len(responses.persons) < SMALL_GROUP_SIZE]:
        yield (
            f"There are fewer than {SMALL_GROUP_SIZE} examinees in {format_names(small_groups)}, so the tests"
            " miss all but large DIF there. An unflagged item is not thereby shown to be fair."
        )
    if 3 * is_flagged.sum() > is_tested.sum():
        yield (
            "Over a third of the items are flagged. DIF is measured against the other items, which may not"
            " be the fair ones, so the groups' means and the direction of the DIF are uncertain."
            f" Items that measure several abilities also give this result. {_DIMENSION_REMEDY}"
        )
