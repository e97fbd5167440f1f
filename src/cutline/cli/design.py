"""The ``cutline design`` command."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import cutline
from cutline.cli.common_options import MULTIPLE_VALUES, ReadingOptions
from cutline.cli.output import OutputOptions
from cutline.cli.progress import show_progress
from cutline.errors import InputError

_RULES_BY_SETTING = frozendict(
    delta=("sprt", "glr"),
    alpha=("sprt", "glr"),
    beta=("sprt", "glr"),
    confidence=("interval",),
    abilities=("minimax",),
)
"""The options that configure a stopping rule, and the values of --rule that accept each."""
_RULE_CLASS_NAMES = frozendict(sprt="Sprt", glr="Glr", interval="Interval", minimax="Minimax")
"""The class in `cutline` that takes each rule's settings."""


@Parameter(name="*", group="Cuts (specify one kind)")
@dataclass(frozen=True)
class CutOptionGroup:
    """The cut scores between the classification levels.

    Parameters
    ----------
    cut
        The lowest ability that counts as mastery. For more than two levels, several in increasing order.
    cut_percent
        The cut as the percent correct that is expected on the whole bank; with partial credit, of its points.
    new_standard
        Accept --cut-percent on a bank that has grown. To keep a test's standard, use redesign instead.
    angoff
        The cut from a table of judges' ratings.
    angoff_unit
        Whether ratings of partial-credit items are expected points, or proportions or percents of the points.
    levels
        The names of the levels, lowest first.
    """

    cut: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    cut_percent: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    new_standard: bool = False
    angoff: Annotated[list[Path] | None, MULTIPLE_VALUES] = None
    angoff_unit: Literal["points", "proportion"] | None = None
    levels: Annotated[list[str] | None, MULTIPLE_VALUES] = None

    def build_cuts(self) -> list[Any] | None:
        """Convert the options to the argument ``cut`` of `cutline.design`.

        Returns
        -------
        list or None
            Abilities, `PercentCorrect` objects or `Angoff` objects; None if no cut was specified.

        Raises
        ------
        InputError
            If cuts of more than one kind were specified, or ``angoff_unit`` without ``angoff``.
        """
        values_by_option = {"--cut": self.cut, "--cut-percent": self.cut_percent, "--angoff": self.angoff}
        specified_options = [option for option, values in values_by_option.items() if values]
        if len(specified_options) > 1:
            raise InputError(
                f"{' and '.join(specified_options)} each define the cuts. Specify only one of them."
            )
        if self.angoff_unit and not self.angoff:
            raise InputError(
                f"--angoff-unit is {self.angoff_unit}, but --angoff is missing. Give the ratings."
            )
        if self.cut_percent:
            return [cutline.PercentCorrect(percent, self.new_standard) for percent in self.cut_percent]
        if self.angoff:
            return [cutline.Angoff(path, self.angoff_unit) for path in self.angoff]
        return self.cut or None


@Parameter(name="*", group="Several dimensions")
@dataclass(frozen=True)
class CombinationOptionGroup:
    """How the abilities of a multidimensional bank combine. The fields are keywords of `cutline.design`.

    Parameters
    ----------
    combine
        Require every ability to reach its cut (conjunctive), or their weighted sum (compensatory). Give one
        cut for all dimensions, or one for each in the bank's order.
    dimension_weights
        The weights of that sum, in the bank's order; by default equal.
    min_per_dimension
        The minimum number of items on every dimension, 1 by default; or one for each.
    """

    combine: Literal["conjunctive", "compensatory"] | None = None
    dimension_weights: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    min_per_dimension: Annotated[list[int] | None, MULTIPLE_VALUES] = None


@Parameter(name="*", group="Reporting scale")
@dataclass(frozen=True)
class ScaleOptionGroup:
    """The scale of reported scores. The fields are keywords of `cutline.design`.

    Parameters
    ----------
    scale_cut
        Report scores on a scale on which the cut is this whole number, such as 700; or one for each cut.
    scale_range
        The lowest and highest score; by default about four SDs of ability beyond the cuts.
    scale_unit
        The points per unit of ability; by default from the range, or from the size of the cut score.
    """

    scale_cut: Annotated[list[int] | None, MULTIPLE_VALUES] = None
    scale_range: tuple[int, int] | None = None
    scale_unit: float | None = None


@Parameter(name="*", group="Loss (specify costs or error targets)")
@dataclass(frozen=True)
class LossOptionGroup:
    """The loss function, or the error targets that determine it. The fields are keywords of `cutline.design`.

    Parameters
    ----------
    item_cost
        The cost of administering one item, in the unit of the two error costs.
    false_pass
        The cost of passing a nonmaster, 1 by default; or one for each cut.
    false_fail
        The cost of failing a master, 1 by default; or one for each cut.
    false_positive
        In a diagnostic test, the cost of wrongly classifying an attribute as mastered, 1 by default; or one
        for each attribute. The same as --false-pass.
    false_negative
        In a diagnostic test, the cost of the reverse error. The same as --false-fail.
    loss
        Linear loss, the default with costs, multiplies an error's cost by the distance from the cut.
    max_false_pass
        The maximum proportion of nonmasters who pass, such as 0.05.
    max_false_fail
        The maximum proportion of masters who fail.
    targets_at
        Apply the two targets at these abilities, one below the cut and one above. With costs and
        --rule minimax, errors between them cost almost nothing.
    assurance
        Meet the targets with this probability, such as 0.9, over the uncertainty of the item parameters.
    """

    item_cost: float | None = None
    false_pass: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    false_fail: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    false_positive: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    false_negative: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    loss: Literal["linear", "threshold"] | None = None
    max_false_pass: float | None = None
    max_false_fail: float | None = None
    targets_at: tuple[float, float] | None = None
    assurance: float | None = None


@Parameter(name="*", group="Constraints")
@dataclass(frozen=True)
class ConstraintOptionGroup:
    """The length, content and exposure constraints. The fields are keywords of `cutline.design`.

    Parameters
    ----------
    min_items
        The minimum test length.
    max_items
        The maximum test length; by default the whole bank.
    content
        The number of items in each content area, such as "algebra=3..8, geometry=2.., proofs=..4", or
        their share of the test's length, such as "algebra=20%..30%".
    areas
        A table of item and content, if the bank has no content areas.
    enemies
        A table of item and enemy, or of item and group. No candidate receives two enemies.
    randomesque
        Draw each testlet at random from this many of the best.
    max_exposure
        The maximum proportion of candidates who receive any one item.
    exposure_by_ability
        Apply that maximum at every ability, and not only on average over the prior.
    exposure_by_profile
        In a diagnostic test, apply that maximum for each of the 32 most probable profiles.
    """

    min_items: int = 1
    max_items: int | None = None
    content: str | None = None
    areas: Path | None = None
    enemies: Path | None = None
    randomesque: int = 1
    max_exposure: float = 1.0
    exposure_by_ability: bool = False
    exposure_by_profile: bool = False


@Parameter(name="*", group="Method")
@dataclass(frozen=True)
class MethodOptionGroup:
    """The selection rule, the stopping rule and the prior.

    Parameters
    ----------
    select
        Select the testlet most informative at the cut (the default) or at the estimate, or the one that
        minimizes the posterior variance; or select in order or at random.
    rule
        The stopping rule. Minimax minimizes the largest risk over ability or, with error targets and
        --targets-at, the largest expected length. The beta-binomial rule needs only a list of items, and a
        cut such as 0.7.
    lookahead
        By default pattern for a small bank, if costs are specified and --select is not.
    horizon
        The number of items in the lookahead. By default all under specified costs, and otherwise 20.
    delta
        For sprt and glr: the distance from the cut to each hypothesis, 0.1 by default.
    alpha
        For sprt and glr: the nominal false-pass rate there, 0.05 by default.
    beta
        For sprt and glr: the nominal false-fail rate there, 0.05 by default.
    confidence
        For interval: the confidence level, 0.95 by default.
    abilities
        For minimax: take the maximum over these abilities only.
    prior_mean
        The candidates' mean ability; by default the bank's.
    prior_sd
        The SD of their ability; by default the bank's.
    beta_prior
        For beta-binomial: the two parameters of the prior, 1 1 by default.
    seed
        The seed of the simulations for exposure control, and for error targets that need them.
    """

    select: Literal["cut", "eap", "variance", "in-order", "random"] | None = None
    rule: Literal["bayes", "sprt", "glr", "interval", "fixed", "minimax", "beta-binomial"] = "bayes"
    lookahead: Literal["sum-score", "pattern"] | None = None
    horizon: int | None = None
    delta: float | None = None
    alpha: float | None = None
    beta: float | None = None
    confidence: float | None = None
    abilities: Annotated[list[float] | None, MULTIPLE_VALUES] = None
    prior_mean: float | None = None
    prior_sd: float | None = None
    beta_prior: tuple[float, float] | None = None
    seed: int = 0

    def build_arguments(self) -> dict[str, Any]:
        """Convert the options to keyword arguments of `cutline.design`.

        Returns
        -------
        dict
            The fields, with any settings of the stopping rule folded into a rule object under ``rule``.

        Raises
        ------
        InputError
            If a setting does not apply to ``rule``.
        """
        arguments = asdict(self)
        rule_settings = {}
        for name, accepting_rules in _RULES_BY_SETTING.items():
            value = arguments.pop(name)
            if value is None:
                continue
            if self.rule not in accepting_rules:
                raise InputError(
                    f"--{name} requires --rule {' or '.join(accepting_rules)}, but the rule is {self.rule}."
                    f" Change --rule, or omit --{name}."
                )
            rule_settings[name] = value
        if rule_settings:
            rule_class = getattr(cutline, _RULE_CLASS_NAMES[self.rule])
            arguments["rule"] = rule_class(**rule_settings)
        return arguments


def run_design(
    bank: Path,
    /,
    *,
    cut_options: CutOptionGroup = CutOptionGroup(),
    combination: CombinationOptionGroup = CombinationOptionGroup(),
    scale_options: ScaleOptionGroup = ScaleOptionGroup(),
    loss_options: LossOptionGroup = LossOptionGroup(),
    constraints: ConstraintOptionGroup = ConstraintOptionGroup(),
    method: MethodOptionGroup = MethodOptionGroup(),
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Design a variable-length mastery test or diagnostic test. Save it with --out.

    Parameters
    ----------
    bank
        A saved calibration, or a table of item, a, b and c. For a diagnostic test, a saved diagnosis.
    cut_options
        The cut scores and the names of the levels.
    combination
        The pass region of a multidimensional test.
    scale_options
        The scale of reported scores.
    loss_options
        The costs or the error targets.
    constraints
        The length, content and exposure constraints.
    method
        The selection rule, the stopping rule and the prior.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    input_paths = (bank, constraints.areas, constraints.enemies, *(cut_options.angoff or ()))
    output.validate_paths(*input_paths, allow_tables=False, reading=reading)
    arguments = asdict(scale_options) | asdict(loss_options) | asdict(constraints) | method.build_arguments()
    arguments |= asdict(combination)
    cuts = cut_options.build_cuts()
    with show_progress("Designing") as progress:
        test = cutline.design(
            bank, cut=cuts, levels=cut_options.levels, **arguments, progress=progress, reading=reading
        )
    output.write_result(test, save_json=test.save)
