"""The interface of a latent state space: its verdicts, how they are reported, and its simulated population.

The states are a grid of abilities in a mastery test, and the permitted profiles in a diagnostic test. In
both, a verdict consists of binary *classifications*: one at each cut, or one on each attribute.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cutline.mastery.ability_grid import AbilityGrid
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.reporting_scale import ScaledScore
from cutline.numerics.arrays import Bools, Floats, Ints


class Skill(NamedTuple):
    """The classification of one attribute in a diagnostic test."""

    attribute: str
    """The name of the attribute."""
    mastered: bool
    """Whether the verdict classifies the attribute as mastered."""
    probability: float
    """The posterior probability of mastery."""
    ready: bool
    """Whether the attribute is not mastered although every prerequisite is."""


class DimensionEstimate(NamedTuple):
    """One ability in a multidimensional test. Its estimates are None until it has a response."""

    dimension: str
    """The name of the dimension."""
    answers: int
    """The number of responses to its items."""
    theta: float | None
    """The posterior mean, which also draws on the correlated dimensions."""
    sd: float | None
    """The posterior SD."""
    p_above: float | None
    """The posterior probability that it reaches its cut; None in a compensatory test."""


class StateGroups(NamedTuple):
    """Candidates' true states, grouped for reporting."""

    reported_states: np.ndarray
    """Each candidate's ability on the reporting scale, or the name of their profile."""
    label_columns: dict[str, Any]
    """Columns that identify the groups, with one row per group."""
    group_indices: Ints
    """Each candidate's group."""


class StateSpace(ABC):
    """A finite set of latent states, and the classifications that a test makes about them.

    Attributes
    ----------
    states
        The value of each state as user callbacks receive it.
    classification_names
        The name of each classification.
    tail_weights
        Shape (classifications, states): weights whose product with a posterior is the probability that the
        true classification is positive.
    verdict_classifications
        Shape (verdicts, classifications): whether each verdict makes each classification positive.
    accuracy_weights
        Shape (verdicts, states): weights whose product with a posterior is the probability that the verdict
        is correct.
    grid
        The ability grid that stopping rules read; None if the states are not abilities.
    ties_favor_lowest
        Whether a tie in expected loss goes to the lowest verdict instead of the highest.
    """

    states: Floats
    classification_names: tuple[str, ...]
    tail_weights: Floats
    verdict_classifications: Bools
    accuracy_weights: Floats
    grid: AbilityGrid | None = None
    ties_favor_lowest = False

    @abstractmethod
    def summarize_posterior(self, posteriors: Floats) -> tuple[Floats, Floats, Floats]:
        """Compute each candidate's ``p_master``, ``theta`` and ``sd``.

        Parameters
        ----------
        posteriors
            Shape (candidates, states).

        Returns
        -------
        tuple of numpy.ndarray
            The probability of the highest level, and the mean and SD of ability (NaN if there is no scale).
        """

    @abstractmethod
    def build_result_columns(self, posteriors: Floats, verdicts: Ints) -> dict[str, Any]:
        """Build the columns of `decide` that depend on the state space.

        Parameters
        ----------
        posteriors
            Shape (candidates, states).
        verdicts
            The index of each candidate's verdict if the test ends now.

        Returns
        -------
        dict
            Arrays with one element per candidate, by column name.
        """

    def compute_scaled_score(self, posterior: Floats, verdict: int) -> ScaledScore | None:
        """Compute one candidate's score on the reporting scale.

        Parameters
        ----------
        posterior
            The probability of each state.
        verdict
            The index of the verdict.

        Returns
        -------
        ScaledScore or None
            None unless the test has a reporting scale.
        """
        return None

    def resolve_posteriors(self, posteriors: Floats, statistics: Floats) -> Floats:
        """Complete the posteriors of a batch, for a state space that derives them from statistics.

        Parameters
        ----------
        posteriors
            Shape (candidates, states): the normalized products of the prior and the likelihoods.
        statistics
            As in `RuleInputs`.

        Returns
        -------
        numpy.ndarray
            By default ``posteriors`` itself.
        """
        return posteriors

    def describe_dimensions(self, posterior: Floats) -> tuple[DimensionEstimate, ...]:
        """Describe one candidate's ability on each dimension.

        Parameters
        ----------
        posterior
            One row of `resolve_posteriors`.

        Returns
        -------
        tuple of DimensionEstimate
            Empty unless the test is multidimensional.
        """
        return ()

    def describe_skills(self, posterior: Floats, verdict: int) -> tuple[Skill, ...]:
        """Describe one candidate's classification on each attribute.

        Parameters
        ----------
        posterior
            The probability of each state.
        verdict
            The index of the verdict.

        Returns
        -------
        tuple of Skill
            Empty unless the test is diagnostic.
        """
        return ()

    @abstractmethod
    def simulate_candidates(self, candidate_count: int, seed: int) -> Candidates:
        """Draw candidates from the prior.

        Parameters
        ----------
        candidate_count
            The number of candidates.
        seed
            The seed of their states and responses.

        Returns
        -------
        Candidates
            Candidates who respond according to the bank.
        """

    @abstractmethod
    def simulate_strata(self, candidate_count: int, seed: int) -> Iterator[Candidates]:
        """Draw groups of candidates at fixed states that together span the population.

        Parameters
        ----------
        candidate_count
            The number of candidates in each group.
        seed
            The seed of their responses.

        Yields
        ------
        Candidates
            Candidates with the same true state.
        """

    @abstractmethod
    def evaluate_outcomes(
        self, true_states: Floats, classifications: Bools, item_counts: Ints
    ) -> tuple[Bools, Floats]:
        """Compare the outcomes of completed tests with the candidates' true states.

        Parameters
        ----------
        true_states
            `Candidates.abilities`.
        classifications
            Shape (candidates, classifications): the classifications that the test made.
        item_counts
            The length of each candidate's test.

        Returns
        -------
        true_classifications : numpy.ndarray
            With the shape of ``classifications``.
        losses : numpy.ndarray
            The loss incurred for each candidate, including the cost of items.
        """

    @abstractmethod
    def group_true_states(self, true_states: Floats) -> StateGroups:
        """Group candidates by true state, for conditional performance figures.

        Parameters
        ----------
        true_states
            `Candidates.abilities`.

        Returns
        -------
        StateGroups
            The nonempty groups.
        """
