"""The effect of the flagged items on each group's pass rate.

Simulated members of a group take the test twice with the same random numbers: once with the group's own
parameters for the flagged items, and once with the reference group's. Only the responses differ. The
decision rule is the same for everyone, and knows no groups.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from cutline.data.read_options import Reading
from cutline.errors import InputError
from cutline.evaluation.populations import AbilityPopulation
from cutline.fairness.effects import GroupEstimates
from cutline.irt.bank import Bank
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.irt.models.layout import INTERCEPT, SLOPE
from cutline.irt.offsets import apply_offsets
from cutline.irt.simulation import SimulatedPopulation
from cutline.mastery.ability_design import Design
from cutline.mastery.design.cut_scores import Cut, resolve_cuts
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.priors import Normal
from cutline.numerics.arrays import Bools, Floats

CANDIDATE_COUNT = 20_000
"""The number of simulated members of each group."""
DRAW_COUNT = 30
"""The number of parameter draws behind a standard error."""
_CANDIDATES_PER_DRAW = 1_500
_MAX_CUT_SDS = 8
_SCORE_TOLERANCE = 1e-6
_SEED = 0
_MIN_LINKING_ITEMS = 2


class _ScaleLink(NamedTuple):
    """A bank's ability is ``origin + unit * theta``, where theta is on the reference group's scale."""

    origin: float
    unit: float


_IDENTITY_LINK = _ScaleLink(0, 1)


class PassRule(NamedTuple):
    """A way to decide, which can be simulated.

    Attributes
    ----------
    cuts
        The cuts, as the user knows them.
    cut_basis
        A sentence on the derivation of each cut that was not stated as an ability.
    simulate_rates
        Maps a group, a bank from which to take the flagged items, and a number of candidates to the pass rate
        at each cut.
    """

    cuts: Sequence[float]
    cut_basis: tuple[str, ...]
    simulate_rates: Callable[[GroupEstimates, Bank, int], Floats]


def build_test_rule(groups: Sequence[GroupEstimates], is_flagged: Bools, test: Design) -> PassRule:
    """Decide by administering a mastery test.

    Parameters
    ----------
    groups
        The estimates, beginning with the reference group's.
    is_flagged
        The flagged items.
    test
        The test. Its other items keep the parameters on which it decides.

    Returns
    -------
    PassRule
        The rule.

    Raises
    ------
    InputError
        If the responses and the test share too few items.
    """
    bank, cuts = test.tables.bank, test.rules.loss.cuts
    link = _link_scales(groups, is_flagged, bank)

    def simulate_rates(group: GroupEstimates, source: Bank, candidate_count: int) -> Floats:
        mean, sd = link.origin + link.unit * group.bank.ability_mean, link.unit * group.bank.ability_sd
        population = AbilityPopulation(_replace_items(bank, source, is_flagged, link), Normal(mean, sd), None)
        record = administer_test(test.tables, population.draw_candidates(test, candidate_count, _SEED))
        return np.asarray(np.mean(record.action[:, None] > np.arange(len(cuts)), axis=0))

    return PassRule(cuts, test.cut_basis, simulate_rates)


def build_cut_rule(
    groups: Sequence[GroupEstimates],
    is_flagged: Bools,
    is_scored: Bools,
    cut: Cut,
    bank: Bank | None,
    reading: Reading,
) -> PassRule:
    """Pass whoever reaches the total score that is expected at a cut on the items that they received.

    Parameters
    ----------
    groups
        The estimates, beginning with the reference group's.
    is_flagged
        The flagged items.
    is_scored
        The items that count toward the total score.
    cut
        The cut, as in `design`.
    bank
        The bank that defines the scale of ``cut``. By default the reference group does.
    reading
        The options for reading Angoff ratings.

    Returns
    -------
    PassRule
        The rule. Its candidates' abilities are drawn from the posteriors of the group's examinees.

    Raises
    ------
    InputError
        If ``cut`` is invalid, or the responses and ``bank`` share too few items.
    """
    fair_bank = groups[0].bank
    scale_bank = fair_bank if bank is None else apply_offsets(bank)
    link = _IDENTITY_LINK if bank is None else _link_scales(groups, is_flagged, scale_bank)
    prior = Normal(scale_bank.ability_mean, scale_bank.ability_sd)
    cuts, cut_basis, _ = resolve_cuts(cut, scale_bank, prior, reading)
    abilities = (np.array(cuts) - link.origin) / link.unit
    if not (np.abs(abilities) <= _MAX_CUT_SDS).all():
        raise InputError(
            f"cut is {cut!r}, which is not within {_MAX_CUT_SDS} SDs of the reference group's mean ability."
            " Specify an ability, or a percent of the points with --cut-percent."
        )
    cut_scores = compute_marginal_curves(fair_bank, abilities) * is_scored[:, None]

    def simulate_rates(group: GroupEstimates, source: Bank, candidate_count: int) -> Floats:
        examinee_indices = np.arange(candidate_count) * len(group.posteriors) // candidate_count
        generator = np.random.default_rng(_SEED)
        distribution_functions = group.posteriors[examinee_indices, :-1].cumsum(axis=1)
        node_indices = (distribution_functions < generator.random((candidate_count, 1))).sum(axis=1)
        keys = generator.integers(2**64, size=candidate_count, dtype=np.uint64)
        true_bank = _replace_items(fair_bank, source, is_flagged, _IDENTITY_LINK)
        population = SimulatedPopulation(true_bank, group.abilities[node_indices], keys)
        forms = group.responses.select_examinees(examinee_indices)
        candidate_indices, item_indices = forms.person_of_answer(), forms.codes.item_of_code[forms.answers]
        scores = population.simulate_scores(candidate_indices, item_indices) * is_scored[item_indices]
        totals = np.bincount(candidate_indices, scores)
        required_totals = np.add.reduceat(cut_scores[item_indices], forms.starts[:-1]) - _SCORE_TOLERANCE
        return np.asarray(np.mean(totals[:, None] >= required_totals, axis=0))

    return PassRule(cuts, cut_basis, simulate_rates)


def tabulate_pass_rates(
    groups: Sequence[GroupEstimates], bank_draws: Sequence[Sequence[Bank]], rule: PassRule
) -> pd.DataFrame:
    """Simulate each group's pass rate with and without the DIF of the flagged items.

    Parameters
    ----------
    groups
        The estimates, beginning with the reference group's.
    bank_draws
        The result of `draw_group_banks`, which gives the standard error of each change.
    rule
        The decision rule.

    Returns
    -------
    pandas.DataFrame
        One row per group and cut.

    Raises
    ------
    InputError
        If a flagged item has another polytomous model in the test.
    """
    tables = []
    for group, draws in zip(groups, bank_draws, strict=True):
        rates = fair_rates = rule.simulate_rates(group, groups[0].bank, CANDIDATE_COUNT)
        standard_errors = np.zeros_like(rates)
        if draws:
            rates = rule.simulate_rates(group, group.bank, CANDIDATE_COUNT)
            drawn_rates = [rule.simulate_rates(group, bank, _CANDIDATES_PER_DRAW) for bank in draws]
            standard_errors = np.std(drawn_rates, axis=0, ddof=1)
        columns = {
            "group": group.name,
            "cut": rule.cuts,
            "pass_rate": rates,
            "pass_rate_without_dif": fair_rates,
        }
        tables.append(pd.DataFrame(columns).assign(change=rates - fair_rates, se_change=standard_errors))
    return pd.concat(tables, ignore_index=True)


def _link_scales(groups: Sequence[GroupEstimates], is_flagged: Bools, bank: Bank) -> _ScaleLink:
    """Match the curves of the unflagged items to the bank's, where the examinees responded to them."""
    fitted = groups[0].bank
    rows = [row for row, item in enumerate(fitted.items) if item in bank.position and not is_flagged[row]]
    if len(rows) < _MIN_LINKING_ITEMS:
        raise InputError(
            f"Only {len(rows)} unflagged items of {groups[0].responses.source} are in the bank, so its cut"
            " has no position on these groups' scale. Pass the test or bank that these examinees took, or"
            " only --cut-percent."
        )
    bank_rows = [bank.position[fitted.items[row]] for row in rows]
    abilities = np.concatenate([group.abilities for group in groups])
    root_weights = np.sqrt(np.hstack([group.response_counts[rows] for group in groups]))
    curves = np.hstack([compute_marginal_curves(group.bank, group.abilities)[rows] for group in groups])

    def compute_residuals(coefficients: Floats) -> Floats:
        bank_curves = compute_marginal_curves(bank, coefficients[0] + np.exp(coefficients[1]) * abilities)
        return np.ravel(root_weights * (bank_curves[bank_rows] - curves))

    origin, log_unit = least_squares(compute_residuals, [bank.ability_mean, np.log(bank.ability_sd)]).x
    return _ScaleLink(float(origin), float(np.exp(log_unit)))


def _replace_items(bank: Bank, source: Bank, is_flagged: Bools, link: _ScaleLink) -> Bank:
    """Copy the parameters of the flagged items from ``source`` to ``bank``, whose scale is ``link``."""
    table, source_table = bank.slope_intercept_table, source.slope_intercept_table
    source_table[:, SLOPE] /= link.unit
    source_table[:, INTERCEPT] -= source_table[:, SLOPE] * link.origin
    width = min(table.shape[1], source_table.shape[1])
    for row in np.flatnonzero(is_flagged):
        if (bank_row := bank.position.get(source.items[row])) is None:
            continue
        if bank.families[bank_row] != source.families[row]:
            raise InputError(
                f"Item {source.items[row]!r} is {bank.families[bank_row]!r} in the test, but"
                f" {source.families[row]!r} in this analysis. Omit model (--model) to use the test's."
            )
        table[bank_row, :width] = source_table[row, :width]
    return bank.with_slope_intercept_table(table)
