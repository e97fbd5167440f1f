"""Report pages for test designs and their simulation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from cutline.evaluation.curve import curve
from cutline.evaluation.exact import Evaluation
from cutline.evaluation.metrics import RELIABILITY_LABELS
from cutline.evaluation.performance import Performance
from cutline.evaluation.promised_point import get_promised_point
from cutline.evaluation.simulate import simulate
from cutline.mastery.ability_design import Design
from cutline.mastery.priors import Beta
from cutline.mastery.rate_draws import Intervals
from cutline.mastery.summaries import describe_procedure, get_setting_name
from cutline.reports import figures
from cutline.reports.page import (
    Block,
    Chart,
    Heading,
    Page,
    Table,
    build_blocks,
    compose_page,
)
from cutline.reports.pages.banks import INFORMATION_CAPTION
from cutline.reports.pages.example_session import build_example_session_blocks

SIMULATION_SEED = 1
MIN_CANDIDATES = 2_000
MAX_CANDIDATES = 10_000
MAX_SIMULATED_RESPONSES = 400_000
"""A design's report simulates this many responses divided by ``max_items``, within the limits above."""
MASTER_DEFINITION = (
    "A master is a candidate whose true ability is at or above the cut; a nonmaster is below it."
)
MODEL_CAVEAT = "These figures take the item response model as true, and the population as stated."
EXPOSURE_CAPTION = "An item that many candidates see is the likeliest to become known."
TRADEOFF_CAPTION = (
    "Longer tests make fewer errors in all, with ever smaller gains, though one kind can rise as the other"
    " falls. Any shading shows 95% intervals of Monte Carlo error only."
)
SETTING_DESCRIPTIONS = {
    "bayes": "least expected loss",
    "cut": "most information at the cut",
    "eap": "most information at the current estimate",
    "variance": "least posterior variance",
    "sum-score": "plans ahead on the total score",
    "pattern": "plans ahead on each pattern of answers",
    "tree": "plans ahead on a tree of items and answers",
}
STATISTIC_DEFINITIONS = (
    "accuracy is the share of right verdicts; mean loss is the mean cost of wrong verdicts and of items;"
    " exposure is the share of candidates who see an item"
)


def _describe_setting(value: object) -> str:
    """Return the name of a rule, selection criterion or lookahead, with its description if it has one."""
    name = get_setting_name(value)
    return f"{name} ({SETTING_DESCRIPTIONS[name]})" if name in SETTING_DESCRIPTIONS else name


def build_performance_headline(performance: Performance | Evaluation) -> dict[str, str]:
    """Format the accuracy, the error rates and the mean test length for ``Page.headline``.

    Parameters
    ----------
    performance
        The result of `simulate` or `evaluate`.

    Returns
    -------
    dict
        Formatted values by label. Rates that are NaN are omitted.
    """
    rates = {
        "Right verdicts": performance.accuracy,
        "Nonmasters who pass": performance.false_pass_rate,
        "Masters who fail": performance.false_fail_rate,
    }
    headline = {label: f"{rate:.1%}" for label, rate in rates.items() if rate >= 0}
    return headline | {"Mean items": f"{performance.mean_items:.1f}"}


def describe_rate_uncertainty(intervals: Intervals | None) -> str:
    """State how far the true error rates can be from those in a page's headline.

    Parameters
    ----------
    intervals
        The 90% intervals; None if the item parameters count as known.

    Returns
    -------
    str
        One sentence.
    """
    if intervals is None:
        return "These figures are conditional on known item parameters."
    outcomes = {"false_pass_rate": "of nonmasters pass", "false_fail_rate": "of masters fail"}
    ranges = [
        f"{intervals[metric][0]:.1%} to {intervals[metric][1]:.1%} {outcome}"
        for metric, outcome in outcomes.items()
        if metric in intervals
    ]
    return f"The item parameters are estimates. On the true ones, {' and '.join(ranges)} (90% intervals)."


def build_exposure_chart(performance: Performance | Evaluation) -> Chart:
    """Build the chart of item exposure rates.

    Parameters
    ----------
    performance
        The result of `simulate` or `evaluate`.

    Returns
    -------
    Chart
        A chart that calls `figures.exposure`.
    """
    return Chart(partial(figures.exposure, performance=performance), EXPOSURE_CAPTION, height=3)


def list_exposure_warnings(performance: Performance | Evaluation) -> list[str]:
    """List the warning about items whose exposure rate exceeds 0.5.

    Parameters
    ----------
    performance
        The result of `simulate` or `evaluate`.

    Returns
    -------
    list of str
        One warning, or an empty list if no item is overexposed.
    """
    exposure_rates = performance.exposure["exposure"]
    overexposed_count = int((exposure_rates > 0.5).sum())
    if overexposed_count == 0:
        return []
    remedy = "design the test with --max-exposure"
    rule = (
        performance.rule if isinstance(performance, Evaluation) else performance.test.rules.stopping_rule.name
    )
    if rule == "minimax":
        remedy += " and another rule, because the minimax rule gives every candidate the same order"
    return [
        f"Items seen by over half of all candidates: {overexposed_count:,} of {len(exposure_rates):,}. If"
        f" they must stay secret, {remedy}."
    ]


def _build_statistic_definitions(performance: Performance) -> dict[str, str]:
    """Return the tables' column definitions. With several cuts they define the pass rate."""
    if len(performance.by_call) <= 1:
        return {"figure": STATISTIC_DEFINITIONS}
    pass_rate = "the share placed at the highest level"
    return {"figure": f"{STATISTIC_DEFINITIONS}; pass rate is {pass_rate}", "pass_rate": pass_rate}


def _build_simulation_settings(performance: Performance) -> dict[str, object]:
    """Return the ``Page.settings`` entries for the test's procedure and for the simulation."""
    procedure = performance.test.rules
    if procedure.lookahead == "pattern":
        selection = get_setting_name(procedure.select)
    else:
        selection = _describe_setting(procedure.select)
    lookahead = None
    if procedure.stopping_rule.needs_continuation_risk:
        horizon = min(procedure.horizon, procedure.constraints.max_items)
        lookahead = f"{_describe_setting(procedure.lookahead)}, up to {horizon} items"
    stopping_rule = _describe_setting(procedure.rule)
    if procedure.stopping_rule.get_score_weights():
        stopping_rule = f"{procedure.stopping_rule.name} (boundaries on a weighted score)"
    return {
        "Stopping rule": stopping_rule,
        "Selection": selection,
        "Lookahead": lookahead,
        "Simulated candidates": f"{performance.candidates:,}",
        "Seed": performance.seed,
    }


def compose_simulation_page(performance: Performance, content: Page, definitions: Mapping[str, str]) -> Page:
    """Compose the report of `simulate` around the parts that depend on the kind of test.

    Parameters
    ----------
    performance
        The result of `simulate`.
    content
        The title and headline, and the finding, evidence and method that are specific to the kind of test.
    definitions
        The column definitions for the tables of the summary.

    Returns
    -------
    Page
        The complete page.
    """
    test = performance.test
    finding, *tables = performance.summary()
    evidence: list[Block] = [
        *content.evidence,
        Heading("How does the test perform overall?"),
        *build_blocks(tables, definitions),
    ]
    if "expected loss" in performance.reasons:
        evidence.append('A test ends by "expected loss" when more answers are not worth their cost.')
    evidence += [
        Heading("Which items are used?"),
        build_exposure_chart(performance),
        *build_example_session_blocks(test, SIMULATION_SEED),
    ]
    return replace(
        content,
        finding=[str(finding).replace(f" (seed {performance.seed})", ""), *content.finding],
        evidence=evidence,
        attention=[*test.warnings, *list_exposure_warnings(performance)],
        settings=_build_simulation_settings(performance),
    )


@compose_page.register
def _compose_ability_simulation_page(performance: Performance) -> Page:
    """Compose the report of `simulate` for an ability test, with charts against true ability."""
    test = performance.test
    assert isinstance(test, Design)
    overview, *method = describe_procedure(test.bank, test.rules, test.start(0).step)
    evidence: list[Block] = [
        Heading("Who passes, and after how many items?"),
        Chart(
            partial(figures.pass_probability, performance=performance),
            "A perfect test would jump between 0% and 100% at the cut. Wrong verdicts gather near it.",
        ),
        Chart(
            partial(figures.length, performance=performance), "The number of items that candidates are given."
        ),
    ]
    mean, sd = performance.outcomes["theta"].agg(["mean", "std"])
    method.append(f"The true abilities of the simulated candidates have mean {mean:z.2f} and SD {sd:.2f}.")
    definition = MASTER_DEFINITION
    if len(test.rules.loss.cuts) > 1:
        definition += " The two error rates are those of the worst cut."
    content = Page(
        title="Simulation of a test",
        finding=[describe_rate_uncertainty(performance.intervals), overview, *test.cut_basis, definition],
        evidence=evidence,
        method=[*method, MODEL_CAVEAT],
        headline=build_performance_headline(performance),
    )
    return compose_simulation_page(performance, content, _build_statistic_definitions(performance))


def _add_confirmation_results(page: Page, test: Design) -> Page:
    """Take the finding and headline from the simulation that confirmed the error targets of ``test``.

    That simulation is more precise than the report's, and is the one that the targets were evaluated on.
    """
    assert test.evidence is not None
    confirmed = test.evidence.confirmed
    if indifference_region := test.rules.loss.indifference:
        lower_group, upper_group = (f"Those at {bound:g}" for bound in indifference_region)
    else:
        lower_group, upper_group = "Nonmasters", "Masters"
    target_status, _, rate_summary = str(test.summary()[1]).partition(". ")
    target_status = target_status.replace("It ", "The test ", 1).replace("Its ", "The test's ", 1)
    return replace(
        page,
        finding=[f"{target_status}.", rate_summary, *page.finding[1:]],
        evidence=[
            f"The accuracy and the figures by ability come from a separate simulation. {page.finding[0]}",
            *page.evidence,
        ],
        headline={
            f"{lower_group} who pass": f"{confirmed.false_pass_rate:.1%}",
            f"{upper_group} who fail": f"{confirmed.false_fail_rate:.1%}",
            "Mean items": f"{confirmed.mean_items:.1f}",
        },
        settings={
            **page.settings,
            "Seed of the confirmation": None if test.evidence.is_exact else test.evidence.seed,
        },
    )


def _omit_rate_at_cut(block: Block) -> Block:
    """Remove a simulation's pass rate at the cut from a table, because the design states its own."""
    if not isinstance(block, Table) or "figure" not in block.frame:
        return block
    return replace(block, frame=block.frame[block.frame["figure"] != RELIABILITY_LABELS["pass_rate_at_cut"]])


@compose_page.register
def _compose_ability_design_page(test: Design) -> Page:
    """Compose the report of `design` for an ability test: a simulation and a trade-off curve."""
    unclipped_count = round(MAX_SIMULATED_RESPONSES / test.rules.constraints.max_items, -3)
    candidate_count = int(np.clip(unclipped_count, MIN_CANDIDATES, MAX_CANDIDATES))
    performance = simulate(test, candidate_count, seed=SIMULATION_SEED)
    point = get_promised_point(test, performance.mean_items)
    # The design's own length and error rates are the headline, so the simulation must not state others.
    remainder = replace(
        performance,
        false_pass_rate=np.nan,
        false_fail_rate=np.nan,
        mean_items=point.mean_items,
        by_call=performance.by_call.head(0),
    )
    page = _compose_ability_simulation_page(remainder)
    promised = replace(
        remainder, false_pass_rate=point.false_pass_rate, false_fail_rate=point.false_fail_rate
    )
    page = replace(
        page,
        headline=build_performance_headline(promised),
        evidence=list(map(_omit_rate_at_cut, page.evidence)),
    )
    # The design's own statement of uncertainty replaces the simulation's, so that each figure stands once.
    uncertainty, at_cut, *cohorts = test.forecast.describe_forecast()
    page = replace(page, finding=[page.finding[0], str(uncertainty), str(at_cut), *page.finding[2:]])
    if test.evidence:
        page = _add_confirmation_results(page, test)
    curve_source = test if test.evidence else curve(test, candidate_count // 5, seed=SIMULATION_SEED)
    plot_tradeoff = partial(figures.length_and_error, source=curve_source, chosen=point)
    evidence = [
        *page.evidence,
        Heading("What if other people sit it?"),
        *build_blocks(cohorts),
        Heading("What would a longer or shorter test do?"),
        Chart(plot_tradeoff, TRADEOFF_CAPTION),
    ]
    if not isinstance(test.rules.prior, Beta):
        plot_information = partial(figures.information, bank=test.tables.bank, cuts=test.rules.loss.cuts)
        evidence.append(Chart(plot_information, INFORMATION_CAPTION))
    if test.optimality:
        definitions = {"probability": "the weight of this ability in the least favourable prior"}
        paragraphs = test.describe_optimality()
        evidence += [Heading("Could another rule do better?"), *build_blocks(paragraphs, definitions)]
        if test.optimality.worst_ability is not None:
            maximum = {test.optimality.objective.capitalize(): f"{test.optimality.value:.3g}"}
            page = replace(page, headline={**page.headline, **maximum})
    return replace(page, title="Design of a test", evidence=evidence)
