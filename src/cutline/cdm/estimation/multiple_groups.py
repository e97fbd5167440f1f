"""Estimation with common item parameters and a distribution of profiles for each group.

The likelihood is conditional on group membership (Xu and von Davier, 2008), so it is the product of the
groups' likelihoods. The E-step runs once for each group. The items' expected counts are summed, and each
group's distribution has the M-step of a single population.
"""

from dataclasses import replace

import numpy as np

from cutline.cdm.estimation.optimizer import MIN_SQRT_PROPORTION, DiagnosisEstimator
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.testlet_e_step import TestletEStep, create_e_step
from cutline.cdm.structure import DiagnosisParameters, ModelStructure, find_equivalence_classes
from cutline.numerics.arrays import Floats

DIVISION_ITERATIONS = 200


class MultipleGroupEStep:
    """The sum of the groups' E-steps.

    Parameters
    ----------
    structure
        The model.
    patterns
        Response patterns with groups.

    Attributes
    ----------
    group_steps
        The E-step of each group, whose ``proportions`` the caller fills.
    success, testlet_sds, score_counts, sd_derivatives
        As in `TestletEStep`.
    proportions, profile_counts
        Buffers for the pooled distribution, which the E-step does not use.
    """

    def __init__(self, structure: ModelStructure, patterns: ResponsePatterns) -> None:
        self.group_steps = [create_e_step(structure, part) for part in patterns.groups]
        self.success = np.empty(structure.cell_count)
        self.score_counts = np.empty((structure.cell_count, 2))
        self.testlet_sds = np.empty(len(structure.testlets))
        self.sd_derivatives = np.empty((2, len(structure.testlets)))
        self.proportions, self.profile_counts = np.zeros((2, len(structure.profiles)))

    def __call__(self) -> float:
        """Fill the output buffers at the parameters in the input buffers.

        Returns
        -------
        float
            The marginal log-likelihood, given the groups.
        """
        log_likelihood = 0.0
        self.score_counts[:] = self.sd_derivatives[:] = 0
        for step in self.group_steps:
            step.success[:] = self.success
            if isinstance(step, TestletEStep):
                step.testlet_sds[:] = self.testlet_sds
            log_likelihood += step()
            self.score_counts += step.score_counts
            if isinstance(step, TestletEStep):
                self.sd_derivatives += step.sd_derivatives
        return log_likelihood


class MultipleGroupEstimator(DiagnosisEstimator):
    """An estimator whose population coordinates are those of each group in turn.

    Parameters
    ----------
    structure
        The model.
    patterns
        Response patterns with groups.
    """

    def __init__(self, structure: ModelStructure, patterns: ResponsePatterns) -> None:
        e_step = MultipleGroupEStep(structure, patterns)
        self._group_steps = e_step.group_steps
        self._group_sizes = np.array([[part.examinee_count] for part in patterns.groups])
        self._group_proportions = np.empty((len(self._group_steps), len(structure.profiles)))
        self._allocate_buffers(structure, patterns, e_step, len(self._group_steps))
        # The kernels update only the cells.
        self._free_proportions, self._free_counts = self._free_proportions[:0], self._free_counts[:0]

    def _split_by_group(self, state: Floats) -> Floats:
        """Return a view of the population coordinates, with shape (groups, 3, coordinates of one group)."""
        columns = state[:, self._population_columns]
        return columns.reshape((3, len(self._group_steps), -1), copy=False).swapaxes(0, 1)

    def _convert_population(self, start: DiagnosisParameters) -> Floats:
        """Return every group's coordinates. Without a distribution for each, all start at the pooled one."""
        group_count = len(self._group_steps)
        starts = start.groups if len(start.groups) == group_count else (start,) * group_count
        return np.concatenate([DiagnosisEstimator._convert_population(self, group) for group in starts])

    def _project_population(self, state: Floats) -> None:
        """Make each group's coordinates feasible, and write its proportions to its E-step."""
        values, proportions = self._split_by_group(state)[:, 0], self._group_proportions
        if higher_order := self._higher_order:
            values.clip(higher_order.lower_bounds, higher_order.upper_bounds, out=values)
            self._group_joints = [higher_order.compute_joint(row) for row in values]
            proportions[:] = [joint.sum(axis=1) for joint, _ in self._group_joints]
        else:
            np.copysign(np.maximum(np.abs(values), MIN_SQRT_PROPORTION), values, out=values)
            values /= np.sqrt(np.vecdot(values, values))[:, None]
            np.square(values, out=proportions)
        for step, row in zip(self._group_steps, proportions, strict=True):
            step.proportions[:] = row
        self._e_step.proportions[:] = self.patterns.group_shares @ proportions

    def _write_population_step(self, state: Floats) -> None:
        """Write each group's EM step and gradient."""
        group_states = self._split_by_group(state)
        counts = np.array([step.profile_counts for step in self._group_steps])
        if self._higher_order:
            for arguments in zip(group_states, self._group_joints, counts, strict=True):
                self._write_higher_order_step(*arguments)
            return
        values = group_states[:, 0]
        roots = np.maximum(np.sqrt(counts / self._group_sizes), MIN_SQRT_PROPORTION)
        group_states[:, 1] = np.copysign(roots, values) - values
        group_states[:, 2] = 4 * self._group_sizes * group_states[:, 1]

    def _collect_parameters(self, point: Floats) -> DiagnosisParameters:
        """Return the parameters at ``point``, which was projected last."""
        parameters, proportions = super()._collect_parameters(point), self._group_proportions.copy()
        if not self._higher_order:
            proportions = _divide_among_equivalent_profiles(self.structure, self.patterns, proportions)
        higher_order = parameters.higher_order.reshape(len(proportions), -1)
        return replace(
            parameters,
            proportions=self.patterns.group_shares @ proportions,
            higher_order=higher_order[0],
            group_proportions=proportions,
            group_higher_order=higher_order,
        )


def create_estimator(structure: ModelStructure, patterns: ResponsePatterns) -> DiagnosisEstimator:
    """Create the estimator that a sample requires.

    Parameters
    ----------
    structure
        The model.
    patterns
        The response patterns.

    Returns
    -------
    DiagnosisEstimator
        A `MultipleGroupEstimator` if ``patterns`` has groups.
    """
    if patterns.group_of_pattern is None:
        return DiagnosisEstimator(structure, patterns)
    return MultipleGroupEstimator(structure, patterns)


def _divide_among_equivalent_profiles(
    structure: ModelStructure, patterns: ResponsePatterns, proportions: Floats
) -> Floats:
    """Divide a group's total for profiles that its items cannot distinguish, as the pooled proportions do.

    The division is the fixed point that is reached from an equal one, and leaves the likelihood unchanged.
    """
    cell_rows = [structure.cell_indices[part.response_rates > 0] for part in patterns.groups]
    profile_count = len(structure.profiles)
    classes = np.array([find_equivalence_classes(cells) for cells in cell_rows])
    iteration_count = 1 if (classes == structure.equivalence_classes).all() else DIVISION_ITERATIONS
    classes += profile_count * np.arange(len(classes))[:, None]

    def sum_within_classes(values: Floats) -> Floats:
        """Replace each entry of ``values`` by the total of its group and class."""
        return np.bincount(classes.ravel(), values.ravel())[classes].astype(float)

    totals, pooled = sum_within_classes(proportions), np.ones_like(proportions)
    for _ in range(iteration_count):
        proportions = totals * pooled / sum_within_classes(pooled)
        pooled[:] = patterns.group_shares @ proportions
    return proportions
