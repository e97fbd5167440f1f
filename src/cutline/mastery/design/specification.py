"""The arguments of `design`, grouped by topic. `design` documents each field, under the same name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.mastery.callbacks import Selector
from cutline.mastery.constraints import MAX_TEST_LENGTH, Constraints, ItemPool
from cutline.mastery.design.constraint_readers import ContentLimits, read_content_limits, read_enemies
from cutline.mastery.design.cut_scores import Cut
from cutline.mastery.joint_procedure import Combination
from cutline.mastery.loss import ErrorCosts, LossShape
from cutline.mastery.procedure import Lookahead, Selection
from cutline.mastery.rules.registry import Rule
from cutline.numerics.replication import ProgressCallback


@dataclass(frozen=True, kw_only=True)
class ScaleSpecification:
    """The cuts and the prior, which only a mastery test has. None means that the argument was omitted.

    Parameters
    ----------
    cut
        One cut, or several in increasing order.
    levels
        The names of the verdicts, lowest first.
    prior_mean, prior_sd
        The parameters of a normal prior.
    beta_prior
        The shape parameters of a beta prior.
    scale_cut, scale_range, scale_unit
        The scale of reported scores.
    """

    cut: Cut | Sequence[Cut] | Mapping[str, Cut] | None
    levels: Sequence[str] | None
    prior_mean: float | None
    prior_sd: float | None
    beta_prior: tuple[float, float] | None
    scale_cut: int | Sequence[int] | None
    scale_range: tuple[int, int] | None
    scale_unit: float | None


@dataclass(frozen=True, kw_only=True)
class CombinationSpecification:
    """How a multidimensional test combines its abilities. None means that the argument was omitted.

    Parameters
    ----------
    combine
        The shape of the pass region.
    dimension_weights
        The weights of a compensatory test, before normalization.
    min_per_dimension
        The minimum number of items on each dimension.
    """

    combine: Combination | None = None
    dimension_weights: Sequence[float] | Mapping[str, float] | None = None
    min_per_dimension: int | Sequence[int] | Mapping[str, int] | None = None


@dataclass(frozen=True, kw_only=True)
class CostSpecification:
    """The loss function. None means that the argument was omitted.

    Parameters
    ----------
    item_cost
        The cost of administering one item.
    false_pass, false_fail
        The error costs, before broadcasting.
    false_positive, false_negative
        Their synonyms for a diagnostic test.
    loss
        The shape of a mastery test's loss function.
    """

    item_cost: float | None
    false_pass: ErrorCosts
    false_fail: ErrorCosts
    false_positive: ErrorCosts
    false_negative: ErrorCosts
    loss: LossShape | None


@dataclass(frozen=True, kw_only=True)
class TargetSpecification:
    """The error targets, from which a search derives the costs. None means that the argument was omitted.

    Parameters
    ----------
    max_false_pass, max_false_fail
        The maximum error rates.
    targets_at
        The two abilities at which the targets apply, instead of over the prior.
    assurance
        The probability with which the true rates must meet the targets.
    """

    max_false_pass: float | None
    max_false_fail: float | None
    targets_at: tuple[float, float] | None
    assurance: float | None


@dataclass(frozen=True, kw_only=True)
class AlgorithmSpecification:
    """The algorithms for selection and stopping. None means that the builder chooses a default.

    Parameters
    ----------
    select
        The selection criterion.
    rule
        The stopping rule, before normalization.
    lookahead
        The algorithm for the expected loss of continuing.
    horizon
        The number of items that the lookahead plans.
    """

    select: Selection | Selector | None
    rule: Rule
    lookahead: Lookahead | None
    horizon: int | None


@dataclass(frozen=True, kw_only=True)
class ConstraintSpecification:
    """The constraints, before they are read and matched to a bank.

    Parameters
    ----------
    min_items, max_items
        The limits on length. None as ``max_items`` means the size of the bank.
    content
        The limits on content areas, as a mapping or as text.
    areas
        The table that assigns items to content areas.
    enemies
        Groups of enemy items, or a table of them.
    randomesque
        The number of best stages from which each stage is drawn.
    max_exposure
        The maximum exposure rate.
    exposure_by_ability
        Whether ``max_exposure`` applies in each ability stratum.
    """

    min_items: int
    max_items: int | None
    content: ContentLimits | None
    areas: Source | None
    enemies: Source | Iterable[Iterable[str]] | None
    randomesque: int
    max_exposure: float
    exposure_by_ability: bool

    def build_constraints(self, bank: ItemPool, reading: Reading | None) -> Constraints:
        """Read the constraints and apply the defaults that depend on the bank.

        Parameters
        ----------
        bank
            The items, with ``areas`` already assigned.
        reading
            Options for reading a table of enemies.

        Returns
        -------
        Constraints
            Constraints in which every stage is eligible.

        Raises
        ------
        InputError
            If a value is out of range or cannot be parsed.
        """
        min_items = 1 if self.min_items == 0 else self.min_items  # A verdict requires a response.
        max_items = self.max_items
        if max_items is None or (max_items > len(bank) >= min_items and len(bank) <= MAX_TEST_LENGTH):
            max_items = max(min(len(bank), MAX_TEST_LENGTH), min_items)
        content = read_content_limits(self.content, bank)
        return Constraints(
            min_items=min_items,
            max_items=max_items,
            content=content.counts,
            content_shares=content.shares,
            enemies=read_enemies(self.enemies, bank, reading),
            randomesque=self.randomesque,
            max_exposure=float(self.max_exposure),
            exposure_by_ability=self.exposure_by_ability and self.max_exposure < 1,
        )


@dataclass(frozen=True, kw_only=True)
class DesignSpecification:
    """Every argument of `design` except the bank.

    Parameters
    ----------
    scale, costs, targets, algorithms, constraints, combination
        The groups of arguments.
    seed
        The seed of the simulations for error targets and exposure control.
    progress
        Receives the progress of those simulations.
    reading
        Options for reading every table.
    """

    scale: ScaleSpecification
    costs: CostSpecification
    targets: TargetSpecification
    algorithms: AlgorithmSpecification
    constraints: ConstraintSpecification
    combination: CombinationSpecification = CombinationSpecification()
    seed: int
    progress: ProgressCallback | None
    reading: Reading | None
