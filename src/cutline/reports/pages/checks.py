"""Report pages for model fit and model comparison."""

from functools import partial

from cutline.errors import format_names
from cutline.model_fit.bank import BankAssessment
from cutline.model_fit.diagnosis import DiagnosisAssessment
from cutline.model_fit.model_comparison import Ranking
from cutline.reports import figures
from cutline.reports.figures.checks import select_item_fit_rows
from cutline.reports.figures.style import MAX_AXIS_LABELS
from cutline.reports.page import Block, Chart, Page, build_blocks, compose_page, compute_chart_height
from cutline.reports.pages.diagnosis import (
    ACCURACY_DESCRIPTION,
    CDM_DESCRIPTION,
    build_fit_settings,
    build_parameter_blocks,
)
from cutline.reports.pages.items import build_partial_credit_section


def build_dependence_blocks(assessment: BankAssessment | DiagnosisAssessment) -> list[Block]:
    """Build the heat map of residual correlations.

    Parameters
    ----------
    assessment
        The result of `assess`.

    Returns
    -------
    list of Block
        One chart, or no blocks if ``assessment.pairs`` is empty.
    """
    if len(assessment.pairs) == 0:
        return []
    item_count = len(assessment.items)
    caption = "Orange pairs are answered more alike than the model expects, and blue pairs less."
    if isinstance(assessment, BankAssessment):
        caption += " Orange is expected within a testlet, and a little blue elsewhere."
        if assessment.gaps_related:
            caption += " Adaptive selection distorts these correlations, so go by the flagged pairs alone."
    caption += " Grey has no value."
    if item_count > MAX_AXIS_LABELS:
        caption += f" These are the {MAX_AXIS_LABELS} items of the most dependent pairs."
    height = max(3, 1.2 + 0.125 * min(item_count, MAX_AXIS_LABELS))
    return [Chart(partial(figures.local_dependence, checks=assessment), caption, height)]


def _build_fit_charts(assessment: BankAssessment | DiagnosisAssessment) -> list[Block]:
    """Return the charts of item fit and of local dependence."""
    row_count = len(select_item_fit_rows(assessment))
    caption = f"The {row_count} items furthest from the model."
    if isinstance(assessment, BankAssessment) and assessment.gaps_related:
        caption += " Items with too few answers for a test are left out."
    return [
        Chart(partial(figures.item_fit, checks=assessment), caption, compute_chart_height(row_count)),
        *build_dependence_blocks(assessment),
    ]


def list_bank_warnings(assessment: BankAssessment) -> list[str]:
    """List the warnings about misfitting items, weak items and locally dependent pairs.

    Parameters
    ----------
    assessment
        The result of `assess` for a bank.

    Returns
    -------
    list of str
        One warning per flag that occurs.
    """
    warnings = []
    if misfit_items := assessment.flagged("misfit"):
        warnings.append(f"The answers depart from the model's curve for {format_names(misfit_items)}.")
    if weak_items := assessment.flagged("weak"):
        warnings.append(f"The answers say little about ability for {format_names(weak_items)}.")
    pairs = assessment.flagged_pairs
    if len(pairs):
        first_pair = " and ".join(map(repr, pairs.iloc[0, :2]))
        warning = (
            f"Pairs of items that are linked beyond the model: {len(pairs):,}. The clearest is {first_pair}."
        )
        if testlets := "; ".join(format_names(group) for group in assessment.suggested_testlets[:5]):
            warning += f" Consider declaring testlets: {testlets}."
        warnings.append(warning)
    return warnings


def _list_diagnosis_warnings(assessment: DiagnosisAssessment) -> list[str]:
    """List the warnings about misfitting items, dependent pairs and supported Q-matrix changes."""
    warnings = []
    if assessment.misfits:
        warnings.append(f"The model does not describe the answers to {format_names(assessment.misfits)}.")
    if pair_count := len(assessment.flagged_pairs):
        warnings.append(f"Pairs of items whose association the model misses: {pair_count:,}.")
    q_validation = assessment.q_validation
    if revised_items := q_validation.loc[q_validation["supported"], "item"].tolist():
        warnings.append(f"The data support another row of the Q-matrix for {format_names(revised_items)}.")
    return warnings


@compose_page.register
def _compose_bank_assessment_page(assessment: BankAssessment) -> Page:
    """Compose the report of `assess` for a bank."""
    overview, *details = assessment.summary()
    if assessment.gaps_related:
        item_method = (
            "Each item has score tests from the likelihood of all of a person's answers, which hold however"
            " a test chose its items. Items that fail are estimated again, so as not to distort the others."
        )
    else:
        item_method = "Each answer is compared with its probability given the person's other answers."
    if not assessment.bank.is_dichotomous:
        item_method += (
            " An item with partial credit is tested point by point, among the people who earned the point"
            " before."
        )
    method = (
        f"{item_method} Reliability is the share of the variance of ability that the estimates capture;"
        " Cronbach's alpha is an older form."
    )
    return Page(
        title="Checks of an item bank",
        finding=str(overview).splitlines(),
        evidence=[
            *_build_fit_charts(assessment),
            *build_blocks(details),
            *build_partial_credit_section(assessment, (assessment.items["flag"] != "").to_numpy()),
        ],
        method=[method],
        attention=list_bank_warnings(assessment),
        headline={"People": f"{assessment.people:,}", "Reliability": f"{assessment.reliability:.2f}"},
        settings={"Level": assessment.level},
    )


@compose_page.register
def _compose_diagnosis_assessment_page(assessment: DiagnosisAssessment) -> Page:
    """Compose the report of `assess` for a diagnosis model."""
    overview, accuracy_summary, *details = assessment.summary()
    first_line, *other_lines = str(overview).splitlines()
    statistic_definitions = (
        "M2 tests whether the model reproduces the items' shares right and their pairs. RMSEA2 and SRMSR"
        " measure the size of the misfit, where 0 is perfect."
    )
    return Page(
        title="Checks of a diagnosis model",
        finding=[first_line, " ".join([*other_lines, str(accuracy_summary)]), statistic_definitions],
        evidence=[
            *_build_fit_charts(assessment),
            *build_blocks(details),
            *build_parameter_blocks(assessment.fit),
        ],
        method=[CDM_DESCRIPTION, ACCURACY_DESCRIPTION],
        attention=_list_diagnosis_warnings(assessment),
        settings=build_fit_settings(assessment.fit) | {"Level": assessment.level},
    )


@compose_page.register
def _compose_ranking_page(ranking: Ranking) -> Page:
    """Compose the report of `rank`."""
    finding, *details = ranking.summary()
    height = compute_chart_height(min(len(ranking.fits), MAX_AXIS_LABELS))
    caption = "The best fit by each criterion is at 0."
    chart = Chart(partial(figures.criteria, ranking=ranking), caption, height)
    criterion_definitions = (
        "AIC and BIC weigh how well a model fits against its number of parameters; BIC favours simpler ones."
    )
    return Page(
        "Comparison of models", [str(finding), criterion_definitions], [chart, *build_blocks(details)]
    )
