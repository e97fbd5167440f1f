"""Figures of a mastery test's operating characteristics, and of one candidate's session."""

from itertools import cycle, islice

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cutline.errors import InputError
from cutline.evaluation.compare import Comparison, DiagnosticComparison
from cutline.evaluation.curve import Curve
from cutline.evaluation.diagnostic_performance import DiagnosticPerformance
from cutline.evaluation.exact import Evaluation
from cutline.evaluation.performance import Performance
from cutline.evaluation.replay import Replay
from cutline.mastery.ability_design import Design
from cutline.mastery.decide import Decisions
from cutline.mastery.diagnostic.field_names import translate_field_name
from cutline.mastery.priors import Beta
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.session import Session
from cutline.mastery.summaries import build_curve_table
from cutline.mastery.validation_results import TradeoffPoint
from cutline.reports.figures.style import (
    BLUE,
    FOREGROUND,
    GRAY,
    MAX_AXIS_LABELS,
    RED,
    REFERENCE_LINE_STYLE,
    SKY_BLUE,
    Z_95,
    add_legend,
    cycle_series_styles,
    format_distinct_labels,
    format_label,
    label_axes,
    label_rows,
    mark_cuts,
)

ERROR_RATE_LABELS = {"false_pass_rate": "Nonmasters who pass", "false_fail_rate": "Masters who fail"}
ATTRIBUTE_RATE_LABELS = {"false_pass_rate": "False positives", "false_fail_rate": "False negatives"}
MIN_CANDIDATES_PER_BIN = 20
_SAME_LENGTH_TOLERANCE = 0.1


def _get_ability_procedure(performance: Performance) -> MasteryProcedure:
    """Return the simulated test's procedure, or raise InputError if the test is diagnostic."""
    if not isinstance(performance.test, Design):
        raise InputError(
            "performance is from a diagnostic or multidimensional test, which has no ability scale."
            " Use figures.error_rates."
        )
    return performance.test.rules


def _bin_outcomes(performance: Performance) -> pd.DataFrame:
    """Return the outcomes with ``bin_mean``, the mean ability of each one's bin, omitting sparse bins."""
    procedure = _get_ability_procedure(performance)
    outcomes = performance.outcomes
    bins_per_sd = 5 if len(outcomes) >= 2_000 else 2
    bin_width = procedure.prior.sd / bins_per_sd
    bin_indices = np.floor((outcomes["theta"] - procedure.loss.cuts[-1]) / bin_width)
    bins = outcomes["theta"].groupby(bin_indices)
    bin_sizes = bins.transform("size")
    is_retained = bin_sizes >= min(MIN_CANDIDATES_PER_BIN, bin_sizes.max())
    return outcomes.assign(bin_mean=bins.transform("mean"))[is_retained]


def _get_ability_label(procedure: MasteryProcedure) -> str:
    """Return the label of the true-ability axis, which is a proportion under a beta prior."""
    return "True share right" if isinstance(procedure.prior, Beta) else "True ability"


def pass_probability(ax: Axes, performance: Performance) -> None:
    """Plot the probability of passing against true ability; with several cuts, that of each level.

    Parameters
    ----------
    ax
        The axes to draw on.
    performance
        The result of `simulate`. Ability bins with fewer than 20 candidates are omitted.

    Raises
    ------
    InputError
        If the simulated test is diagnostic.
    """
    procedure = _get_ability_procedure(performance)
    outcomes = _bin_outcomes(performance)
    is_pass_fail = len(procedure.levels) == 2
    plotted_levels = procedure.levels[1:] if is_pass_fail else procedure.levels
    for level, style in zip(plotted_levels, cycle_series_styles(), strict=False):
        proportions = (outcomes["verdict"] == level).groupby(outcomes["bin_mean"]).mean()
        label = "Pass" if is_pass_fail else f"Placed at {format_label(level, 18)}"
        ax.plot(proportions, **style, label=label)
    mark_cuts(ax, procedure.loss.cuts)
    ax.set_ylim(-0.03, 1.03)
    label_axes(ax, _get_ability_label(procedure), "Candidates", percent_axes="y")
    add_legend(ax)


def length(ax: Axes, performance: Performance) -> None:
    """Plot the mean and the 10th to 90th percentiles of test length against true ability.

    Parameters
    ----------
    ax
        The axes to draw on.
    performance
        The result of `simulate`. Ability bins with fewer than 20 candidates are omitted.

    Raises
    ------
    InputError
        If the simulated test is diagnostic.
    """
    procedure = _get_ability_procedure(performance)
    item_counts = _bin_outcomes(performance).groupby("bin_mean")["items"]
    lower, upper = item_counts.quantile(0.1), item_counts.quantile(0.9)
    ax.plot(item_counts.mean(), "o-", color=BLUE, markersize=3.5, label="Mean")
    ax.fill_between(lower.index, lower, upper, color=SKY_BLUE, alpha=0.3, linewidth=0, label="Middle 80%")
    mark_cuts(ax, procedure.loss.cuts)
    ax.set_ylim(bottom=0)
    label_axes(ax, _get_ability_label(procedure), "Items given")
    add_legend(ax)


def length_and_error(ax: Axes, source: Curve | Design, chosen: TradeoffPoint | float | None = None) -> None:
    """Plot both error rates against mean test length, with 95% Monte Carlo intervals.

    Parameters
    ----------
    ax
        The axes to draw on.
    source
        The result of `curve`, or a test designed from error targets.
    chosen
        A mean length to mark with a vertical line, or a test's own figures, through which the curves then
        pass. If ``source`` is a test, its confirmed figures are used instead.

    Raises
    ------
    InputError
        If ``source`` is a test designed from costs, which stores no curve.
    """
    if isinstance(source, Curve):
        points = source.points
    elif isinstance(source, Design) and source.evidence:
        points = source.evidence.curve
        chosen = source.evidence.confirmed
    else:
        raise InputError(
            "source has no curve, because it was not designed from error targets. Pass cutline.curve(test)."
        )
    marked_length = chosen.mean_items if isinstance(chosen, TradeoffPoint) else chosen
    if isinstance(chosen, TradeoffPoint):
        # A neighbor of almost the same length is a less precise estimate of the same point.
        tolerance = _SAME_LENGTH_TOLERANCE * chosen.mean_items
        points = (
            chosen,
            *(point for point in points if abs(point.mean_items - chosen.mean_items) > tolerance),
        )
    table = build_curve_table(points).sort_values("mean_items")
    for (column, label), style in zip(ERROR_RATE_LABELS.items(), cycle_series_styles(), strict=False):
        ax.plot(table["mean_items"], table[column], **style, label=label)
        # A test's own point may have no standard error, and then takes those of its neighbors.
        standard_errors = table[f"se_{column}"].replace(0, np.nan).interpolate(limit_direction="both")
        half_widths = Z_95 * standard_errors.fillna(0)
        lower, upper = table[column] - half_widths, table[column] + half_widths
        ax.fill_between(table["mean_items"], lower, upper, color=style["color"], alpha=0.15, linewidth=0)
    if marked_length:
        ax.axvline(marked_length, **REFERENCE_LINE_STYLE, label="This test")
    ax.set_ylim(bottom=0)
    label_axes(ax, "Mean number of items", "Error rate", percent_axes="y")
    add_legend(ax)


def error_rates(ax: Axes, performance: Performance) -> None:
    """Plot both error rates for each attribute or cut score, with 95% Monte Carlo intervals.

    Parameters
    ----------
    ax
        The axes to draw on.
    performance
        The result of `simulate`. A diagnostic test's 90% intervals are plotted instead, if it has them.
    """
    table = performance.by_call
    y_positions = np.array(label_rows(ax, table["call"]))
    labels = ATTRIBUTE_RATE_LABELS if "profile" in performance.outcomes else ERROR_RATE_LABELS
    series = zip((-0.12, 0.12), labels.items(), cycle_series_styles(), strict=False)
    for y_offset, (column, label), style in series:
        margins = (Z_95 * table[f"se_{column}"]).to_numpy()
        if isinstance(performance, DiagnosticPerformance) and performance.intervals:
            name = translate_field_name(column)
            limits = performance.by_attribute[[f"{name}_lower", f"{name}_upper"]].to_numpy().T
            margins = np.abs(limits - table[column].to_numpy())
        ax.errorbar(table[column], y_positions + y_offset, xerr=margins, ls="", **style, label=label)
    ax.set_xlim(left=0)
    label_axes(ax, "Error rate", percent_axes="x")
    add_legend(ax)


def exposure(ax: Axes, performance: Performance | Evaluation) -> None:
    """Plot item exposure rates in descending order. Items are labeled if there are at most 40.

    Parameters
    ----------
    ax
        The axes to draw on.
    performance
        The result of `simulate` or `evaluate`. For a simulation, a line marks ``max_exposure`` if it is
        below 1.
    """
    table = performance.exposure.sort_values("exposure", ascending=False, kind="stable")
    exposure_rates = table["exposure"].to_numpy()
    if len(table) <= MAX_AXIS_LABELS:
        ax.bar(range(len(table)), exposure_rates, color=BLUE)
        ax.set_xticks(range(len(table)), format_distinct_labels(table["item"], 14), rotation=90)
        ax.tick_params(axis="x", length=0, labelsize="small")
    else:
        ax.stairs(exposure_rates, np.arange(len(table) + 1), fill=True, color=BLUE)
    if isinstance(performance, Performance):
        max_exposure = performance.test.rules.constraints.max_exposure
        if max_exposure < 1:
            ax.axhline(max_exposure, **REFERENCE_LINE_STYLE, label="Cap on exposure")
            add_legend(ax)
    ax.margins(x=0.01)
    label_axes(ax, "Items, the most used first", "Candidates who see it", percent_axes="y")


def _format_probability_label(level: str) -> str:
    """Return the label of an axis that shows the posterior probability of ``level``."""
    return f"Probability of {'mastery' if level == 'master' else format_label(level, 14)}"


def replay_session_states(session: Session) -> list[Session]:
    """Reconstruct the state of a session at each decision point.

    Parameters
    ----------
    session
        A finished or unfinished session.

    Returns
    -------
    list of Session
        The state before the first response, then the state after each completed stage.
    """
    state = Session.after(session.tables, session.seed, session.person, session.excluded, ())
    states = [state]
    while state.next:
        start = len(state.history)
        end = start + len(state.next.items)
        if end > len(session.history):
            break
        state = state.answer(dict(session.history[start:end]))
        states.append(state)
    return states


def path(ax: Axes, session: Session) -> None:
    """Plot one candidate's posterior probability of mastery after each stage, with the item scores.

    Parameters
    ----------
    ax
        The axes to draw on.
    session
        A finished or unfinished session. For a diagnostic test, each attribute has a line.
    """
    states = replay_session_states(session)
    item_counts = [len(state.history) for state in states]
    if session.step.skills:
        labels = format_distinct_labels(skill.attribute for skill in session.step.skills)
        for (index, label), style in zip(enumerate(labels), cycle_series_styles(), strict=False):
            probabilities = [state.step.skills[index].probability for state in states]
            # The leading space keeps a name that starts with an underscore in the legend.
            ax.plot(item_counts, probabilities, **style, label=f" {label}")
        level = "master"
        legend_column_count = 3 if max(map(len, labels)) <= 16 else 2
    else:
        probabilities = [state.step.p_master for state in states]
        ax.plot(item_counts, probabilities, "o-", color=BLUE, markersize=3.5, label="After each decision")
        if session.decision:
            label = f"Verdict: {format_label(session.decision, 18)}"
            ax.plot(item_counts[-1], probabilities[-1], "*", color=FOREGROUND, markersize=12, label=label)
        level = session.tables.rules.levels[-1]
        legend_column_count = 4
    _draw_item_scores(ax, session)
    ax.set(ylim=(-0.15, 1.06), yticks=np.linspace(0, 1, 5))
    ax.locator_params(axis="x", integer=True)
    label_axes(ax, "Items answered", _format_probability_label(level), percent_axes="y")
    add_legend(ax, legend_column_count)


def _draw_item_scores(ax: Axes, session: Session) -> None:
    """Mark each response as full, partial or no credit, in a row below probability 0."""
    bank = session.tables.bank
    scores = np.array([score for _, score in session.history], int)
    max_scores = bank.codes.max_scores[[bank.position[item] for item, _ in session.history]]
    series = [(scores == max_scores, "+", BLUE, "Right"), (scores == 0, "x", RED, "Wrong")]
    if (is_partial := (scores > 0) & (scores < max_scores)).any():
        series.insert(1, (is_partial, "d", GRAY, "Partial credit"))
    marker_size = float(np.clip(300 / max(len(scores), 1), 1.5, 6))
    for mask, marker, color, label in series:
        item_numbers = np.flatnonzero(mask) + 1
        y_positions = np.full(len(item_numbers), -0.08)
        ax.plot(item_numbers, y_positions, marker, color=color, markersize=marker_size, label=label)


def decisions(ax: Axes, result: Decisions) -> None:
    """Plot a histogram of posterior mastery probabilities, stacked by action.

    Parameters
    ----------
    ax
        The axes to draw on.
    result
        The result of `decide`. For a diagnostic test, the counts of the 12 most frequent actions
        (profiles, or ``continue``) are plotted instead.
    """
    persons = result.persons
    if "profile" in persons:
        action_counts = persons["action"].value_counts().head(12)
        ax.barh(label_rows(ax, action_counts.index), action_counts, color=BLUE)
        ax.locator_params(axis="x", integer=True)
        label_axes(ax, "People", "Profile, or continue")
        return
    *levels, continue_action = result.actions
    actions = [*reversed(levels), continue_action]
    level_colors = [style["color"] for style in islice(cycle_series_styles(), len(levels))]
    hatches = cycle(("", "////", "xxx"))
    bin_edges = np.linspace(0, 1, 21)
    baseline = np.zeros(20)
    for action, color, hatch in zip(actions, [*level_colors, GRAY], hatches, strict=False):
        probabilities = persons.loc[persons["action"] == action, "p_master"].clip(0, 1)
        counts, _ = np.histogram(probabilities, bin_edges)
        label = f" {format_label(action, 18)}"
        ax.bar(
            bin_edges[:-1],
            counts,
            0.05,
            baseline,
            align="edge",
            color=color,
            hatch=hatch,
            ec="white",
            label=label,
        )
        baseline = baseline + counts
    ax.locator_params(axis="y", integer=True)
    label_axes(ax, _format_probability_label(levels[-1]), "People", percent_axes="x")
    add_legend(ax, 4)


def comparison(ax: Axes, result: Comparison, figure: str = "accuracy") -> None:
    """Plot one statistic of each compared test, with its 95% Monte Carlo interval.

    Parameters
    ----------
    ax
        The axes to draw on.
    result
        The result of `compare`. Its first 40 tests are displayed.
    figure
        A column of ``result.tests`` that has a standard error, such as ``accuracy`` or ``mean_items``.
    """
    table = result.tests.head(MAX_AXIS_LABELS)
    y_positions = label_rows(ax, table["test"])
    ax.errorbar(table[figure], y_positions, xerr=Z_95 * table[f"se_{figure}"], fmt="o", color=BLUE)
    ax.locator_params(axis="x", nbins=6)
    name = translate_field_name(figure) if isinstance(result, DiagnosticComparison) else figure
    x_label = ERROR_RATE_LABELS.get(name, name.replace("_", " ").capitalize())
    label_axes(ax, x_label, percent_axes="" if figure.startswith("mean") else "x")


def replayed_lengths(ax: Axes, result: Replay) -> None:
    """Plot the distribution of test length among the replayed examinees who were classified.

    Parameters
    ----------
    ax
        The axes to draw on.
    result
        The result of `replay`.
    """
    is_classified = result.persons["verdict"].notna()
    length_counts = result.persons.loc[is_classified, "items"].astype(int).value_counts()
    ax.bar(length_counts.index, length_counts, color=BLUE)
    ax.axvline(result.mean_full_items, **REFERENCE_LINE_STYLE, label="Mean full length")
    ax.set_xlim(left=0)
    ax.locator_params(integer=True)
    label_axes(ax, "Items that the test would have given", "People")
    add_legend(ax)
