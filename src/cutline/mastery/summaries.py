"""The paragraphs and tables that summarize a design for its user."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from cutline.errors import format_names
from cutline.irt.bank import Bank
from cutline.mastery.constraints import Constraints, format_share_range
from cutline.mastery.engine.constraint_matrix import describe_length_limit
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.loss import Loss
from cutline.mastery.priors import Beta
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.session import Step
from cutline.mastery.validation_results import TradeoffPoint, ValidationResults

_SELECTION_DESCRIPTIONS = frozendict(
    {
        "cut": "the most informative at the cut first",
        "eap": "the most informative at the current estimate first",
        "variance": "in the order that leaves the least posterior variance",
        "in-order": "in the bank's order",
        "random": "in random order",
        "custom": "in the order of your selector",
    }
)


def get_setting_name(setting: object) -> str:
    """Return the name under which output shows a setting of a procedure.

    Parameters
    ----------
    setting
        A string, a user's function, or an object with a ``name``.

    Returns
    -------
    str
        The string, ``"custom"`` for a function, or the object's name.
    """
    if isinstance(setting, str):
        return setting
    return "custom" if callable(setting) else getattr(setting, "name", "")


def describe_procedure(bank: Bank, procedure: MasteryProcedure, first_step: Step) -> Iterator[str]:
    """Describe the settings of a mastery test.

    Parameters
    ----------
    bank
        The test's items.
    procedure
        The test's settings.
    first_step
        The step of a session without responses.

    Yields
    ------
    str
        An overview, then paragraphs on the costs, the selection, the constraints and the prior.
    """
    yield _describe_overview(bank, procedure)
    yield _describe_loss(procedure.loss)
    yield _describe_selection(bank, procedure, first_step)
    yield from describe_constraints(procedure.constraints)
    yield (
        f"The prior has mean {procedure.prior.mean:.3g} and SD {procedure.prior.sd:.3g}, so"
        f" {first_step.p_master:.1%} of candidates are expected to reach {procedure.levels[-1]}."
    )


def describe_constraints(constraints: Constraints, stratum: str = "ability") -> Iterator[str]:
    """Describe the content, enemy and exposure constraints.

    Parameters
    ----------
    constraints
        The constraints of a mastery or diagnostic test.
    stratum
        The noun for the groups within which ``exposure_by_ability`` applies the cap.

    Yields
    ------
    str
        A sentence for each kind of constraint that is in use.
    """
    if constraints.content:
        ranges = (
            f"{area} {minimum} to {maximum}"
            if maximum < constraints.max_items
            else f"{area} at least {minimum}"
            for area, (minimum, maximum) in constraints.content.items()
        )
        yield f"Items by content area: {'; '.join(ranges)}."
    if shares := constraints.content_shares:
        text = "; ".join(f"{area} {format_share_range(*limits)}" for area, limits in shares.items())
        yield f"Shares of each test's length, with minimums rounded down and maximums up: {text}."
    if constraints.enemies:
        yield f"Groups of enemy items kept apart: {len(constraints.enemies):,}."
    if constraints.max_exposure < 1:
        population = f"of any {stratum}" if constraints.exposure_by_ability else "drawn from the prior"
        yield f"No item is seen by more than {100 * constraints.max_exposure:g}% of candidates {population}."


def build_curve_table(points: Sequence[TradeoffPoint]) -> pd.DataFrame:
    """Convert a trade-off curve to a table.

    Parameters
    ----------
    points
        The designs on the curve.

    Returns
    -------
    pandas.DataFrame
        A row per point and a column per field of `TradeoffPoint`.
    """
    return pd.DataFrame([asdict(point) for point in points])


def format_curve_table(points: Sequence[TradeoffPoint], procedure: MasteryProcedure) -> pd.DataFrame:
    """Format a trade-off curve for display.

    Parameters
    ----------
    points
        The designs on the curve.
    procedure
        The settings of the test whose curve this is.

    Returns
    -------
    pandas.DataFrame
        The mean length and the error rates, preceded by the item cost if the stopping rule uses it.
    """
    table = build_curve_table(points)[["item_cost", "mean_items", "false_pass_rate", "false_fail_rate"]]
    if not (procedure.stopping_rule.needs_continuation_risk or procedure.stopping_rule.get_score_weights()):
        return table.drop(columns="item_cost")
    return table.assign(item_cost=table["item_cost"].map("{:.3g}".format))


def describe_evidence(evidence: ValidationResults, procedure: MasteryProcedure) -> list[str | pd.DataFrame]:
    """Describe the confirmation of a design from error targets.

    Parameters
    ----------
    evidence
        The simulation results.
    procedure
        The tuned settings.

    Returns
    -------
    list
        A paragraph on the confirmed error rates, then the caption and the table of the trade-off curve.
    """
    point, loss = evidence.confirmed, procedure.loss
    lower_group, upper_group = "nonmasters", "masters"
    if loss.indifference:
        lower_group, upper_group = (f"those at {edge:g}" for edge in loss.indifference)
    qualifier = ", at the worst cut" if len(loss.cuts) > 1 else ""
    groups = (
        (f"of {lower_group} pass", point.false_pass_rate, point.se_false_pass_rate, evidence.max_false_pass),
        (f"of {upper_group} fail", point.false_fail_rate, point.se_false_fail_rate, evidence.max_false_fail),
    )
    rates = " and ".join(
        f"{rate:.2%} {outcome} ({'' if evidence.is_exact else f'Monte Carlo SE {error:.2%}, '}target"
        f" {target:.2%})"
        for outcome, rate, error, target in groups
    )
    subject, assurance = "It meets its targets", ""
    if evidence.probability_met is not None:
        assurance = (
            f" The probability that the true rates meet every target is {evidence.probability_met:.0%}."
        )
        if evidence.assurance is None:
            subject = "Its expected error rates meet its targets"
            assurance += " To require more, give assurance (--assurance 0.9)."
    source, precision = f"Among {evidence.candidates:,} fresh simulated candidates", ", roughly,"
    if evidence.is_exact:
        source, precision = "By exact calculation", ","
    return [
        f"{subject} with {point.mean_items:.1f} items on average. {source}, {rates}{qualifier}.{assurance}",
        f"Length against error{precision} at the same balance of the two errors:",
        format_curve_table(evidence.curve, procedure),
    ]


def _describe_overview(bank: Bank, procedure: MasteryProcedure) -> str:
    """Describe the levels, the length, the cuts and the stopping rule."""
    cuts = procedure.loss.cuts
    if len(cuts) > 1:
        subject, cut_noun = f"A test for the levels {', '.join(procedure.levels)},", "cuts"
    else:
        subject, cut_noun = "A pass/fail test", "cut"
    scale = "a true share right of" if isinstance(procedure.prior, Beta) else "ability"
    return (
        f"{subject} of {_format_length(bank, procedure)} items, with the {cut_noun} at {scale}"
        f" {_format_numbers(cuts)}. {procedure.stopping_rule.describe()}"
    )


def _format_length(bank: Bank, procedure: MasteryProcedure) -> str:
    """Format the range of test lengths."""
    constraints = procedure.constraints
    if constraints.min_items == constraints.max_items:
        return str(constraints.max_items)
    if not procedure.stopping_rule.is_fixed_length:
        return f"{constraints.min_items} to {constraints.max_items}"
    may_end_early = (
        any(bank.testlets) or constraints.limited_areas or constraints.enemies or constraints.eligibility
    )
    return f"up to {constraints.max_items}" if may_end_early else str(constraints.max_items)


def _describe_loss(loss: Loss) -> str:
    """Describe the item cost and the error costs."""
    unit = " for each unit of distance" if loss.shape == "linear" else ""
    exception = (
        f", but almost nothing between {_format_numbers(loss.indifference)}" if loss.indifference else ""
    )
    return (
        f"An item costs {loss.item_cost:g}. A false pass costs {_format_numbers(loss.false_pass)} and a false"
        f" fail {_format_numbers(loss.false_fail)}{unit}{exception}."
    )


def _describe_selection(bank: Bank, procedure: MasteryProcedure, first_step: Step) -> str:
    """Describe the bank, the order of administration and, unless it is random, the first stage."""
    order = _SELECTION_DESCRIPTIONS[get_setting_name(procedure.select)]
    is_order_prescribed = procedure.select in ("in-order", "random") or procedure.has_callbacks
    if procedure.constraints.randomesque > 1:
        order += f", each drawn from the best {procedure.constraints.randomesque}"
    elif procedure.lookahead == "pattern" and not is_order_prescribed:
        order = "in the order of least expected loss"
    first_stage = "" if procedure.is_randomized else f" It opens with {first_step.next}."
    return f"{bank}, given {order}.{first_stage}"


def _format_numbers(values: Sequence[float]) -> str:
    """Join numbers with "and", to four significant digits."""
    return " and ".join(f"{value:.4g}" for value in values)


def describe_unused_items(bank: Bank, tables: DecisionTables) -> Iterator[str]:
    """Describe the items that a mastery test never administers, and a length that it cannot reach.

    Parameters
    ----------
    bank, tables
        The test's bank and decision tables.

    Yields
    ------
    str
        A warning for each cause.
    """
    if nonpositive_items := [bank.items[index] for index in np.flatnonzero(bank.a <= 0)]:
        yield f"Never given, because the slope is not positive: {format_names(nonpositive_items)}."
    if withheld_items := [item for item in bank.withheld if item not in nonpositive_items]:
        yield f"Never given, because the bank withholds them: {format_names(withheld_items)}."
    # Column 0 is the test length, and the other columns are content areas and dimensions.
    matrix = tables.constraint_matrix
    exceeds_limit = matrix.content > matrix.upper_limits
    for is_blocked, cause in (
        (exceeds_limit[:, 0], "the testlet is longer than max_items"),
        (exceeds_limit[:, 1:].any(axis=1), "it would exceed a content maximum"),
    ):
        if stage_names := [bank.stages[index].name for index in np.flatnonzero(is_blocked)]:
            yield f"Never given, because {cause}: {format_names(stage_names)}."
    yield from describe_length_limit(tables.rules.constraints, bank, tables.offered_items)
