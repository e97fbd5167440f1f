"""The posterior distribution of a bank's parameters, and its posterior predictive response functions.

A candidate responds to an item once, and given the scale the items' posteriors are independent. The
predictive likelihood of a response pattern is therefore the product of the expected response functions
``E[P_j(xi)]``, and within a testlet the integral of that product over the testlet effect. Following Mislevy,
Wingersky and Sheehan (1994), each expected response function is represented by the nearest curve of its
own family, so that the predictive bank is an ordinary `Bank`.

The error of the scale is shared by all items, so it does not average out within a test. It is kept apart:
an examinee of true ability ``theta`` responds as the predictive bank says for ``origin + unit * theta``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from cutline.irt.bank import MAX_SLOPE, MAX_TESTLET_VARIANCE, Bank
from cutline.irt.thresholds import FIRST_GAP, compute_step_intercepts
from cutline.irt.uncertainty.coordinates import ItemCoordinates
from cutline.irt.uncertainty.empirical_bayes import Hyperprior, NormalLikelihoods
from cutline.irt.uncertainty.expected_curves import fit_expected_curves
from cutline.irt.uncertainty.item_posterior import compute_item_posterior
from cutline.irt.uncertainty.predictive_bank import build_predictive_bank
from cutline.irt.uncertainty.sampling_errors import SamplingErrors, VarianceError, compute_matrix_roots
from cutline.numerics.arrays import Floats

_VARIANCE_HYPERPRIOR = Hyperprior(np.array([0.3]), np.array([0.1]), np.array([0.2]), np.array([2.0]))
"""For ``log(1 + variance)`` of a testlet effect, whose standard error hardly depends on the variance."""


class ScaleDistribution(NamedTuple):
    """The distribution of the scale's error. True ability ``theta`` is at ``origin + unit * theta``.

    Attributes
    ----------
    mean
        The mean of the bank's population, about which the unit stretches the scale.
    origin_sd
        The SD of the position of that mean, in the units of the bank.
    log_unit_sd
        The SD of the logarithm of the unit.
    has_fixed_slopes
        Whether the slopes define the unit, as in the Rasch model. ``unit`` is then an error of the
        population's SD, and does not move a cut.
    """

    mean: float
    origin_sd: float
    log_unit_sd: float
    has_fixed_slopes: bool

    def transform_deviates(self, origin_deviates: Floats, unit_deviates: Floats) -> tuple[Floats, Floats]:
        """Convert independent standard normal deviates to errors of the scale.

        Parameters
        ----------
        origin_deviates, unit_deviates
            Arrays of equal shape.

        Returns
        -------
        origins, units : numpy.ndarray
            The coefficients of each linear map.
        """
        units = np.exp(self.log_unit_sd * unit_deviates)
        return self.mean * (1 - units) + self.origin_sd * origin_deviates, units


class ParameterDraws(NamedTuple):
    """Joint draws from a `BankPosterior`, in the units of the bank. The last axis indexes the draws.

    Attributes
    ----------
    intercepts, slopes, guessing
        Shape (items, draws). A polytomous item's intercept is that of its first step.
    gaps
        The gaps between steps, as in `Bank.slope_intercept_table`, shape (items, gaps, draws).
    testlet_sds
        The SD of each item's testlet effect, shape (items, draws).
    origins, units
        The error of the scale, shape (draws,); see `ScaleDistribution`.
    """

    intercepts: Floats
    slopes: Floats
    guessing: Floats
    gaps: Floats
    testlet_sds: Floats
    origins: Floats
    units: Floats


@dataclass(frozen=True, eq=False)
class BankPosterior:
    """A normal approximation to the posterior of each item and testlet variance, given the scale.

    Parameters
    ----------
    bank
        The calibrated bank.
    means, roots
        The mean, shape (items, width), and a symmetric square root of the covariance, in the coordinates of
        `ItemCoordinates`. The width is that of `Bank.slope_intercept_table`.
    variance_means, variance_sds
        The mean and SD of ``log(1 + variance)`` of each stage's effect, for unit variance of ability.
    scale
        The distribution of the scale's error.
    sample_size
        The size of the pilot that defined the scale; None if the scale is exact.
    """

    bank: Bank
    means: Floats
    roots: Floats
    variance_means: Floats
    variance_sds: Floats
    scale: ScaleDistribution
    sample_size: int | None

    @classmethod
    def from_bank(cls, bank: Bank) -> Self | None:
        """Combine a bank's sampling errors with priors estimated from all its items.

        Parameters
        ----------
        bank
            The bank. Items that no test administers keep their estimates, and do not inform the priors.

        Returns
        -------
        BankPosterior or None
            None if the bank records no sampling errors.
        """
        errors = bank.sampling_errors
        if errors is None:
            return None
        posterior = compute_item_posterior(bank, errors)
        scale_variance = 0.0 if errors.sample_size is None else 1 / errors.sample_size
        scale = ScaleDistribution(
            mean=bank.ability_mean,
            origin_sd=bank.ability_sd * float(np.sqrt(scale_variance)),
            log_unit_sd=float(np.sqrt(scale_variance / 2 + posterior.log_unit_variance)),
            has_fixed_slopes=posterior.has_fixed_slopes,
        )
        return cls(
            bank,
            posterior.means,
            compute_matrix_roots(posterior.covariances),
            *_compute_variance_posterior(bank, errors),
            scale,
            errors.sample_size,
        )

    @cached_property
    def predictive_bank(self) -> Bank:
        """The bank whose curves are the expected response functions. It has no sampling errors."""
        bank = self.bank
        table = fit_expected_curves(bank, self.means, self.roots)
        intercepts, slopes, guessing = table[:, :FIRST_GAP].T
        a = np.clip(slopes / bank.ability_sd, -MAX_SLOPE, MAX_SLOPE)
        step_intercepts = compute_step_intercepts(intercepts, table[:, FIRST_GAP:], bank.max_scores)
        thresholds = bank.ability_mean - step_intercepts / np.where(a != 0, a, np.inf)[:, None]

        # The stage likelihood is linear in the testlet variance to first order, so its mean stands for it.
        deviates = ndtri((np.arange(32) + 0.5) / 32)
        variances = self._restore_variances(deviates).mean(axis=1)
        variance_by_stage = dict(zip((stage.name for stage in bank.stages), variances.tolist(), strict=True))
        testlet_variances = {name: variance_by_stage[name] for name in filter(None, bank.testlets)}
        return build_predictive_bank(bank, (a, thresholds, guessing), testlet_variances)

    def restore_table(self, coordinates: Floats) -> Floats:
        """Convert points of the posterior to standardized parameters.

        Parameters
        ----------
        coordinates
            As in `ItemCoordinates.restore_table`, for all items.

        Returns
        -------
        numpy.ndarray
            The same shape, with the columns of `Bank.slope_intercept_table` on the last axis.
        """
        return ItemCoordinates.from_bank(self.bank).restore_table(coordinates)

    def draw_parameters(self, draw_count: int, generator: np.random.Generator) -> ParameterDraws:
        """Draw banks from the posterior, in antithetic pairs with stratified errors of the scale.

        Parameters
        ----------
        draw_count
            An even number of draws.
        generator
            The source of random numbers.

        Returns
        -------
        ParameterDraws
            The draws.
        """
        bank = self.bank
        pair_count = draw_count // 2

        def reflect_deviates(deviates: Floats) -> Floats:
            return np.concatenate([deviates, -deviates], axis=-1)

        item_deviates = reflect_deviates(generator.standard_normal((*self.means.shape, pair_count)))
        table = self.restore_table(self.means[:, None] + (self.roots @ item_deviates).mT).mT
        intercepts, slopes, guessing = np.ascontiguousarray(table[:, :FIRST_GAP].swapaxes(0, 1))
        guessing = np.minimum(guessing, bank.upper[:, None])
        slopes /= bank.ability_sd
        intercepts -= slopes * bank.ability_mean
        variance_deviates = reflect_deviates(generator.standard_normal((len(bank.stages), pair_count)))
        testlet_sds = np.sqrt(self._restore_variances(variance_deviates))[bank.stage_of_item]

        half_normal = ndtri(0.5 + (np.arange(pair_count) + 0.5) / draw_count)
        unit_deviates = generator.permutation(half_normal) * (-1.0) ** np.arange(pair_count)
        scale_errors = self.scale.transform_deviates(
            reflect_deviates(half_normal), reflect_deviates(unit_deviates)
        )
        return ParameterDraws(intercepts, slopes, guessing, table[:, FIRST_GAP:], testlet_sds, *scale_errors)

    def simulate_larger_pilot(self, size_ratio: float, generator: np.random.Generator) -> Self:
        """Draw a posterior that a larger pilot could give: variances shrink, and means take up the remainder.

        Parameters
        ----------
        size_ratio
            The size of the larger pilot divided by that of the actual one; at least 1.
        generator
            The source of random numbers.

        Returns
        -------
        BankPosterior
            The simulated posterior.
        """
        retained = float(np.sqrt(1 / size_ratio))
        resolved = np.sqrt(1 - retained**2)
        item_shifts = np.matvec(self.roots, generator.standard_normal(self.means.shape))
        variance_shifts = self.variance_sds * generator.standard_normal(len(self.variance_sds))
        return replace(
            self,
            means=self.means + resolved * item_shifts,
            roots=retained * self.roots,
            variance_means=self.variance_means + resolved * variance_shifts,
            variance_sds=retained * self.variance_sds,
            scale=self.scale._replace(
                origin_sd=retained * self.scale.origin_sd, log_unit_sd=retained * self.scale.log_unit_sd
            ),
            sample_size=self.sample_size and round(self.sample_size * size_ratio),
        )

    def _restore_variances(self, deviates: Floats) -> Floats:
        """Return each stage's variance at these normal deviates, in the bank's units: (stages, deviates)."""
        logarithms = np.clip(self.variance_means[:, None] + self.variance_sds[:, None] * deviates, 0, 100)
        return np.minimum(np.expm1(logarithms) * self.bank.ability_sd**2, MAX_TESTLET_VARIANCE)


def _compute_variance_posterior(bank: Bank, errors: SamplingErrors) -> tuple[Floats, Floats]:
    """Return the posterior mean and SD of ``log(1 + variance)`` for each stage."""
    pilot_variance = (bank.ability_sd * errors.pilot_sd_ratio) ** 2
    exact = VarianceError(0.0, 0.0)
    offsets, standard_errors = np.array(
        [errors.variance_errors.get(stage.name, exact) for stage in bank.stages]
    ).T
    variances = np.maximum(np.array([stage.sd**2 for stage in bank.stages]) + offsets, 0) / pilot_variance
    log_errors = standard_errors / pilot_variance / (1 + variances)
    no_prior = np.zeros((len(variances), 1))
    likelihoods = NormalLikelihoods(
        np.log1p(variances)[:, None],
        log_errors[:, None, None] ** 2,
        no_prior,
        no_prior,
        log_errors[:, None] > 0,
    )
    posterior = likelihoods.compute_posterior(_VARIANCE_HYPERPRIOR)
    return posterior.means[:, 0], np.sqrt(posterior.covariances[:, 0, 0])
