"""A Metropolis-within-Gibbs sampler of the hierarchical posterior.

A sweep updates the examinees (`examinee_step`), the items and testlets (`item_step`), and the proportions
(`population_step`). The chain starts at the maximum likelihood estimate, shrunk so that it is off the
boundary. Its seed is fixed, and it runs in `canonical_order`, so one data set gives one classification.

The first quarter of the chain is discarded. The chain stops when the Monte Carlo error of the posterior mean,
estimated from batch means, lowers a new examinee's expected log-likelihood by less than
`MAX_MONTE_CARLO_LOSS`. That loss is half the sum of ``variance / value`` over the joint probabilities of a
profile and a response, so weak items get a longer chain than strong ones.

The proportions that are recorded are always those of the pooled sample. Groups that were given different
items also have their own, which serve only to draw their examinees' profiles. With sampling weights, the
updates of the parameters count each examinee by a weight whose total is the effective sample size.
"""

import numpy as np

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.groups import have_different_items, pool_patterns
from cutline.cdm.posterior.canonical_order import CanonicalOrder
from cutline.cdm.posterior.draws import DiagnosisPosterior
from cutline.cdm.posterior.examinee_step import ExamineeStep
from cutline.cdm.posterior.item_step import ItemStep
from cutline.cdm.posterior.population_step import PopulationStep
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import tabulate_effect_probabilities
from cutline.numerics.arrays import Floats

DRAW_COUNT = 100
SWEEPS_PER_BLOCK, DRAWS_PER_BLOCK = 25, 9
MAX_ROUND_COST = 500_000_000
"""Above this work in a round, blocks shrink toward `DRAWS_PER_BLOCK` sweeps. Such a posterior is narrow."""
BLOCKS_PER_ROUND = 16
"""The chain is extended by this many blocks at a time: one part for the burn-in, and three batches."""
MAX_ROUNDS = 15
MAX_SAMPLER_COST = 150_000_000
"""The limit on the work of all sweeps, in units of one response, subject to one round."""
GROUP_SWEEP_COST = 10_000
"""The fixed work that each further group adds to a sweep."""
MAX_MONTE_CARLO_LOSS = 0.002
ADAPTATION_BLOCKS, ADAPTATION_RATE = 4, 0.2
INITIAL_SWEEPS = 20
"""The updates of the examinees at the starting point, and then of the parameters at those examinees."""
START_PSEUDOCOUNT = 30.0
"""The weight, in examinees, of the neutral value toward which each cell of the starting point is shrunk."""


class _Chain:
    """The state of the sampler, and the record of its completed blocks."""

    def __init__(
        self, structure: ModelStructure, patterns: ResponsePatterns, start: DiagnosisParameters
    ) -> None:
        self._structure, self._rng = structure, np.random.default_rng(0)
        parts = sorted(patterns.groups, key=_compute_group_key) if len(patterns.groups) > 1 else [patterns]
        self._examinees = [ExamineeStep(structure, part) for part in parts]
        self._items, self._population = ItemStep(structure, start), PopulationStep(structure, start)
        self._group_populations = [PopulationStep(structure, start) for _ in parts if len(parts) > 1]
        self.block_means: list[Floats] = []
        """Each block's mean success probabilities, proportions and testlet variances, concatenated."""
        self.draws: list[DiagnosisParameters] = []
        for _ in range(INITIAL_SWEEPS):
            self._update_examinees(start.success)
        # The narrower the posterior, the more updates the parameters and their step sizes need to reach it.
        for _ in range(max(INITIAL_SWEEPS, min(int(patterns.examinee_count) // 50, 500))):
            self._update_parameters(ADAPTATION_RATE)

    def run_block(self, sweep_count: int) -> None:
        """Run ``sweep_count`` sweeps, and record their mean and `DRAWS_PER_BLOCK` draws."""
        items, population = self._items, self._population
        adaptation_rate = ADAPTATION_RATE if len(self.block_means) < ADAPTATION_BLOCKS else 0.0
        rows = []
        for sweep in range(sweep_count):
            self._update_examinees(items.success)
            self._update_parameters(adaptation_rate)
            rows.append(
                np.concatenate((items.success, population.expected_proportions, items.testlet_sds**2))
            )
            if sweep * DRAWS_PER_BLOCK % sweep_count < DRAWS_PER_BLOCK:
                self.draws.append(
                    DiagnosisParameters(
                        items.success.copy(), population.proportions, np.abs(items.testlet_sds)
                    )
                )
        self.block_means.append(np.mean(rows, axis=0))

    def _update_examinees(self, success: Floats) -> None:
        """Update the profiles and testlet effects."""
        cell_sds = self._structure.expand_testlet_sds(self._items.testlet_sds)
        probabilities = tabulate_effect_probabilities(success, cell_sds, self._structure.effect_grid)
        populations = self._group_populations or [self._population]
        for examinees, population in zip(self._examinees, populations, strict=True):
            examinees.update_examinees(probabilities, population.proportions, self._rng)

    def _update_parameters(self, adaptation_rate: float) -> None:
        """Update the model's parameters and hyperparameters."""
        first, *others = self._examinees
        response_counts, profile_counts = first.response_counts, first.profile_counts
        for examinees in others:
            response_counts = response_counts + examinees.response_counts
            profile_counts = profile_counts + examinees.profile_counts
        self._items.update_parameters(response_counts, adaptation_rate, self._rng)
        self._population.update_parameters(profile_counts, adaptation_rate, self._rng)
        for examinees, population in zip(self._examinees, self._group_populations, strict=False):
            population.update_parameters(examinees.profile_counts, adaptation_rate, self._rng)


def _compute_group_key(patterns: ResponsePatterns) -> int:
    """Return a sort key of one group's patterns that does not depend on the group's name."""
    return int(patterns.compute_hashes()[patterns.pattern_of_examinee].sum())


def sample_posterior(
    q: QMatrix, structure: ModelStructure, estimate: DiagnosisParameters, patterns: ResponsePatterns
) -> DiagnosisPosterior:
    """Sample the posterior of a diagnosis model.

    Parameters
    ----------
    q, structure
        The model.
    estimate
        Its maximum likelihood estimate.
    patterns
        The calibration sample.

    Returns
    -------
    DiagnosisPosterior
        The mean over all sweeps after the burn-in, and `DRAW_COUNT` evenly spaced draws.
    """
    if not have_different_items(structure, patterns):
        patterns = pool_patterns(patterns)
    order = CanonicalOrder(q, structure, patterns)
    points = _run_chain(order.structure, order.sort_parameters(estimate), order.patterns)
    mean, *draws = (order.sort_parameters(point, inverse=True) for point in points)
    return DiagnosisPosterior(mean, tuple(draws))


def _run_chain(
    structure: ModelStructure, estimate: DiagnosisParameters, patterns: ResponsePatterns
) -> list[DiagnosisParameters]:
    """Return the posterior mean, followed by the draws."""
    chain = _Chain(structure, patterns, _shrink_estimate(structure, estimate, patterns.examinee_count))
    lengths = np.diff(patterns.starts)
    response_count = float(lengths[patterns.pattern_of_examinee].sum())
    block_length, max_rounds = _plan_chain(structure, response_count, len(patterns.groups))
    response_rate = float(patterns.counts @ lengths) / patterns.examinee_count / len(structure.items)
    for _ in range(max_rounds):
        for _ in range(BLOCKS_PER_ROUND):
            chain.run_block(block_length)
        mean, loss = _summarize_blocks(structure, chain.block_means, response_rate)
        if loss < MAX_MONTE_CARLO_LOSS:
            break
    indices = np.linspace(len(chain.draws) // 4, len(chain.draws) - 1, DRAW_COUNT).round().astype(int)
    return [mean, *(chain.draws[index] for index in indices)]


def _plan_chain(structure: ModelStructure, response_count: float, group_count: int) -> tuple[int, int]:
    """Return the number of sweeps in a block and the maximum number of rounds, within the limits on cost."""
    sweep_cost = response_count + 10 * group_count * len(structure.profiles) + 100 * structure.cell_count
    sweep_cost += GROUP_SWEEP_COST * (group_count - 1)
    affordable_sweeps = int(MAX_ROUND_COST / (sweep_cost * BLOCKS_PER_ROUND))
    affordable_rounds = int(MAX_SAMPLER_COST / (sweep_cost * SWEEPS_PER_BLOCK * BLOCKS_PER_ROUND))
    block_length = min(max(affordable_sweeps, DRAWS_PER_BLOCK), SWEEPS_PER_BLOCK)
    return block_length, min(max(affordable_rounds, 1), MAX_ROUNDS)


def _summarize_blocks(
    structure: ModelStructure, block_means: list[Floats], response_rate: float
) -> tuple[DiagnosisParameters, float]:
    """Return the mean after the burn-in, and the loss due to its Monte Carlo error.

    ``response_rate`` is the proportion of the items to which an average examinee responds.
    """
    batches = np.reshape(block_means, (4, len(block_means) // 4, -1))[1:].mean(axis=1)
    boundaries = np.cumsum((structure.cell_count, len(structure.profiles)))
    success, proportions, variances = np.split(batches.mean(axis=0), boundaries)
    success_errors, proportion_errors, _ = np.split(batches.var(axis=0, ddof=1) / len(batches), boundaries)
    exposures = structure.sum_by_cell(proportions) * response_rate
    item_loss = exposures @ (success_errors / (success * (1 - success)))
    loss = float(item_loss + (proportion_errors / proportions).sum()) / 2
    return DiagnosisParameters(success, proportions, np.sqrt(variances)), loss


def _shrink_estimate(
    structure: ModelStructure, estimate: DiagnosisParameters, examinee_count: float
) -> DiagnosisParameters:
    """Shrink each cell toward a neutral item, and the proportions toward equality.

    The estimate is rounded first, so that the chain does not depend on where the optimizer stopped.
    """
    profile_counts, success = np.round(examinee_count * estimate.proportions), estimate.success.round(2)
    weights = START_PSEUDOCOUNT / (START_PSEUDOCOUNT + structure.sum_by_cell(profile_counts))
    success = ((1 - weights) * success + weights * structure.neutral_success).clip(0.005, 0.995)
    profile_counts += START_PSEUDOCOUNT / len(profile_counts)
    return DiagnosisParameters(success, profile_counts / profile_counts.sum(), estimate.testlet_sds.round(1))
