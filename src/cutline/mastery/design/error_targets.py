"""Design from error targets: a search for the shortest test that has the stated error rates.

The Bayes rule minimizes expected length plus weighted error rates. The weights act as Lagrange multipliers,
so with the right weights it is also the shortest test with its error rates. The search runs on the tuning
parameters of `cutline.mastery.rules.tuning`, in three phases:

1. Secant steps drive the log ratio of each error rate to its target towards zero.
2. In a short deterministic test the rates are discontinuous in the parameters, so a random local search
   follows.
3. The best design is confirmed on an independent sample, and corrected if it fails.

The rates are expectations over the uncertainty of the item parameters. For an assurance, the search aims at
targets that are divided by the safety factors of `cutline.mastery.design.assurance`.
"""

from typing import NamedTuple

import numpy as np

from cutline.errors import InputError
from cutline.mastery.design.assurance import (
    compute_assurance,
    compute_safety_factors,
    draw_relative_rates,
)
from cutline.mastery.design.exposure_control import compute_initial_eligibility
from cutline.mastery.design.simulation_runs import (
    SimulationRun,
    is_enumerable,
    run_enumeration,
    run_simulation,
)
from cutline.mastery.design.tradeoff_curve import CURVE_POINTS, trace_curve
from cutline.mastery.design.tuning_parameters import TuningSpace
from cutline.mastery.design.unattainable_targets import build_unattainable_error
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.validation_results import ValidationResults
from cutline.numerics.arrays import Floats
from cutline.numerics.replication import ProgressCallback


class _SampleLimits(NamedTuple):
    """The maximum numbers of candidates and of responses in one simulation."""

    max_candidates: int
    max_responses: int


class _MeasuredDesign(NamedTuple):
    """Tuning parameters, and the simulation of their procedure."""

    parameters: Floats
    run: SimulationRun


_COARSE_SAMPLE = _SampleLimits(3_000, 40_000)
_FINE_SAMPLE = _SampleLimits(20_000, 250_000)
_CONFIRMATION_SAMPLE = _SampleLimits(100_000, 1_200_000)
_CURVE_SAMPLE_SIZE = 1_000

_COARSE_SECANT_STEPS = 8
_FINE_SECANT_STEPS = 4
_MIN_NEIGHBOR_COUNT = 40
_MAX_CONFIRMATIONS = 9

_MIN_CONTINUOUS_STAGES = 10
"""With fewer stages on average, a deterministic test's error rates are markedly discontinuous."""

# A margin is the number of standard errors of the confirmation by which a rate must be below its target.
_SEARCH_MARGIN = 2.5
"""The margin at which secant steps aim."""
_SELECTION_MARGIN = 2.0
"""The margin that a fine evaluation needs to be selected for confirmation."""
_CONFIRMATION_MARGIN = 1.0
"""The margin that the confirmation must show."""
_SCREENING_MARGIN = -4.0
"""The margin that a coarse evaluation needs to be repeated on the fine sample."""

_MAX_STEP = np.array([[2], [0.8]])
"""The maximum secant step in the log scale, and in the log ratio."""
_MAX_CORRECTION = np.array([[1.5], [0.2]])
"""The maximum step after a failed confirmation."""


def tune_to_targets(
    tables: AbilityTables,
    targets: tuple[float, float],
    assurance: float | None,
    seed: int,
    progress: ProgressCallback | None,
) -> tuple[MasteryProcedure, ValidationResults]:
    """Search for the shortest test that satisfies the error targets and ``max_exposure``.

    Parameters
    ----------
    tables
        The tables of the untuned test.
    targets
        The maximum false-pass and false-fail rates, which apply at every cut.
    assurance
        The probability with which the true rates must meet the targets; None if only the expected rates must.
    seed
        The first of the consecutive seeds that the simulations use.
    progress
        Called with the number of completed steps and the total.

    Returns
    -------
    procedure : MasteryProcedure
        The tuned settings.
    evidence : ValidationResults
        The confirmed error rates and a coarse trade-off curve.

    Raises
    ------
    InputError
        If the rule has no tuning parameters, or the bank cannot satisfy the targets or ``max_exposure``.
    """
    counter = _ProgressCounter(progress)
    run, confirmation_seed = _TargetSearch(tables, targets, assurance, seed, counter).find_design()
    tuned_tables = tables.with_rules(run.procedure)
    curve_runs = trace_curve(tuned_tables, tables, _CURVE_SAMPLE_SIZE, seed, counter.add_steps)
    curve = tuple(curve_run.tradeoff_point for curve_run in curve_runs)
    probability_met = None
    if tables.uncertainty:
        probability_met = compute_assurance(draw_relative_rates(tables, run, seed), run.error_rates, targets)
    evidence = ValidationResults(
        *targets,
        run.candidate_count,
        confirmation_seed,
        run.tradeoff_point,
        curve,
        assurance,
        probability_met,
    )
    return run.procedure, evidence


class _ProgressCounter:
    """Reports fractional steps of the search as whole steps of a fixed total."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        self._callback = callback
        self._completed = 0.0
        self._total = _COARSE_SECANT_STEPS + _FINE_SECANT_STEPS + _MIN_NEIGHBOR_COUNT + 1 + CURVE_POINTS

    def add_steps(self, step_count: float = 1) -> None:
        """Count ``step_count`` more steps. The reported count stays below the total."""
        self._completed += step_count
        if self._callback:
            self._callback(min(round(self._completed), self._total - 1), self._total)


class _TargetSearch:
    """The state of one search. Every simulation also advances the iteration of exposure control."""

    def __init__(
        self,
        tables: AbilityTables,
        targets: tuple[float, float],
        assurance: float | None,
        seed: int,
        counter: _ProgressCounter,
    ) -> None:
        self._tables = tables
        self._space = TuningSpace(tables)
        self._targets = targets
        self._assurance = assurance
        # The expected rates at which the search aims, broadcast to (2, cuts).
        self._aims = np.array(targets)[:, None]
        self._seed = seed
        self._counter = counter
        self._is_enumerable = is_enumerable(tables)
        self._slopes = self._space.typical_slopes
        self._eligibility = compute_initial_eligibility(tables)
        # The length of the most recently simulated test, with initial guesses.
        self._mean_items = 10.0
        self._mean_stages = 1.0
        self._coarse_evaluations: list[_MeasuredDesign] = []
        self._fine_evaluations: list[_MeasuredDesign] = []

    def find_design(self) -> tuple[SimulationRun, int]:
        """Run the three phases, and return the successful confirmation and its seed."""
        parameters = self._run_secant_steps(self._space.compute_initial_parameters(self._targets))
        last_run = self._fine_evaluations[-1].run
        is_shortest_test = (parameters[0] <= self._space.scale_range[0]).all()
        targets_are_slack = is_shortest_test and self._compute_log_excess(last_run).max() < 0
        if self._is_unattainable(parameters, self._compute_residuals(last_run)[0] - 0.05):
            parameters = self._require_attainable(parameters)
        is_deterministic = not (self._tables.rules.is_randomized or self._eligibility)
        is_discontinuous = (
            is_deterministic and not targets_are_slack and self._mean_stages < _MIN_CONTINUOUS_STAGES
        )
        if is_discontinuous:
            parameters = self._search_neighbors()
        else:
            self._counter.add_steps(_MIN_NEIGHBOR_COUNT)
        confirmation = self._confirm_design(parameters, is_discontinuous)
        self._counter.add_steps()
        return confirmation

    def _compute_sample_size(self, limits: _SampleLimits) -> int:
        """Reduce the sample for slow tests, and for long ones, whose candidates are more informative."""
        procedure = self._tables.rules
        relative_cost = 1
        if procedure.is_randomized or procedure.constraints.max_exposure < 1:
            relative_cost *= 2  # Candidates with equal responses cannot be merged.
        if procedure.lookahead == "pattern":
            relative_cost *= 10
        sample_size = limits.max_responses / relative_cost / self._mean_items
        return int(np.clip(sample_size, limits.max_candidates // 10, limits.max_candidates))

    def _evaluate_parameters(
        self, parameters: Floats, limits: _SampleLimits, seed: int | None = None
    ) -> SimulationRun:
        """Simulate a design. Without ``seed``, runs with the same ``limits`` use common random numbers."""
        is_confirmation = limits is _CONFIRMATION_SAMPLE
        if seed is None:
            seed = self._seed + 1 if limits is _FINE_SAMPLE else self._seed
        # In a long test, enumeration is no more precise, and secants gain more from common random numbers.
        use_enumeration = (
            self._is_enumerable and self._mean_stages < _MIN_CONTINUOUS_STAGES and not is_confirmation
        )
        estimate_rates = run_enumeration if use_enumeration else run_simulation
        procedure = self._space.build_procedure(parameters, self._eligibility)
        run = estimate_rates(self._tables, procedure, self._compute_sample_size(limits), seed)
        self._eligibility = run.exposure.compute_next_eligibility()
        self._mean_items = run.mean_items
        self._mean_stages = float(run.exposure.rates.sum())
        if not is_confirmation:
            evaluations = self._fine_evaluations if limits is _FINE_SAMPLE else self._coarse_evaluations
            evaluations.append(_MeasuredDesign(parameters, run))
        return run

    def _update_aims(self, run: SimulationRun) -> None:
        """For an assurance, take the safety factors from the design of ``run``."""
        if self._assurance is not None:
            factors = compute_safety_factors(
                draw_relative_rates(self._tables, run, self._seed), self._assurance
            )
            self._aims = np.array(self._targets)[:, None] / factors

    def _compute_log_excess(self, run: SimulationRun, margin: float = _SEARCH_MARGIN) -> Floats:
        """Compute ``log((rate + margin * SE) / target)``, with the SE that a confirmation would have."""
        sample_ratio = run.candidate_count / self._compute_sample_size(_CONFIRMATION_SAMPLE)
        allowance = margin * run.standard_errors * np.sqrt(sample_ratio)
        return np.log((run.error_rates + allowance) / self._aims)

    def _compute_residuals(self, run: SimulationRun) -> Floats:
        """Compute the decrease in log error rate that each tuning parameter should produce."""
        return self._space.tuning.compute_residuals(np.maximum(self._compute_log_excess(run), -3))

    def _run_secant_steps(self, parameters: Floats) -> Floats:
        """Take secant steps on each parameter, within a radius that shrinks after a change of direction."""
        step = np.zeros_like(parameters)
        radius = _MAX_STEP * np.ones_like(parameters)
        for limits, step_count in (
            (_COARSE_SAMPLE, _COARSE_SECANT_STEPS),
            (_FINE_SAMPLE, _FINE_SECANT_STEPS),
        ):
            previous = None
            for index in range(step_count):
                current = _MeasuredDesign(parameters, self._evaluate_parameters(parameters, limits))
                if index % 2 == 0:
                    self._update_aims(current.run)
                self._counter.add_steps()
                if previous:
                    self._update_slopes(previous, current)
                previous = current
                full_step = self._compute_residuals(current.run) / self._slopes
                radius = np.where(full_step * step < 0, abs(step) / 2, 1.5 * radius)
                radius = np.clip(radius, _MAX_STEP / 16, _MAX_STEP)
                step = np.clip(full_step, -radius, radius)
                parameters = self._space.clip_parameters(parameters + step)
        return parameters

    def _update_slopes(self, previous: _MeasuredDesign, current: _MeasuredDesign) -> None:
        """Replace each slope by its geometric mean with the secant's, unless the step was within noise."""
        typical = self._space.typical_slopes
        step = current.parameters - previous.parameters
        decrease = self._compute_residuals(previous.run) - self._compute_residuals(current.run)
        is_measurable = np.abs(step * typical) > 0.03
        secant_slopes = np.clip(decrease / np.where(is_measurable, step, 1), typical / 4, typical * 4)
        self._slopes = np.where(is_measurable, np.sqrt(self._slopes * secant_slopes), self._slopes)

    def _compute_penalized_length(self, evaluation: _MeasuredDesign) -> float:
        """Compute the log length, plus a high estimate of the increase that would remove any excess."""
        log_excess = self._compute_log_excess(evaluation.run, _SELECTION_MARGIN).max()
        return float(np.log(evaluation.run.mean_items) + 6 * max(log_excess, 0))

    def _find_shortest_feasible(self, margin: float = _SELECTION_MARGIN) -> _MeasuredDesign | None:
        """Find the shortest design whose fine evaluation satisfies the targets with ``margin``."""
        feasible = (
            evaluation
            for evaluation in self._fine_evaluations
            if self._compute_log_excess(evaluation.run, margin).max() <= 0
        )
        return min(feasible, key=lambda evaluation: evaluation.run.mean_items, default=None)

    def _search_neighbors(self) -> Floats:
        """Run a random local search, whose step size decreases, and return the best parameters.

        The center is in turn a design with a low penalized length, the shortest feasible design, and a point
        between the two, where a narrow interval just before a discontinuity may be feasible. Tests with fewer
        stages have larger discontinuities and cheaper evaluations, so they get more iterations.
        """
        generator = np.random.default_rng(self._seed)
        iterations_per_cut = int(_MIN_NEIGHBOR_COUNT * np.clip(6 / self._mean_stages, 1, 3))
        iteration_count = iterations_per_cut * min(self._space.cut_count, 2)
        coarse_evaluations = sorted(self._coarse_evaluations, key=self._compute_penalized_length)
        pool = [self._refine_evaluation(evaluation) for evaluation in coarse_evaluations]
        pool += self._fine_evaluations
        for iteration in range(iteration_count):
            pool.sort(key=self._compute_penalized_length)
            remaining_fraction = 1 - iteration / iteration_count
            best = self._find_shortest_feasible() or pool[0]
            if iteration % 3 == 1:
                center, run = best
            else:
                center, run = pool[generator.integers(max(2, int(12 * remaining_fraction)))]
            noise_sd = np.exp(generator.uniform(np.log(0.01), np.log(0.02 + 0.25 * remaining_fraction)))
            drift = generator.uniform(0, 0.6, center.shape) * np.clip(self._compute_residuals(run), -0.4, 0.4)
            log_rate_decrease = drift + generator.normal(0, noise_sd, center.shape)
            if iteration % 3 == 2:
                center = center + generator.random() * (best.parameters - center)
                log_rate_decrease /= 3
            parameters = self._space.step_parameters(center, log_rate_decrease)
            coarse = _MeasuredDesign(parameters, self._evaluate_parameters(parameters, _COARSE_SAMPLE))
            pool.append(self._refine_evaluation(coarse))
            self._counter.add_steps(_MIN_NEIGHBOR_COUNT / iteration_count)
        return (self._find_shortest_feasible() or pool[0]).parameters

    def _refine_evaluation(self, coarse: _MeasuredDesign) -> _MeasuredDesign:
        """Repeat ``coarse`` on the fine sample if it could be the shortest feasible design so far."""
        best = self._find_shortest_feasible()
        is_shorter = not best or coarse.run.mean_items < 0.998 * best.run.mean_items
        if is_shorter and self._compute_log_excess(coarse.run, _SCREENING_MARGIN).max() < 0:
            return _MeasuredDesign(
                coarse.parameters, self._evaluate_parameters(coarse.parameters, _FINE_SAMPLE)
            )
        return coarse

    def _is_unattainable(self, parameters: Floats, log_excess: Floats) -> bool:
        """Test whether some cut has a positive ``log_excess`` even at the maximum log scale."""
        return bool(((parameters[0] >= self._space.scale_range[1]) & (log_excess > 0)).any())

    def _require_attainable(self, parameters: Floats) -> Floats:
        """Return the most accurate parameters, or raise `InputError` if they too exceed the targets."""
        if self._eligibility:
            parameters = self._minimize_error_rates(parameters)
        for _ in range(3 if self._eligibility else 1):  # Repetition lets the eligibility converge.
            run = self._evaluate_parameters(parameters, _FINE_SAMPLE, self._seed)
        if self._compute_log_excess(run).mean(axis=0).max() > 0:
            raise self._build_unattainable_error(run)
        return parameters

    def _minimize_error_rates(self, parameters: Floats) -> Floats:
        """Scan decreasing log scales for the lowest error rates.

        Under exposure control the longest test is not the most accurate, because it uses up the exposure of
        informative items on candidates who are far from the cut.
        """
        evaluations = []
        for _ in range(8):
            self._evaluate_parameters(parameters, _COARSE_SAMPLE)  # This run only updates the eligibility.
            run = self._evaluate_parameters(parameters, _COARSE_SAMPLE)
            evaluations.append(_MeasuredDesign(parameters, run))
            log_rate_decrease = self._compute_residuals(run)
            log_rate_decrease[0] = -0.2
            parameters = self._space.step_parameters(parameters, log_rate_decrease)
        return min(evaluations, key=lambda evaluation: np.log(evaluation.run.error_rates).mean()).parameters

    def _confirm_design(self, parameters: Floats, is_discontinuous: bool) -> tuple[SimulationRun, int]:
        """Return the first independent run that satisfies the targets and ``max_exposure``, and its seed."""
        for attempt in range(_MAX_CONFIRMATIONS):
            seed = self._seed + 2 + attempt
            run = self._evaluate_parameters(parameters, _CONFIRMATION_SAMPLE, seed)
            self._update_aims(run)
            upper_rates = run.error_rates + _CONFIRMATION_MARGIN * run.standard_errors
            meets_targets = (upper_rates <= self._aims).all()
            if meets_targets and run.exposure.is_within_limit:
                return run, seed
            if meets_targets:
                continue  # The next attempt has the updated eligibility.
            log_excess = self._compute_log_excess(run, _CONFIRMATION_MARGIN)
            if self._is_unattainable(parameters, log_excess.mean(axis=0)):
                break
            parameters = self._correct_parameters(_MeasuredDesign(parameters, run), attempt, is_discontinuous)
            if self._eligibility:
                self._evaluate_parameters(parameters, _FINE_SAMPLE, seed)
        raise run.exposure.build_error() if meets_targets else self._build_unattainable_error(run)

    def _correct_parameters(self, failed: _MeasuredDesign, attempt: int, is_discontinuous: bool) -> Floats:
        """Choose the next parameters after the confirmation ``attempt``, counted from 0, has failed."""
        # A secant step could cross a discontinuity, so an evaluated design with a wider margin is preferred.
        # Enumeration is more precise than the confirmation, so its design is retried before the margin grows.
        retry_count = 2 if is_discontinuous and self._is_enumerable else 0
        fallback = self._find_shortest_feasible(_SELECTION_MARGIN + max(attempt + 1 - retry_count, 0))
        if fallback and (is_discontinuous or attempt >= 2):
            return fallback.parameters
        step = self._compute_residuals(failed.run) / self._slopes
        max_log_excess = self._compute_log_excess(failed.run).max(axis=0)
        step[0] = np.maximum(max_log_excess, 0.01 * 2**attempt) / self._slopes[0]
        return self._space.clip_parameters(
            failed.parameters + np.clip(step, -_MAX_CORRECTION, _MAX_CORRECTION)
        )

    def _build_unattainable_error(self, run: SimulationRun) -> InputError:
        """Build the error for unattainable targets, with the rates of ``run`` and the possible remedies."""
        return build_unattainable_error(self._tables, run, self._targets, self._assurance, self._seed)
