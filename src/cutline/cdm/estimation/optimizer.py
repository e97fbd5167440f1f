"""Maximization of a diagnosis model's marginal likelihood from one starting point, by accelerated EM.

The optimizer's coordinates are each cell's success probability (its link value, for an additive item),
followed by the square root of each profile's proportion. The log-likelihood is quadratic in the square root
of a proportion that tends to 0, which suits the quasi-Newton acceleration of `run_accelerated_em`.
Higher-order parameters take the place of the proportions. The signed SDs of any testlets come last.

The M-step of an unconstrained cell is ``p = correct / (correct + incorrect)`` in expected counts, and that of
a proportion is the profile's expected count divided by the sample size. Higher-order parameters and testlet
SDs take one Newton step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from cutline.cdm.estimation.binary_codes import CORRECT, INCORRECT
from cutline.cdm.estimation.constrained_m_step import ConstrainedMStep
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.testlet_e_step import TestletEStep, create_e_step
from cutline.cdm.structure import PROBABILITY_BOUND, DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import MAX_TESTLET_SD
from cutline.numerics.arrays import Bools, Floats
from cutline.numerics.convergence import Convergence
from cutline.numerics.em import run_accelerated_em
from cutline.numerics.jit import kernel

TOLERANCE = 1e-7
MAX_ITERATIONS = 10_000
MIN_SQRT_PROPORTION = 1e-6
"""A lower bound that lets the proportion of an empty profile increase again."""
INITIAL_TESTLET_SD = 0.5
MIN_TESTLET_SD = 1e-4
"""A lower bound that lets an SD increase again: the gradient vanishes at 0."""
SAME_OPTIMUM_TOLERANCE = 0.002
"""The largest log-likelihood deficit at which a start can be identified with a known optimum."""


@dataclass(frozen=True, eq=False)
class DiagnosisEstimate:
    """The result of maximizing from one starting point."""

    parameters: DiagnosisParameters
    """The final point."""
    log_likelihood: float
    """The marginal log-likelihood there, plus the log prior if the estimator has one."""
    convergence: Convergence
    """The iteration count and the final step length."""


@dataclass(frozen=True, eq=False)
class PriorPseudocounts:
    """A conjugate prior, as observations that are added to the expected counts before each M-step."""

    score_counts: Floats
    """Incorrect and correct responses, with shape (cells, 2)."""
    examinees_per_profile: float
    """The number of examinees added to every profile."""


class _EStep(Protocol):
    """The members of `DiagnosisEStep` that an estimator uses. With testlets, also those of `TestletEStep`."""

    success: Floats
    proportions: Floats
    score_counts: Floats
    profile_counts: Floats

    def __call__(self) -> float:
        """Fill the counts, and return the log-likelihood."""


class DiagnosisEstimator:
    """An estimator of one model in a single population, whose buffers serve any number of starts.

    Parameters
    ----------
    structure
        The model.
    patterns
        The response patterns.
    prior
        With a prior, estimates are posterior modes, and their log-likelihoods include the log prior.
    """

    def __init__(
        self, structure: ModelStructure, patterns: ResponsePatterns, prior: PriorPseudocounts | None = None
    ) -> None:
        self._allocate_buffers(structure, patterns, create_e_step(structure, patterns), 1, prior)

    def _allocate_buffers(
        self,
        structure: ModelStructure,
        patterns: ResponsePatterns,
        e_step: _EStep,
        group_count: int,
        prior: PriorPseudocounts | None = None,
    ) -> None:
        """Lay out the coordinates, with ``group_count`` distributions of profiles."""
        self.structure, self.patterns, self._prior = structure, patterns, prior
        prior_count = prior.examinees_per_profile * len(structure.profiles) if prior else 0
        self._total_count = patterns.examinee_count + prior_count
        self._e_step = e_step
        self._testlet_e_step = cast("TestletEStep", e_step) if structure.testlets else None
        self._higher_order = higher_order = structure.higher_order
        free_count = 0 if higher_order else len(structure.profiles)
        self._free_proportions, self._free_counts = (
            e_step.proportions[:free_count],
            e_step.profile_counts[:free_count],
        )
        population_stop = structure.cell_count + group_count * (
            higher_order.parameter_count if higher_order else free_count
        )
        self._population_columns = slice(structure.cell_count, population_stop)
        self._sd_columns = slice(population_stop, None)
        is_constrained = np.array([structure.monotone or item.is_additive for item in structure.items])
        self._constrained_m_step = ConstrainedMStep(structure) if is_constrained.any() else None
        self._unconstrained_mask = ~is_constrained[structure.item_of_cell]

    def maximize(
        self,
        start: DiagnosisParameters,
        tolerance: float = TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
        known_optimum: DiagnosisEstimate | None = None,
        on_iteration: Callable[[], None] | None = None,
    ) -> DiagnosisEstimate:
        """Run accelerated EM from one starting point.

        Parameters
        ----------
        start
            The starting point, which is projected onto the constraints.
        tolerance
            The length of an EM step below which the estimate has converged, in complete-data standard
            deviations of one observation.
        max_iterations
            The maximum number of E-steps.
        known_optimum
            An earlier estimate. Iteration stops early when it arrives near this one and just below it.
        on_iteration
            Called after every accepted step, to report progress.

        Returns
        -------
        DiagnosisEstimate
            The final point, whether or not it converged.
        """

        def should_abort(log_likelihood: float) -> bool:
            """Report progress, and return whether the point has reached ``known_optimum``."""
            if on_iteration:
                on_iteration()
            return known_optimum is not None and self._is_near_optimum(known_optimum, log_likelihood)

        point, log_likelihood, convergence = run_accelerated_em(
            self._evaluate_state,
            self._convert_to_point(start),
            self.patterns.examinee_count,
            tolerance,
            max_iterations,
            should_abort=should_abort,
        )
        self._project_point(np.tile(point, (3, 1)))
        return DiagnosisEstimate(self._collect_parameters(point), log_likelihood, convergence)

    def _collect_parameters(self, point: Floats) -> DiagnosisParameters:
        """Return the parameters at ``point``, which was projected last."""
        return DiagnosisParameters(
            success=self._e_step.success.copy(),
            proportions=self._e_step.proportions.copy(),
            testlet_sds=np.abs(point[self._sd_columns]),
            higher_order=point[self._population_columns] if self._higher_order else np.empty(0),
        )

    def _convert_population(self, start: DiagnosisParameters) -> Floats:
        """Return the coordinates of the distribution of profiles."""
        if not self._higher_order:
            return np.sqrt(start.proportions)
        if len(start.higher_order):
            return start.higher_order
        return self._higher_order.match_mastery_rates(start.proportions)

    def _convert_to_point(self, start: DiagnosisParameters) -> Floats:
        """Convert ``start`` to the optimizer's coordinates, and supply the values that it omits."""
        success = start.success.clip(PROBABILITY_BOUND, 1 - PROBABILITY_BOUND)
        testlet_sds = start.testlet_sds
        if not len(testlet_sds):
            testlet_sds = np.full(len(self.structure.testlets), INITIAL_TESTLET_SD)
        point = np.concatenate((success, self._convert_population(start), testlet_sds))
        if self._constrained_m_step:
            self._constrained_m_step.apply_links(point)
        return point

    def _is_near_optimum(self, optimum: DiagnosisEstimate, log_likelihood: float) -> bool:
        """Return whether the point is just below ``optimum``, within one complete-data standard error."""
        if not 0 < optimum.log_likelihood - log_likelihood < SAME_OPTIMUM_TOLERANCE:
            return False
        current, target = self._e_step, optimum.parameters
        squared_errors = (current.success - target.success) ** 2 / (target.success * (1 - target.success))
        item_distance = current.score_counts.sum(axis=1) @ squared_errors
        differences = np.sqrt(current.proportions) - np.sqrt(target.proportions)
        return bool(item_distance + 4 * self.patterns.examinee_count * (differences @ differences) < 1)

    def _project_point(self, state: Floats) -> None:
        """Make ``state[0]`` feasible, and write its parameters to the E-step's input buffers."""
        e_step = self._e_step
        _project_unconstrained(state, self._unconstrained_mask, e_step.success, self._free_proportions)
        if self._constrained_m_step:
            self._constrained_m_step.project_point(state, e_step.score_counts, e_step.success)
        self._project_population(state)
        if testlet_e_step := self._testlet_e_step:
            sds = state[0, self._sd_columns]
            testlet_e_step.testlet_sds[:] = sds[:] = np.copysign(
                np.abs(sds).clip(MIN_TESTLET_SD, MAX_TESTLET_SD), sds
            )

    def _project_population(self, state: Floats) -> None:
        """Make any higher-order parameters feasible, and write their proportions to the E-step."""
        if higher_order := self._higher_order:
            values = state[0, self._population_columns]
            values[:] = np.minimum(np.maximum(values, higher_order.lower_bounds), higher_order.upper_bounds)
            self._joint_and_mastery = higher_order.compute_joint(values)
            self._joint_and_mastery[0].sum(axis=1, out=self._e_step.proportions)

    def _write_population_step(self, state: Floats) -> None:
        """Write the EM step and gradient of any higher-order parameters."""
        if self._higher_order:
            columns = state[:, self._population_columns]
            self._write_higher_order_step(columns, self._joint_and_mastery, self._e_step.profile_counts)

    def _write_higher_order_step(
        self, columns: Floats, joint_and_mastery: tuple[Floats, Floats], profile_counts: Floats
    ) -> None:
        """Write a Newton step and its gradient to one distribution's ``columns`` of the state."""
        assert self._higher_order is not None
        gradient, information = self._higher_order.compute_derivatives(*joint_and_mastery, profile_counts)
        columns[1] = self._higher_order.compute_newton_step(columns[0], gradient, information)
        columns[2] = information @ columns[1]

    def _evaluate_state(self, state: Floats) -> float:
        """Project ``state[0]``, write its EM step and gradient to rows 1 and 2, and return the objective."""
        e_step = self._e_step
        self._project_point(state)
        objective = e_step()
        if prior := self._prior:
            e_step.score_counts += prior.score_counts
            e_step.profile_counts += prior.examinees_per_profile
            objective += float(prior.score_counts[:, INCORRECT] @ np.log1p(-e_step.success))
            objective += float(prior.score_counts[:, CORRECT] @ np.log(e_step.success))
            objective += prior.examinees_per_profile * np.log(e_step.proportions).sum()
        _write_unconstrained_step(
            state, self._unconstrained_mask, e_step.score_counts, self._free_counts, self._total_count
        )
        if self._constrained_m_step:
            self._constrained_m_step.write_em_step(state, e_step.score_counts, e_step.success)
        self._write_population_step(state)
        if testlet_e_step := self._testlet_e_step:
            sds, (gradient, information) = state[0, self._sd_columns], testlet_e_step.sd_derivatives
            target = sds + gradient / (information + 1e-12)
            step = np.copysign(np.abs(target).clip(MIN_TESTLET_SD, MAX_TESTLET_SD), target) - sds
            state[1:, self._sd_columns] = step, step * information
        return objective


@kernel
def _project_unconstrained(
    state: Floats, unconstrained_mask: Bools, success: Floats, proportions: Floats
) -> None:
    """Clip the unconstrained cells and normalize the proportions, in ``state[0]`` and in the outputs."""
    cell_count = len(success)
    for cell in range(cell_count):
        if unconstrained_mask[cell]:
            clipped = min(max(state[0, cell], PROBABILITY_BOUND), 1 - PROBABILITY_BOUND)
            success[cell] = state[0, cell] = clipped
    total = 0.0
    for column in range(cell_count, cell_count + len(proportions)):
        state[0, column] = math.copysign(max(abs(state[0, column]), MIN_SQRT_PROPORTION), state[0, column])
        total += state[0, column] * state[0, column]
    for column in range(cell_count, cell_count + len(proportions)):
        state[0, column] /= math.sqrt(total)
        proportions[column - cell_count] = state[0, column] * state[0, column]


@kernel
def _write_unconstrained_step(
    state: Floats, unconstrained_mask: Bools, score_counts: Floats, profile_counts: Floats, total_count: float
) -> None:
    """Write the EM step (row 1) and gradient (row 2) of the unconstrained cells and the proportions."""
    cell_count = len(score_counts)
    for cell in range(cell_count):
        if unconstrained_mask[cell]:
            p = updated = state[0, cell]
            response_count = score_counts[cell, INCORRECT] + score_counts[cell, CORRECT]
            if response_count > 0:
                updated = score_counts[cell, CORRECT] / response_count
                updated = min(max(updated, PROBABILITY_BOUND), 1 - PROBABILITY_BOUND)
            state[1, cell] = updated - p
            state[2, cell] = (updated - p) * response_count / (p * (1 - p))
    for column in range(cell_count, cell_count + len(profile_counts)):
        root = max(math.sqrt(profile_counts[column - cell_count] / total_count), MIN_SQRT_PROPORTION)
        state[1, column] = math.copysign(root, state[0, column]) - state[0, column]
        state[2, column] = 4 * total_count * state[1, column]
