"""Prior distributions of ability, and the scale on which each reports it.

Every computation uses a *latent* ability on the logit scale. Cuts, losses and estimates use the *reporting*
scale. Under `Normal` the two are identical. Under `Beta` (Vos 1999) a candidate has one probability of a
correct response to every item, the logistic function of the latent ability, and that is the reporting scale.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, betaln, expit, log_expit, logit, ndtr

from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import build_ability_grid
from cutline.numerics.arrays import Floats

_LOG_TAIL_PROBABILITY = -18
"""The approximate log of the posterior probability that a beta grid omits in each tail."""
_MIN_NODES_PER_SIDE = 8


class AbilityPrior(ABC):
    """The operations that a mastery test needs from a prior. Each prior also has ``mean`` and ``sd``."""

    @abstractmethod
    def to_reporting_scale(self, latent: Floats) -> Floats:
        """Convert latent abilities to the scale of cuts and estimates.

        Parameters
        ----------
        latent
            Abilities on the logit scale.

        Returns
        -------
        numpy.ndarray
            An array of the same shape.
        """

    @abstractmethod
    def to_latent_scale(self, reported: Floats) -> Floats:
        """Invert `to_reporting_scale`.

        Parameters
        ----------
        reported
            Abilities on the reporting scale.

        Returns
        -------
        numpy.ndarray
            Finite abilities on the logit scale.
        """

    @abstractmethod
    def compute_log_density(self, latent: Floats) -> Floats:
        """Compute the log density of the latent ability, up to a constant.

        Parameters
        ----------
        latent
            Abilities on the logit scale.

        Returns
        -------
        numpy.ndarray
            An array of the same shape.
        """

    @abstractmethod
    def match_quantiles(self, deviates: Floats) -> Floats:
        """Transform standard normal deviates to latent abilities with this distribution.

        Parameters
        ----------
        deviates
            Values on the standard normal scale.

        Returns
        -------
        numpy.ndarray
            The latent abilities at the same quantiles.
        """

    @abstractmethod
    def build_grid(self, bank: Bank, max_items: int, anchor: float) -> Floats:
        """Build equally spaced latent abilities that resolve every attainable posterior.

        Parameters
        ----------
        bank
            The items that may be administered.
        max_items
            The maximum number of responses in a posterior.
        anchor
            A latent ability that lies a whole number of steps from every node.

        Returns
        -------
        numpy.ndarray
            The nodes, in increasing order.

        Raises
        ------
        InputError
            If the grid would need too many nodes.
        """


@dataclass(frozen=True)
class Normal(AbilityPrior):
    """A normal prior on the scale of the bank's difficulties.

    Parameters
    ----------
    mean, sd
        The mean and standard deviation of ability.
    """

    mean: float
    sd: float

    def to_reporting_scale(self, latent: Floats) -> Floats:
        return latent

    def to_latent_scale(self, reported: Floats) -> Floats:
        return reported

    def compute_log_density(self, latent: Floats) -> Floats:
        return -0.5 * ((latent - self.mean) / self.sd) ** 2

    def match_quantiles(self, deviates: Floats) -> Floats:
        return self.mean + self.sd * deviates

    def build_grid(self, bank: Bank, max_items: int, anchor: float) -> Floats:
        return build_ability_grid(
            build_bank_items(bank),
            bank.effects,
            max_items,
            (self.mean, self.sd),
            spacing=0.6,
            anchor=anchor,
            max_spacing=self.sd / 8,
        )


@dataclass(frozen=True)
class Beta(AbilityPrior):
    """A beta prior on the true proportion correct, for dichotomous and exchangeable items.

    Parameters
    ----------
    alpha, beta
        The shape parameters.

    Raises
    ------
    InputError
        If a shape parameter is outside the range 0.1 to 1,000.
    """

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        if not (0.1 <= self.alpha <= 1_000 and 0.1 <= self.beta <= 1_000):
            raise InputError(
                f"beta_prior is ({self.alpha:g}, {self.beta:g}); give two numbers from 0.1 to 1,000."
            )

    @property
    def mean(self) -> float:
        """The prior mean of the true proportion correct."""
        return self.alpha / (self.alpha + self.beta)

    @property
    def sd(self) -> float:
        """The prior standard deviation of the true proportion correct."""
        return float(np.sqrt(self.mean * (1 - self.mean) / (self.alpha + self.beta + 1)))

    def to_reporting_scale(self, latent: Floats) -> Floats:
        return expit(latent)

    def to_latent_scale(self, reported: Floats) -> Floats:
        return logit(np.clip(reported, 1e-15, 1 - 1e-15))

    def compute_log_density(self, latent: Floats) -> Floats:
        return self.alpha * log_expit(latent) + self.beta * log_expit(-latent)

    def match_quantiles(self, deviates: Floats) -> Floats:
        return self.to_latent_scale(betaincinv(self.alpha, self.beta, ndtr(deviates)))

    def build_grid(self, bank: Bank, max_items: int, anchor: float) -> Floats:
        alpha, beta = self.alpha, self.beta
        # The heaviest tails are those of the posteriors after all incorrect and all correct responses.
        lower = (betaln(alpha, beta + max_items) + _LOG_TAIL_PROBABILITY) / alpha
        upper = -(betaln(alpha + max_items, beta) + _LOG_TAIL_PROBABILITY) / beta
        step = min(1.2 / np.sqrt(alpha + beta + max_items), 0.2)
        first_index = min(np.floor((lower - anchor) / step), -_MIN_NODES_PER_SIDE)
        last_index = max(np.ceil((upper - anchor) / step), _MIN_NODES_PER_SIDE)
        return anchor + step * np.arange(first_index, last_index + 1)


type Prior = Normal | Beta
"""The priors that a saved test may contain."""
