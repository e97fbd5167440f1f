"""The tables of a mastery test, whose latent states are a grid of abilities.

Under the testlet model of Glas and Vos (2006), the items of a testlet are independent given
``xi ~ N(theta, tau ** 2)``. Likelihoods and Lord-Wingersky score distributions are therefore computed on a
grid of xi for each testlet, and integrated over xi at each theta.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.bank import Bank
from cutline.irt.estimation.pattern_index import integrate_testlet_effect
from cutline.irt.information import compute_stage_information
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature
from cutline.mastery.ability_grid import AbilityGrid
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.loss_table import LossTable
from cutline.mastery.engine.outcome_distributions import run_lord_wingersky
from cutline.mastery.engine.state_space import StateGroups
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.priors import Normal
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.reporting_scale import SCALED_COLUMNS, ScaledScore
from cutline.mastery.scaled_scores import ScaledScorer
from cutline.mastery.state_spaces.true_abilities import ScaleScenario, build_scale_scenarios
from cutline.mastery.state_spaces.weighted_scores import compute_weighted_scores
from cutline.mastery.uncertainty import DesignUncertainty
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.interpolation import build_stencils, compute_tail_weights
from cutline.numerics.mixture import compute_scaled_likelihoods, sum_rows
from cutline.numerics.ragged import take_ragged_rows


class _ResponseTable(NamedTuple):
    """The response model of a set of items, with one row per response code and one column per ability."""

    codes: ResponseCodes
    probabilities: Floats
    log_probabilities: Floats

    @classmethod
    def from_items(cls, items: ItemSet, abilities: Floats) -> Self:
        """Evaluate the response functions of ``items`` at ``abilities``."""
        curves = items.compute_curves(abilities)
        return cls(items.codes, curves.probabilities, curves.log_probabilities)


class AbilityTables(DecisionTables):
    """The decision tables of a mastery test.

    Parameters
    ----------
    bank
        The response functions on which the test decides: with ``uncertainty``, its predictive bank.
    rules
        The test's procedure, with its prior and loss.
    max_items
        The number of responses whose posterior the ability grid must resolve.
    uncertainty
        The parameter uncertainty, which affects reported figures but no decision; None for known parameters.

    Attributes
    ----------
    abilities
        The grid on the latent scale. ``states`` holds the same on the reporting scale.
    """

    bank: Bank
    rules: MasteryProcedure
    grid: AbilityGrid

    def __init__(
        self,
        bank: Bank,
        rules: MasteryProcedure,
        max_items: int,
        uncertainty: DesignUncertainty | None = None,
    ) -> None:
        self.uncertainty = uncertainty
        self.grid = AbilityGrid(bank, rules.prior, rules.loss.cuts, max_items)
        self.abilities = self.grid.abilities
        self.states = self.grid.reported_abilities
        self.classification_names = rules.levels[1:]
        self.tail_weights = self.grid.tail_weights
        self.verdict_classifications = np.tri(len(rules.levels), len(self.grid.cuts), -1, dtype=bool)
        self.accuracy_weights = -np.diff(self.tail_weights, axis=0, prepend=1, append=0)
        super().__init__(bank, rules, bank.usable, self.grid.log_prior)

        items = build_bank_items(bank)
        self._bank_table = _ResponseTable.from_items(items, self.abilities)
        # A testlet with an effect has its own table over xi, in which items and codes are numbered from 0.
        self._has_testlet_effect = np.array([stage.sd > 0 for stage in bank.stages])
        self._testlets: dict[int, tuple[_ResponseTable, TestletQuadrature]] = {}
        self._local_item_index = np.zeros(len(bank), np.int32)
        local_category_offsets = np.zeros(len(bank), np.int32)
        for index in np.flatnonzero(self._has_testlet_effect).tolist():
            stage = bank.stages[index]
            testlet_items = items[stage.items]
            quadrature = TestletQuadrature.from_items(self.abilities, stage.sd**2, testlet_items)
            self._testlets[index] = _ResponseTable.from_items(testlet_items, quadrature.nodes), quadrature
            self._local_item_index[stage.items] = np.arange(len(stage.items))
            local_category_offsets[stage.items] = testlet_items.codes.category_offsets[:-1]
        self._local_code = local_category_offsets[bank.codes.item_of_code] + bank.codes.score_of_code

    def with_resolution(self, max_items: int) -> Self:
        return type(self)(self.bank, self.rules, max_items, self.uncertainty)

    @cached_property
    def scale_scenarios(self) -> list[ScaleScenario]:
        """The quadrature over the error of the scale."""
        return build_scale_scenarios(self.grid, self.uncertainty)

    @cached_property
    def population_weights(self) -> Floats:
        return self._average_scenarios(np.ones_like)

    @cached_property
    def true_tail_weights(self) -> Floats:
        return self._average_scenarios(
            lambda abilities: np.array(
                [compute_tail_weights(abilities, cut) for cut in self.grid.latent_cuts]
            )
        )

    @property
    def true_accuracy_weights(self) -> Floats:
        return -np.diff(self.true_tail_weights, axis=0, prepend=self.population_weights[None], append=0)

    @property
    def true_losses(self) -> Floats:
        return self._average_scenarios(partial(self.rules.loss.tabulate_losses, prior=self.rules.prior))

    def _average_scenarios(self, tabulate_weights: Callable[[Floats], Floats]) -> Floats:
        """Average grid weights, which are a function of the true abilities, over the error of the scale."""
        terms = [
            weight * ratios * tabulate_weights(abilities)
            for weight, abilities, ratios in self.scale_scenarios
        ]
        return np.sum(terms, axis=0)

    def _build_loss_table(self) -> LossTable:
        loss = self.rules.loss
        return LossTable(loss.tabulate_losses(self.abilities, self.rules.prior), float(loss.item_cost))

    def compute_score_distribution(self, stage: int, responses: Ints) -> Floats:
        items = self.list_unanswered_items(stage, responses)
        if stage not in self._testlets:
            return run_lord_wingersky(self._bank_table.probabilities, self._bank_table.codes, items)
        table, quadrature = self._testlets[stage]
        starts = np.array([0, len(responses)])
        likelihood, _ = compute_scaled_likelihoods(
            starts, self._local_code[responses], table.log_probabilities
        )
        distribution = run_lord_wingersky(table.probabilities, table.codes, self._local_item_index[items])
        joint = (distribution * likelihood) @ quadrature.weights.T
        return joint / joint.sum(axis=0)

    def compute_log_likelihoods(self, starts: Ints, responses: Ints) -> Floats:
        log_likelihoods = sum_rows(starts, responses, self._bank_table.log_probabilities)
        stages = self.stage_of_code.take(responses[starts[:-1]])
        for stage in set(stages[self._has_testlet_effect[stages]].tolist()):
            rows = np.flatnonzero(stages == stage)
            testlet_starts, testlet_responses = take_ragged_rows(starts, responses, rows)
            table, quadrature = self._testlets[stage]
            log_likelihoods[rows] = integrate_testlet_effect(
                testlet_starts, self._local_code.take(testlet_responses), table.log_probabilities, quadrature
            )
        return log_likelihoods

    def compute_pattern_statistics(self, starts: Ints, responses: Ints) -> Floats:
        if weights := self.rules.stopping_rule.get_score_weights():
            return compute_weighted_scores(self, weights, starts, responses)
        return super().compute_pattern_statistics(starts, responses)

    def compute_selection_scores(self, posteriors: Floats) -> Floats:
        match self.rules.select:
            case "eap":
                return self._interpolate_information(posteriors @ self.abilities)
            case "variance":
                return self._compute_variance_reductions(posteriors)
            case _:
                return self._combine_information_at_cuts(posteriors)

    def _interpolate_information(self, abilities: Floats) -> Floats:
        """Return each stage's information at the latent ``abilities``, interpolated from a grid."""
        grid, information = self._information_curves
        nodes, weights = build_stencils(grid, abilities)
        start, end = nodes.min(), nodes.max() + 1
        dense_weights = np.zeros((len(nodes), end - start))
        np.put_along_axis(dense_weights, nodes - start, weights, axis=1)
        interpolated = dense_weights @ information[start:end]
        return np.abs(interpolated, out=interpolated)

    def _compute_variance_reductions(self, posteriors: Floats) -> Floats:
        """Return each stage's expected reduction in posterior variance: the variance of the next mean."""
        outcomes = self.outcome_distributions
        probabilities = outcomes.probabilities.T
        deviations = self.states - (posteriors @ self.states)[:, None]
        terms = ((posteriors * deviations) @ probabilities) ** 2 / (posteriors @ probabilities + 1e-300)
        return np.add.reduceat(terms, outcomes.offsets, axis=1)

    def _combine_information_at_cuts(self, posteriors: Floats) -> Floats:
        """Return each stage's information at the cuts, weighted by posterior density and error costs."""
        if len(self.tail_weights) == 1:
            return self.information_at_cuts
        nearest_states = np.abs(self.abilities - self.grid.latent_cuts[:, None]).argmin(axis=1)
        error_costs = np.add(self.rules.loss.false_pass, self.rules.loss.false_fail)
        return ((posteriors[:, nearest_states] + 1e-300) * error_costs) @ self.information_at_cuts

    def _compute_information(self, abilities: Floats) -> Floats:
        """Return the Fisher information of each stage's usable items, with shape (abilities, stages)."""
        return np.ascontiguousarray(compute_stage_information(self.bank, abilities, self.offered_items).T)

    @cached_property
    def information_at_cuts(self) -> Floats:
        """The information of each stage, with shape (cuts, stages)."""
        return self._compute_information(self.grid.latent_cuts)

    @cached_property
    def _information_curves(self) -> tuple[Floats, Floats]:
        """A grid fine enough to interpolate every stage's information, and the information on it."""
        lowest, highest, bank = self.abilities[0], self.abilities[-1], self.bank
        max_marginal_slope = np.max(np.abs(bank.a) / np.sqrt(1 + bank.variances * bank.a**2 / 3))
        node_count = np.clip((highest - lowest) * max_marginal_slope / 0.3, 16, 3 * len(self.abilities))
        grid = np.linspace(lowest, highest, int(node_count))
        return grid, self._compute_information(grid)

    def summarize_posterior(self, posteriors: Floats) -> tuple[Floats, Floats, Floats]:
        return self.grid.summarize_posterior(posteriors)

    def build_result_columns(self, posteriors: Floats, verdicts: Ints) -> dict[str, Any]:
        columns = dict(zip(("p_master", "theta", "sd"), self.summarize_posterior(posteriors), strict=True))
        if self.scaled_scorer is None:
            return columns
        scores = self.scaled_scorer.compute_scores(posteriors, verdicts)
        return columns | dict(zip(SCALED_COLUMNS, scores, strict=True))

    @cached_property
    def scaled_scorer(self) -> ScaledScorer | None:
        """The source of scaled scores; None without a reporting scale."""
        return ScaledScorer(self.rules.scale, self.rules, self.grid) if self.rules.scale else None

    def compute_scaled_score(self, posterior: Floats, verdict: int) -> ScaledScore | None:
        if self.scaled_scorer is None:
            return None
        return ScaledScore(
            *self.scaled_scorer.compute_scores(posterior[None], np.array([verdict]))[:, 0].tolist()
        )

    def simulate_candidates(self, candidate_count: int, seed: int) -> Candidates:
        return Candidates.draw_from_bank(self.bank.items, self.bank, self.rules.prior, candidate_count, seed)

    def simulate_strata(self, candidate_count: int, seed: int) -> Iterator[Candidates]:
        """Yield groups at the prior's quantiles for z = -2.5, -2, ..., 2.5, and at each cut."""
        quantiles = self.rules.prior.match_quantiles(np.arange(-2.5, 3, 0.5))
        for ability in (*quantiles, *self.grid.latent_cuts):
            yield Candidates.draw_from_bank(
                self.bank.items, self.bank, Normal(ability, 0), candidate_count, seed
            )

    def evaluate_outcomes(
        self, true_states: Floats, classifications: Bools, item_counts: Ints
    ) -> tuple[Bools, Floats]:
        abilities = self.rules.prior.to_reporting_scale(true_states)
        verdicts = classifications.sum(axis=1)
        losses = self.rules.loss.compute_incurred_loss(abilities, verdicts, item_counts)
        return abilities[:, None] >= self.grid.cuts, losses

    def group_true_states(self, true_states: Floats) -> StateGroups:
        """Group candidates into bands of half a prior SD, with one edge at the highest cut."""
        abilities = self.rules.prior.to_reporting_scale(true_states)
        cut, band_width = self.grid.cuts[-1], self.rules.prior.sd / 2
        bands, band_indices = np.unique(np.floor((abilities - cut) / band_width), return_inverse=True)
        edges = {"from": cut + band_width * bands, "to": cut + band_width * (bands + 1)}
        return StateGroups(abilities, edges, band_indices)
