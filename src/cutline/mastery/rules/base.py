"""The protocol of a stopping rule.

To add a rule, subclass `StoppingRule` as a frozen dataclass in a new module of this package, and list the
class in `registry.RULE_CLASSES`. The engine enforces length, content and exposure constraints under any rule.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from cutline.errors import require_range
from cutline.irt.bank import MAX_ABILITY
from cutline.mastery.ability_grid import AbilityGrid
from cutline.mastery.callbacks import State
from cutline.mastery.rules.tuning import RuleTuning
from cutline.numerics.arrays import Bools, Floats, Ints

MIN_PROBABILITY = 1e-300
"""The floor that is applied to a probability before its logarithm is taken."""


@dataclass(frozen=True)
class ScoreWeights:
    """The definition of a weighted score: each stage adds its log-likelihood ratio, in whole units.

    Parameters
    ----------
    hypotheses
        The two latent abilities of the ratio, in increasing order.
    unit
        The log-likelihood ratio that one point of the score represents.

    Raises
    ------
    InputError
        If a value is out of range.
    """

    hypotheses: tuple[float, float]
    unit: float

    def __post_init__(self) -> None:
        for ability in self.hypotheses:
            require_range("hypotheses", ability, -MAX_ABILITY, MAX_ABILITY)
        require_range("unit", self.unit, 1e-12, 1e6)


@dataclass(frozen=True, eq=False)
class RuleInputs:
    """What a stopping rule knows about a batch of candidates.

    Parameters
    ----------
    posteriors
        Posterior probabilities, shape (candidates, latent states).
    log_prior
        The log prior of each latent state, up to a constant.
    grid
        The ability grid; None in a diagnostic test, whose latent states are attribute profiles.
    levels
        The names of the verdicts, lowest first.
    min_loss_verdicts
        For each candidate, the index in ``levels`` of the verdict with the minimum posterior expected loss.
    stopping_risk
        The expected loss of that verdict, reduced by the tolerance within which two losses are tied.
    continuation_risk
        The expected loss of continuing, without the cost of the items already administered. It is valid
        only if the rule sets ``needs_continuation_risk``, and may then be a bound that lies on the same
        side of ``stopping_risk`` as the exact value.
    can_continue
        Whether the constraints permit another stage.
    statistics
        Shape (candidates, 2): the weighted score, and the information at the cut. It has no columns unless
        the rule's `StoppingRule.get_score_weights` defines a score.
    iterate_states
        Yields each candidate's `State`. It builds Python objects for each candidate, so it is slow.
    """

    posteriors: Floats
    log_prior: Floats
    grid: AbilityGrid | None
    levels: tuple[str, ...]
    min_loss_verdicts: Ints
    stopping_risk: Floats
    continuation_risk: Floats
    can_continue: Bools
    statistics: Floats
    iterate_states: Callable[[], Iterator[State]]

    def get_grid(self) -> AbilityGrid:
        """Return the ability grid, for a rule that sets ``needs_ability_scale``.

        Returns
        -------
        AbilityGrid
            The grid on which ``posteriors`` is tabulated.

        Raises
        ------
        TypeError
            If the test is diagnostic.
        """
        if self.grid is None:
            raise TypeError("grid is None in a diagnostic test; set needs_ability_scale = True on the rule.")
        return self.grid

    def compute_log_likelihoods(self, state_indices: Ints | slice = slice(None)) -> Floats:
        """Compute the log-likelihood of each candidate's responses, up to a constant per candidate.

        Parameters
        ----------
        state_indices
            Indices of latent states, of any shape; by default all states.

        Returns
        -------
        numpy.ndarray
            Shape (candidates, *state_indices.shape). A posterior below `MIN_PROBABILITY` is raised to it.
        """
        posteriors = np.maximum(self.posteriors[:, state_indices], MIN_PROBABILITY)
        return np.log(posteriors) - self.log_prior[state_indices]


class RuleDecision(NamedTuple):
    """A stopping rule's decision for each candidate of a batch.

    Attributes
    ----------
    verdicts
        The index of the level that the candidate receives if the test ends now.
    should_stop
        Whether the rule's stopping criterion is met.
    """

    verdicts: Ints
    should_stop: Bools


class StoppingRule(ABC):
    """A criterion for ending a test and classifying the candidate.

    The dataclass fields of a subclass are its settings. A rule with settings also declares ``name`` as a
    ``Literal`` field and is saved as a JSON object. A rule without fields is saved as its name.
    """

    needs_continuation_risk: ClassVar[bool] = False
    """Whether `decide` reads ``continuation_risk``. Only then do ``item_cost`` and the lookahead affect the
    test: the lookahead may choose among stages, and a design requires ``item_cost`` or error targets."""
    needs_ability_scale: ClassVar[bool] = False
    """Whether `decide` reads the ability grid, which excludes diagnostic tests."""
    is_fixed_length: ClassVar[bool] = False
    """Whether the rule never stops before ``max_items``."""
    uses_prior: ClassVar[bool] = True
    """Whether the prior may count for or against a candidate."""
    is_callback: ClassVar[bool] = False
    """Whether `decide` runs a user's function, which reads each candidate's responses and cannot be saved."""
    stop_reason: ClassVar[Literal["expected loss", "stopping rule"]] = "stopping rule"
    """The ``reason`` that a step reports when the rule, and not a constraint, determines the action."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of the ``rule`` argument that selects this rule, as output shows it."""

    @abstractmethod
    def decide(self, inputs: RuleInputs) -> RuleDecision:
        """Classify each candidate, and decide whether their test should stop.

        Parameters
        ----------
        inputs
            The posteriors and risks of a batch of candidates. The arrays must not be modified.

        Returns
        -------
        RuleDecision
            One entry per candidate, which must not depend on the other candidates of the batch.
        """

    @abstractmethod
    def describe(self) -> str:
        """Describe the stopping criterion for a design's summary.

        Returns
        -------
        str
            One sentence whose subject, "It", is the test.
        """

    def get_tuning_parameters(self) -> RuleTuning | None:
        """Return the parametrization by which a search trades test length against error rates.

        Returns
        -------
        RuleTuning or None
            None if the rule supports neither error targets nor the trade-off curve.
        """
        return None

    def get_score_weights(self) -> ScoreWeights | None:
        """Return the definition of the weighted score that `decide` reads from ``statistics``.

        Returns
        -------
        ScoreWeights or None
            None if the rule reads no such score.
        """
        return None

    def get_settings(self) -> dict[str, Any]:
        """Return the rule's settings for JSON output.

        Returns
        -------
        dict
            Field names and values, ``name`` included; empty for a rule without settings.
        """
        return dict(vars(self))

    def validate_cuts(self, cuts: tuple[float, ...], ability_range: tuple[float, float]) -> None:
        """Check that the rule's settings suit the cuts of a mastery test. By default all do.

        Parameters
        ----------
        cuts
            The cuts on the reporting scale, in increasing order.
        ability_range
            The open interval of abilities that the grid resolves.

        Raises
        ------
        InputError
            If the rule would evaluate an ability outside ``ability_range``.
        """
        return
