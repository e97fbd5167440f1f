"""Standard errors of the distribution of profiles, in each group and pooled, by the delta method.

A pooled quantity is the mean of the groups' values, weighted by their shares of the sample. Its variance is
that of the groups' estimates at fixed shares, plus the multinomial variance of the shares.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.structure import DiagnosisParameters, ModelStructure, find_equivalence_classes
from cutline.numerics.arrays import Bools, Floats, Ints

EMPTY_COUNT_THRESHOLD = 1e-3
"""A profile or cell with fewer expected examinees is treated as empty, and so on the boundary."""


class GroupErrors(NamedTuple):
    """The standard errors of one distribution of profiles. NaN marks a quantity that has none."""

    proportions: Floats
    """One for each permitted profile's proportion."""
    prevalence: Floats
    """One for each attribute's proportion of masters."""
    higher_order: Floats
    """Shape (2, attributes): one for each higher-order intercept and slope."""
    differences: Floats
    """One for each attribute's proportion of masters minus that of the reference group."""

    @classmethod
    def build_missing(cls, structure: ModelStructure) -> GroupErrors:
        """Build standard errors that are all NaN.

        Parameters
        ----------
        structure
            The model.

        Returns
        -------
        GroupErrors
            New arrays of the model's shapes.
        """
        count = structure.attribute_count
        return cls(*(np.full(size, np.nan) for size in (len(structure.profiles), count, (2, count), count)))


class PopulationParameters:
    """The parameters of one group's distribution in the information matrix.

    Parameters
    ----------
    structure
        The model.
    parameters, patterns
        The estimate and sample of the group, as a single population.

    Attributes
    ----------
    classes
        The profiles whose proportions vary, by ascending proportion; the last is 1 minus the others. Profiles
        that the group's items cannot distinguish have only a total, which the first represents.
    free_mask
        Whether each parameter is off the boundary.
    """

    def __init__(
        self, structure: ModelStructure, parameters: DiagnosisParameters, patterns: ResponsePatterns
    ) -> None:
        self.structure, self.parameters, self.patterns = structure, parameters, patterns
        self._is_administered = patterns.response_rates > 0
        self._representatives = structure.equivalence_classes
        if not self._is_administered.all():
            self._representatives = find_equivalence_classes(structure.cell_indices[self._is_administered])
        self._profile_counts = parameters.proportions * patterns.examinee_count
        classes = np.unique(self._representatives)
        self.classes: Ints = classes[np.argsort(self._profile_counts[classes], kind="stable")]
        class_counts = np.bincount(self._representatives, self._profile_counts)[self.classes]
        self.free_mask: Bools = class_counts[:-1] > EMPTY_COUNT_THRESHOLD
        if higher_order := structure.higher_order:
            values = parameters.higher_order
            self.free_mask = (higher_order.lower_bounds < values) & (values < higher_order.upper_bounds)

    def drop_empty_classes(self) -> None:
        """Remove the proportions that are on the boundary from the parameters."""
        if not self.structure.higher_order:
            self.classes = self.classes[np.append(self.free_mask, True)]
            self.free_mask = self.free_mask[self.free_mask]

    def count_cell_examinees(self) -> Floats:
        """Count the group's examinees to whom each cell applies.

        Returns
        -------
        numpy.ndarray
            One expected count for each cell; 0 for an item to which nobody in the group responded.
        """
        counts = self.structure.sum_by_cell(self._profile_counts)
        return counts * self._is_administered[self.structure.item_of_cell]

    def compute_jacobians(self, profile_indices: Ints) -> tuple[Floats, Floats]:
        """Differentiate some proportions, and each attribute's prevalence, by the parameters.

        Parameters
        ----------
        profile_indices
            Indices into ``structure.profiles``.

        Returns
        -------
        proportions, prevalence : numpy.ndarray
            One row for each quantity. It is NaN if that depends on a division among equivalent profiles.
        """
        mastered, parameters = self.structure.mastery_indicators, self.parameters
        if higher_order := self.structure.higher_order:
            log_jacobian = higher_order.compute_log_jacobian(parameters.higher_order)
            jacobian = parameters.proportions[:, None] * log_jacobian
            return jacobian[profile_indices], mastered.T @ jacobian
        classes, representatives = self.classes, self._representatives
        is_class = profile_indices[:, None] == classes
        proportions = np.subtract(is_class[:, :-1], is_class[:, -1:], dtype=float)
        proportions[np.bincount(representatives)[representatives[profile_indices]] > 1] = np.nan
        prevalence = np.subtract(mastered[classes[:-1]], mastered[classes[-1]], dtype=float).T
        prevalence[(mastered != mastered[representatives]).any(axis=0)] = np.nan
        return proportions, prevalence


def compute_group_errors(
    populations: Sequence[PopulationParameters], covariance: Floats
) -> tuple[GroupErrors, tuple[GroupErrors, ...]]:
    """Propagate the covariance of the parameters to each group's distribution and to the pooled one.

    Parameters
    ----------
    populations
        The groups, beginning with the reference.
    covariance
        The covariance of their parameters, in that order.

    Returns
    -------
    pooled : GroupErrors
        The errors of the pooled distribution. Its higher-order errors are those of the reference group.
    groups : tuple of GroupErrors
        The errors of each group; empty for a single population.
    """
    structure = populations[0].structure
    profile_indices = np.arange(len(structure.profiles))
    if not structure.higher_order:
        profile_indices = np.unique(np.concatenate([population.classes for population in populations]))
    jacobians = [population.compute_jacobians(profile_indices) for population in populations]
    stops = np.cumsum([len(population.free_mask) for population in populations])
    group_rows = np.split(np.arange(len(covariance)), stops[:-1])
    groups = [GroupErrors.build_missing(structure) for _ in populations]
    for index, (errors, rows) in enumerate(zip(groups, group_rows, strict=True)):
        block, (proportions, prevalence) = covariance[np.ix_(rows, rows)], jacobians[index]
        errors.proportions[profile_indices] = apply_delta_method(proportions, block)
        errors.prevalence[:] = apply_delta_method(prevalence, block)
        if structure.higher_order:
            errors.higher_order.flat = apply_delta_method(structure.higher_order.coefficient_jacobian, block)
        if index:
            both_rows = np.concatenate((group_rows[0], rows))
            contrast = np.hstack((-jacobians[0][1], prevalence))
            errors.differences[:] = apply_delta_method(contrast, covariance[np.ix_(both_rows, both_rows)])
    if len(groups) == 1:
        return groups[0], ()

    sizes = np.array([population.patterns.examinee_count for population in populations])
    shares = sizes / sizes.sum()
    share_variances = shares**2 / [population.patterns.effective_count for population in populations]

    def pool_errors(group_jacobians: Sequence[Floats], values: Floats) -> Floats:
        """Return the errors of the weighted means of ``values``, which has a row for each group."""
        jacobian = np.hstack([share * block for share, block in zip(shares, group_jacobians, strict=True)])
        between_variances = share_variances @ (values - shares @ values) ** 2
        return np.sqrt(apply_delta_method(jacobian, covariance) ** 2 + between_variances)

    pooled = GroupErrors.build_missing(structure)._replace(higher_order=groups[0].higher_order)
    values = np.array([population.parameters.proportions for population in populations])
    proportion_jacobians, prevalence_jacobians = zip(*jacobians, strict=True)
    pooled.proportions[profile_indices] = pool_errors(proportion_jacobians, values[:, profile_indices])
    pooled.prevalence[:] = pool_errors(prevalence_jacobians, values @ structure.mastery_indicators)
    return pooled, tuple(groups)


def apply_delta_method(jacobian: Floats, covariance: Floats) -> Floats:
    """Compute the standard errors of functions of the parameters.

    Parameters
    ----------
    jacobian
        The gradient of one function in each row.
    covariance
        The covariance of the parameters.

    Returns
    -------
    numpy.ndarray
        One standard error for each row.
    """
    return convert_variances(((jacobian @ covariance) * jacobian).sum(axis=1))


def convert_variances(variances: Floats) -> Floats:
    """Convert variances to standard errors.

    Parameters
    ----------
    variances
        The estimated variances.

    Returns
    -------
    numpy.ndarray
        The square roots, with NaN where a variance is zero within rounding error or negative.
    """
    return np.sqrt(np.where(variances > 1e-18, variances, np.nan))
