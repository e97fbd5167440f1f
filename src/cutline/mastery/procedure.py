"""The settings that determine how a test selects stages and stops. They are saved as ``rules``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, get_args

from pydantic import Field

from cutline.errors import InputError, require_choice, require_count
from cutline.mastery.callbacks import Selector
from cutline.mastery.constraints import MAX_TEST_LENGTH, Constraints
from cutline.mastery.loss import Loss
from cutline.mastery.priors import Prior
from cutline.mastery.reporting_scale import ReportingScale
from cutline.mastery.rules.base import StoppingRule
from cutline.mastery.rules.registry import Rule, resolve_rule

Selection = Literal["cut", "eap", "variance", "in-order", "random", "expected-loss"]
Lookahead = Literal["sum-score", "pattern", "tree"]


@dataclass(frozen=True)
class Procedure:
    """The settings that mastery tests and diagnostic tests have in common.

    Parameters
    ----------
    levels
        The names of the verdicts, lowest first.
    select
        The name of a selection criterion, or a user's function.
    rule
        The stopping rule in its saved form. Code reads `stopping_rule` instead.
    lookahead
        The algorithm that computes the expected loss of continuing.
    horizon
        The number of items that the lookahead plans, beyond those that the minimums still require.
    constraints
        The constraints on length, content and exposure.

    Raises
    ------
    InputError
        If ``levels``, ``select`` or ``horizon`` is invalid.
    """

    levels: tuple[str, ...]
    select: Selection | Selector
    rule: Rule
    lookahead: Lookahead
    horizon: int
    constraints: Constraints

    def __post_init__(self) -> None:
        if not callable(self.select):
            require_choice("select", self.select, get_args(Selection))
        require_count("horizon", self.horizon, 1, MAX_TEST_LENGTH)
        valid_names = set(self.levels) - {"continue", ""}
        if len(self.levels) < 2 or len(valid_names) < len(self.levels):
            raise InputError(
                f"levels is {self.levels}; give at least two different names, none empty or 'continue'."
            )

    @cached_property
    def stopping_rule(self) -> StoppingRule:
        """The object that implements ``rule``."""
        return resolve_rule(self.rule)

    @property
    def actions(self) -> tuple[str, ...]:
        """The level names followed by ``"continue"``, which therefore has the index -1."""
        return (*self.levels, "continue")

    @property
    def is_randomized(self) -> bool:
        """Whether two candidates with identical responses may receive different items."""
        constraints = self.constraints
        return self.select == "random" or constraints.randomesque > 1 or bool(constraints.eligibility)

    @property
    def has_callbacks(self) -> bool:
        """Whether selection or stopping calls a user's function."""
        return callable(self.select) or self.stopping_rule.is_callback


@dataclass(frozen=True)
class MasteryProcedure(Procedure):
    """The settings of a mastery test: those of `Procedure`, with a loss function and a prior.

    Parameters
    ----------
    loss
        The cuts and costs.
    prior
        The prior distribution of ability.
    scale
        The scale of reported scores, if any. It affects no decision.

    Raises
    ------
    InputError
        If ``select``, ``lookahead`` or ``levels`` is inconsistent with the other settings.
    """

    loss: Loss
    prior: Prior
    scale: Annotated[ReportingScale | None, Field(exclude_if=lambda scale: scale is None)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("lookahead", self.lookahead, ("sum-score", "pattern"))
        if self.select == "expected-loss":
            raise InputError(
                "select is 'expected-loss', which only a diagnostic test accepts. To select by expected loss"
                " in a mastery test, omit select and set lookahead to 'pattern'."
            )
        level_count = len(self.loss.cuts) + 1
        if len(self.levels) != level_count:
            raise InputError(
                f"levels is {self.levels}; give {level_count} names, one more than the cuts, lowest first."
            )
        if self.scale and len(self.scale.cut_scores) != len(self.loss.cuts):
            raise InputError(
                f"scale has the cut scores {list(self.scale.cut_scores)}; give one for each cut,"
                f" {len(self.loss.cuts)} in all."
            )
        if self.lookahead == "pattern" and not self.stopping_rule.needs_continuation_risk:
            raise InputError(
                f"lookahead is 'pattern', but rule {self.stopping_rule.name!r} does not use the expected loss"
                " of continuing. Omit lookahead or rule."
            )
