"""The tables of a multidimensional mastery test.

A product grid of six abilities is too large, so a history is held in `Histories.statistics`: each dimension's
log-likelihood on its own grid, and its item count. The log-probabilities are multiples of a power of 2, so
their sums are exact, and a decision depends neither on the order of the responses nor on the batch.

A row of `Histories.posteriors` holds posterior expectations instead of probabilities of states, and the
weights of `StateSpace` select its columns. A candidate's true state is their margin: see `compute_margins`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.information import compute_stage_information
from cutline.irt.models.registry import build_bank_items
from cutline.irt.simulation import SimulatedPopulation
from cutline.mastery.constraints import MAX_TEST_LENGTH
from cutline.mastery.engine import joint_posterior
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.constraint_state import ConstraintMatrix
from cutline.mastery.engine.content_shares import SHARE_DENOMINATOR
from cutline.mastery.engine.joint_posterior import SCALAR_COUNT, JointModel
from cutline.mastery.engine.lookahead.joint import JointSearch
from cutline.mastery.engine.loss_table import LossTable
from cutline.mastery.engine.state_space import DimensionEstimate, StateGroups
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.joint_procedure import JointProcedure
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.counter_rng import derive_keys, draw_uniform
from cutline.numerics.interpolation import compute_tail_weights
from cutline.numerics.mixture import normalize_log_weights, sum_rows
from cutline.numerics.ragged import find_distinct_rows

MAX_LOOKAHEAD_STATES = 50_000
GRID_SDS = 8
"""Each dimension's grid extends this many prior SDs from the prior mean."""
_MIN_NODES, _MAX_NODES = 129, 1025
_LOG_PROBABILITY_UNIT = 2.0**-30
_MIN_LOG_PROBABILITY = -200.0
_ABILITY_COUNTER = 2**44
"""The first counter of a simulated candidate's abilities, distinct from those of responses and selection."""


class JointTables(DecisionTables):
    """The decision tables of a multidimensional mastery test.

    Parameters
    ----------
    bank
        The multidimensional bank.
    rules
        The test's procedure.
    response_banks
        For each dimension, the response functions on which the test decides: those of
        ``bank.select_dimension``, or their predictive bank.

    Attributes
    ----------
    grids
        Shape (dimensions, nodes): the abilities at which log-likelihoods are tabulated.
    """

    bank: Bank
    rules: JointProcedure
    joint_search: JointSearch

    def __init__(self, bank: Bank, rules: JointProcedure, response_banks: Sequence[Bank]) -> None:
        assert bank.dimensions is not None
        self.dimensions, self.dimension_names = bank.dimensions, bank.dimensions.names
        self.response_banks = response_banks
        selectors = np.eye(SCALAR_COUNT + 4 * len(self.dimensions))
        self.states = np.arange(len(selectors), dtype=float)
        self.classification_names = rules.levels[1:]
        self.tail_weights = selectors[[joint_posterior.P_MASTER]]
        self.verdict_classifications = np.array([[False], [True]])
        self._losses = selectors[[joint_posterior.FAIL_LOSS, joint_posterior.PASS_LOSS]]

        item_sets = list(map(build_bank_items, response_banks))
        sds = self.dimensions.sds
        steepness = max(sd * items.steepness.max() for sd, items in zip(sds, item_sets, strict=True))
        node_count = int(np.clip(4 * GRID_SDS * steepness, _MIN_NODES, _MAX_NODES))
        self.grids = np.array(rules.prior_means)[:, None] + np.outer(
            sds, np.linspace(-GRID_SDS, GRID_SDS, node_count)
        )
        self._dimension_of_code = bank.dimension_indices[bank.codes.item_of_code]
        log_probabilities = np.empty((bank.codes.code_count, node_count))
        self._information = np.empty((node_count, len(bank)))
        self._information_at_cuts = np.empty((1, len(bank)))
        for dimension, (response_bank, grid) in enumerate(zip(response_banks, self.grids, strict=True)):
            curves = item_sets[dimension].compute_curves(grid)
            log_probabilities[self._dimension_of_code == dimension] = curves.log_probabilities
            stage_items = [stage.items for stage in response_bank.stages]
            abilities = np.append(grid, rules.cuts[dimension])
            information = compute_stage_information(response_bank, abilities, stage_items).T
            is_member = bank.dimension_indices == dimension
            self._information[:, is_member] = information[:-1]
            self._information_at_cuts[:, is_member] = information[-1]
        units = np.rint(np.maximum(log_probabilities, _MIN_LOG_PROBABILITY) / _LOG_PROBABILITY_UNIT)
        self._log_probabilities = units * _LOG_PROBABILITY_UNIT
        super().__init__(bank, rules, bank.usable, np.zeros(len(selectors)))

    def _set_rules(self, rules: JointProcedure) -> None:  # type: ignore[override]
        super()._set_rules(rules)
        model = JointModel(
            np.array(rules.prior_means, float),
            np.array(self.dimensions.covariance),
            self.grids[:, 0].copy(),
            self.grids[:, 1] - self.grids[:, 0],
            np.array([rules.composite_cut] * len(rules.cuts) if rules.weights else rules.cuts, float),
            np.array(rules.weights, float),
            rules.loss.shape == "linear",
            float(rules.loss.false_pass[0]),
            float(rules.loss.false_fail[0]),
            *joint_posterior.build_proposal(len(self.dimensions)),
        )
        self.joint_search = JointSearch(
            model,
            np.exp(self._log_probabilities),
            np.array(self.bank.codes.category_offsets, int),
            np.array(self.bank.dimension_indices, int),
            MAX_LOOKAHEAD_STATES,
        )

    def _build_constraints(self, rules: JointProcedure) -> tuple[Ints, ConstraintMatrix]:  # type: ignore[override]
        """Append one constraint for each dimension to those on length and content."""
        incidence, matrix = super()._build_constraints(rules)
        count = len(self.dimensions)
        membership = np.eye(count, dtype=int)[self.bank.dimension_indices]
        content = np.hstack((matrix.content, membership * matrix.content[:, :1]))
        representatives, classes = find_distinct_rows(np.column_stack((content, matrix.class_of_stage)))
        shares = np.tile([0, SHARE_DENOMINATOR], (count if len(matrix.shares) else 0, 1))
        return np.hstack((incidence, membership)), matrix._replace(
            content=content,
            lower_limits=np.append(matrix.lower_limits, rules.min_per_dimension),
            upper_limits=np.append(matrix.upper_limits, [MAX_TEST_LENGTH] * count),
            class_of_stage=classes.astype(int),
            class_representatives=representatives,
            shares=np.vstack((matrix.shares, shares)),
        )

    def _build_loss_table(self) -> LossTable:
        return LossTable(self._losses, float(self.rules.loss.item_cost))

    @property
    def statistic_count(self) -> int:
        """The nodes of every dimension's grid, followed by one item count for each dimension."""
        return self.grids.size + len(self.dimensions)

    @property
    def batch_size(self) -> int:
        """The number of candidates whose responses to the whole bank have about four million statistics."""
        return max(4, 4_000_000 // (self.statistic_count * len(self.bank)))

    def compute_log_likelihoods(self, starts: Ints, responses: Ints) -> Floats:
        """Return zeros, because `resolve_posteriors` derives the posteriors from the statistics."""
        return np.zeros((len(starts) - 1, len(self.states)))

    def compute_pattern_statistics(self, starts: Ints, responses: Ints) -> Floats:
        rows, dimensions = np.arange(len(responses)), self._dimension_of_code[responses]
        statistics = np.zeros((len(rows), self.statistic_count))
        columns = dimensions[:, None] * self.grids.shape[1] + np.arange(self.grids.shape[1])
        statistics[rows[:, None], columns] = self._log_probabilities[responses]
        statistics[rows, self.grids.size + dimensions] = 1
        return statistics

    def resolve_posteriors(self, posteriors: Floats, statistics: Floats) -> Floats:
        """Return each candidate's `summarize_joint_posterior`, followed by the item counts."""
        summaries, count = np.empty((len(statistics), len(self.states))), len(self.dimensions)
        summaries[:, -count:] = statistics[:, -count:]
        for row, summary in zip(statistics, summaries, strict=True):
            log_likelihoods = row[:-count].reshape(count, -1)
            joint_posterior.summarize_joint_posterior(
                self.joint_search.model, log_likelihoods, summary[:-count]
            )
        return summaries

    def compute_score_distribution(self, stage: int, responses: Ints) -> Floats:
        """Return the probabilities of the item's scores on the grid of its own dimension."""
        offsets = self.bank.codes.category_offsets
        return self.joint_search.probabilities[offsets[stage] : offsets[stage + 1]]

    def compute_selection_scores(self, posteriors: Floats) -> Floats:
        """Return the information at the cuts, or at the most probable point of a compensatory boundary."""
        model = self.joint_search.model
        if not len(model.weights):
            return self._information_at_cuts
        means, sds = self._split_dimension_columns(posteriors)[:2]
        # The regression of each ability on the weighted sum, with the posterior SDs and prior correlations.
        covariances = sds * (self.dimensions.correlations * (sds * model.weights)[:, None]).sum(axis=2)
        variances = np.maximum((covariances * model.weights).sum(axis=1, keepdims=True), 1e-12)
        shortfalls = model.cuts[0] - posteriors[:, [joint_posterior.COMPOSITE_MEAN]]
        positions = (means + covariances / variances * shortfalls - model.grid_starts) / model.grid_steps
        nodes = np.rint(positions.clip(0, self.grids.shape[1] - 1)).astype(int)
        return np.ascontiguousarray(
            self._information[nodes[:, self.bank.dimension_indices], np.arange(len(self.bank))]
        )

    def _split_dimension_columns(self, posteriors: Floats) -> Floats:
        """Return the means, SDs, tail probabilities and item counts, each by candidate and dimension."""
        return posteriors[:, SCALAR_COUNT:].reshape(len(posteriors), 4, -1).swapaxes(0, 1)

    def summarize_posterior(self, posteriors: Floats) -> tuple[Floats, Floats, Floats]:
        """Return ``p_master``, and the mean and SD of the weighted sum; NaN for a conjunctive test."""
        moments = posteriors[:, [joint_posterior.COMPOSITE_MEAN, joint_posterior.COMPOSITE_SD]]
        if not self.rules.weights:
            moments[:] = np.nan
        return posteriors[:, joint_posterior.P_MASTER].clip(0, 1), moments[:, 0], moments[:, 1]

    def _mask_untested_dimensions(self, posteriors: Floats) -> tuple[Ints, Floats]:
        """Return the item counts, and the means, SDs and probabilities with NaN where they are undefined."""
        *estimates, item_counts = self._split_dimension_columns(posteriors)
        masked = np.where(item_counts > 0, estimates, np.nan)
        masked[2] = np.nan if self.rules.weights else masked[2].clip(0, 1)
        return item_counts.astype(int), masked

    def describe_dimensions(self, posterior: Floats) -> tuple[DimensionEstimate, ...]:
        item_counts, estimates = self._mask_untested_dimensions(posterior[None])
        rows = zip(self.dimension_names, item_counts[0].tolist(), estimates[:, 0].T.tolist(), strict=True)
        return tuple(
            DimensionEstimate(name, count, *(None if np.isnan(value) else value for value in values))
            for name, count, values in rows
        )

    def build_result_columns(self, posteriors: Floats, verdicts: Ints) -> dict[str, Any]:
        columns = dict(zip(("p_master", "theta", "sd"), self.summarize_posterior(posteriors), strict=True))
        if not self.rules.weights:
            del columns["theta"], columns["sd"]
        item_counts, (means, sds, probabilities) = self._mask_untested_dimensions(posteriors)
        blocks: dict[str, Any] = {"answers": item_counts, "theta": means, "sd": sds}
        if not self.rules.weights:
            blocks["p_above"] = probabilities
        return columns | {
            f"{prefix}_{name}": block[:, index]
            for index, name in enumerate(self.dimension_names)
            for prefix, block in blocks.items()
        }

    def compute_own_evidence(self, responses: Ints) -> tuple[Ints, Floats]:
        """Judge each dimension by one candidate's responses to its own items, without the correlations.

        Parameters
        ----------
        responses
            The candidate's response codes.

        Returns
        -------
        item_counts : numpy.ndarray
            The number of responses on each dimension.
        probabilities : numpy.ndarray
            The probability that each ability reaches its cut, under a normal prior centered there.
        """
        dimensions = self._dimension_of_code[responses]
        item_counts = np.bincount(dimensions, minlength=len(self.dimensions))
        starts = np.cumulative_sum(item_counts, include_initial=True)
        log_likelihoods = sum_rows(starts, responses[np.argsort(dimensions)], self._log_probabilities)
        deviates = (self.grids - np.array(self.rules.cuts)[:, None]) / self.dimensions.sds[:, None]
        posteriors = normalize_log_weights(log_likelihoods - deviates**2 / 2)
        return item_counts, np.vecdot(posteriors, self._dimension_tail_weights)

    @cached_property
    def _dimension_tail_weights(self) -> Floats:
        """Shape (dimensions, nodes): the quadrature weights of the abilities above each cut."""
        return np.array(list(map(compute_tail_weights, self.grids, self.rules.cuts, strict=True)))

    def simulate_candidates(self, candidate_count: int, seed: int) -> Candidates:
        return self.draw_candidates(
            self.response_banks,
            np.array(self.rules.prior_means),
            self.dimensions.covariance,
            candidate_count,
            seed,
        )

    def draw_candidates(
        self, true_banks: Sequence[Bank], means: Floats, covariance: Floats, candidate_count: int, seed: int
    ) -> Candidates:
        """Draw candidates from a multivariate normal population.

        Parameters
        ----------
        true_banks
            For each dimension, a unidimensional bank that generates the responses to its items.
        means, covariance
            The moments of the abilities.
        candidate_count, seed
            The number of candidates, and their seed. A smaller count gives the first of a larger one.

        Returns
        -------
        Candidates
            Candidates whose ``abilities`` are their margins.
        """
        keys = SimulatedPopulation.draw_examinees(true_banks[0], candidate_count, 0, 1, seed).keys
        counters = _ABILITY_COUNTER + np.arange(len(means))
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
        abilities = means + ndtri(draw_uniform(keys[:, None], counters)) @ root
        margins, model = np.empty(candidate_count), self.joint_search.model
        joint_posterior.compute_margins(model.cuts, model.weights, abilities, margins)
        populations = [
            SimulatedPopulation(bank, column, derive_keys(keys, int(counter) + len(means)))
            for bank, column, counter in zip(true_banks, abilities.T, counters, strict=True)
        ]
        dimension_of_item = self.bank.dimension_indices
        true_indices = np.array(
            [
                true_banks[index].position[item]
                for item, index in zip(self.bank.items, dimension_of_item, strict=True)
            ]
        )

        def simulate_scores(candidates: Ints, items: Ints) -> Ints:
            scores = np.empty(len(items), np.int32)
            for dimension, population in enumerate(populations):
                mask = dimension_of_item[items] == dimension
                scores[mask] = population.simulate_scores(candidates[mask], true_indices[items[mask]])
            return scores

        return Candidates(keys, margins, simulate_scores)

    def simulate_strata(self, candidate_count: int, seed: int) -> Iterator[Candidates]:
        """Raise `InputError`, because several abilities have no strata that span the population."""
        raise InputError("A multidimensional test does not support exposure_by_ability. Omit it.")

    def evaluate_outcomes(
        self, true_states: Floats, classifications: Bools, item_counts: Ints
    ) -> tuple[Bools, Floats]:
        losses = self.rules.loss.compute_incurred_loss(true_states, classifications.sum(axis=1), item_counts)
        return true_states[:, None] >= 0, losses

    def group_true_states(self, true_states: Floats) -> StateGroups:
        """Group candidates by margin, in bands of half the mean prior SD."""
        band_width = self.dimensions.sds.mean() / 2
        bands, band_indices = np.unique(np.floor(true_states / band_width), return_inverse=True)
        return StateGroups(
            true_states, {"from": band_width * bands, "to": band_width * (bands + 1)}, band_indices
        )
