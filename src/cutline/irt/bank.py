"""A calibrated bank of dichotomous and polytomous items with testlet effects.

::

    logistic   P(1 | xi) = c + (upper - c) logistic(a (xi - b))      without the scaling constant 1.7
    gpcm       log(P(k | xi) / P(k - 1 | xi)) = a (xi - b_k)         Muraki (1992)
    graded     logit P(score >= k | xi) = a (xi - b_k)               Samejima (1969)

    xi | theta ~ N(theta, variance of the item's testlet)            xi = theta for a stand-alone item
    theta ~ N(ability_mean, ability_sd^2)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cutline.data.response_codes import Codes, ResponseCodes
from cutline.errors import InputError
from cutline.irt.dimensions import Dimensions, extract_dimension
from cutline.irt.stages import Stage, group_stages
from cutline.irt.thresholds import (
    FIRST_GAP,
    NO_STEPS,
    PolytomousSteps,
    compute_step_intercepts,
    split_thresholds,
)
from cutline.irt.uncertainty.sampling_errors import SamplingErrors
from cutline.numerics.arrays import Bools, Floats, Ints
lazy from cutline.irt.bank_table import tabulate_bank
lazy from cutline.irt.bank_validation import validate_bank

ALTERNATIVE_SUFFIX = "_3pl"
"""Ends the name of each table column that holds the 3PL fit of a 2PL bank whose responses show guessing."""
MAX_ABILITY = 10_000
"""The largest magnitude of a mean ability, a cut or any other point on the ability scale."""
MAX_ABILITY_SD = 1_000
MIN_ABILITY_SD = 1e-12
MAX_SLOPE = 50.0
MAX_INTERCEPT = 1_000_000
"""The largest magnitude of ``a * b``. The limit is not on ``b``, because a flat item's can be very large."""
MAX_TESTLET_VARIANCE = 10_000.0


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """Items and their parameters. Build one with `Bank.of`, `read_bank` or `calibrate`.

    The parameter arrays have one element for each item and are read-only.

    Raises
    ------
    InputError
        If the fields differ in length, a name is duplicated or unknown, or a parameter is out of range.
    """

    items: tuple[str, ...]
    """The item names, which are unique."""
    a: Floats
    """The slopes, on the logistic metric (without the scaling constant 1.7)."""
    b: Floats
    """The difficulties, on the ability scale. For a polytomous item, the mean of its `thresholds`."""
    c: Floats
    """The lower asymptotes (guessing parameters)."""
    upper: Floats
    """The upper asymptotes."""
    testlets: tuple[str, ...]
    """Each item's testlet name; empty for a stand-alone item."""
    testlet_variances: Mapping[str, float]
    """The variance of each testlet's effect on ability, by testlet name."""
    content: tuple[str, ...]
    """Each item's content area; empty if unspecified."""
    ability_mean: float = 0.0
    """The mean of the normal ability distribution."""
    ability_sd: float = 1.0
    """The standard deviation of the normal ability distribution."""
    set_aside: tuple[str, ...] = ()
    """Items that the calibration could not estimate. They are not in ``items``, and responses are ignored."""
    withheld: tuple[str, ...] = ()
    """Items that no test administers, because their parameters are unreliable. Responses are still scored."""
    sampling_errors: SamplingErrors | None = None
    """The precision of the estimates, for which designs allow. None if the parameters count as known."""
    marks: Mapping[str, tuple[float, ...]] = frozendict()
    """The value that response files hold for each score, by item name, if it is not the score itself."""
    steps: PolytomousSteps = NO_STEPS
    """The storage of `thresholds` and `families`. Change it with `with_thresholds` or `select_items`."""
    is_linked: bool = False
    """Whether a calibration with anchors or a redesign may have changed the usable items since the pilot."""
    dimensions: Dimensions | None = None
    """The abilities of a multidimensional bank. None if all items measure one ability."""
    stages: tuple[Stage, ...] = field(init=False)
    """The testlets and stand-alone items, in order of first appearance."""

    @classmethod
    def of(
        cls,
        a: ArrayLike,
        b: ArrayLike | None = None,
        c: ArrayLike = 0.0,
        upper: ArrayLike = 1.0,
        *,
        thresholds: Floats | Sequence[Sequence[float]] | None = None,
        model: str | Sequence[str] | None = None,
        items: Sequence[str] | None = None,
        testlets: Sequence[str] | None = None,
        testlet_variances: Mapping[str, float] | float = 0.0,
        content: Sequence[str] | None = None,
        ability_mean: float = 0.0,
        ability_sd: float = 1.0,
        set_aside: Sequence[str] = (),
        withheld: Sequence[str] = (),
        marks: Mapping[str, Sequence[float]] = frozendict(),
        dimensions: Dimensions | None = None,
    ) -> Bank:
        """Build a bank from item parameters, broadcasting a scalar to every item or testlet.

        Parameters
        ----------
        a, b, c, upper
            The slopes, difficulties, lower asymptotes and upper asymptotes.
        thresholds
            Instead of ``b``, one row for each item with a threshold for each point. Rows may differ in
            length or end in NaN. An item with one threshold is dichotomous.
        model
            ``"pcm"``, ``"gpcm"`` or ``"graded"``, for all polytomous items or for each item. It is ignored
            for a dichotomous item.
        items
            The item names; by default ``item1``, ``item2`` and so on.
        testlets
            Each item's testlet name, empty for a stand-alone item. By default all items are stand-alone.
        testlet_variances
            The variance of the testlet effect, by testlet name or common to all testlets.
        content
            Each item's content area.
        ability_mean, ability_sd
            The parameters of the normal ability distribution.
        set_aside
            The names of further items, which have no parameters. Responses to them are ignored.
        withheld
            The names of the items that no test may administer.
        marks
            The increasing values that response files hold for an item's scores, such as ``(0, 0.5, 1)``.
        dimensions
            The dimensions of a multidimensional bank.

        Returns
        -------
        Bank
            A validated bank, with copies of the parameter arrays.

        Raises
        ------
        InputError
            If the names differ in length from the parameters, a name is duplicated or unknown, or a
            parameter is out of range.
        """
        steps = NO_STEPS
        if thresholds is not None and b is None:
            b, steps = split_thresholds(thresholds, model)
        elif b is None or thresholds is not None:
            raise InputError("Specify either b or thresholds, with one entry for each item.")
        columns = np.broadcast_arrays(a, np.atleast_1d(b), c, upper)
        a, b, c, upper = (np.array(column, float) for column in columns)
        item_count = len(b)
        if items is None:
            items = [f"item{number}" for number in range(1, item_count + 1)]
        empty_names = ("",) * item_count
        testlets = empty_names if testlets is None else tuple(map(str, testlets))
        if not isinstance(testlet_variances, Mapping):
            testlet_variances = dict.fromkeys(filter(None, testlets), float(testlet_variances))
        return cls(
            items=tuple(map(str, items)),
            a=a,
            b=b,
            c=c,
            upper=upper,
            testlets=testlets,
            testlet_variances=dict(testlet_variances),
            content=empty_names if content is None else tuple(map(str, content)),
            ability_mean=float(ability_mean),
            ability_sd=float(ability_sd),
            set_aside=tuple(set_aside),
            withheld=tuple(withheld),
            marks={item: tuple(map(float, values)) for item, values in marks.items()},
            steps=steps,
            dimensions=dimensions,
        )

    def __post_init__(self) -> None:
        """Validate the fields, make the arrays read-only, and derive ``stages``."""
        validate_bank(self)
        for column in (self.a, self.b, self.c, self.upper, self.steps.thresholds):
            column.flags.writeable = False
        stages = tuple(
            Stage(name, np.array(item_indices), float(np.sqrt(self.variances[item_indices[0]])))
            for name, item_indices in group_stages(self.items, self.testlets).items()
        )
        object.__setattr__(self, "stages", stages)

    @property
    def is_dichotomous(self) -> bool:
        """Whether every item is scored 0 or 1."""
        return not self.steps.families

    @property
    def thresholds(self) -> Floats:
        """The thresholds, shape (items, largest maximum score), padded with NaN. ``b`` if dichotomous."""
        return self.b[:, None] if self.is_dichotomous else self.steps.complete_thresholds(self.b)

    @property
    def families(self) -> tuple[str, ...]:
        """Each item's response function: ``"logistic"`` if dichotomous, else ``"gpcm"`` or ``"graded"``."""
        return self.steps.families or ("logistic",) * len(self)

    @property
    def max_scores(self) -> Codes:
        """The maximum score of each item."""
        return self.codes.max_scores

    @cached_property
    def codes(self) -> ResponseCodes:
        """The mapping between item scores and response codes."""
        return ResponseCodes.from_max_scores(1 + np.sum(~np.isnan(self.thresholds[:, 1:]), axis=1))

    @cached_property
    def position(self) -> dict[str, int]:
        """The index of each item, by item name."""
        return {item: index for index, item in enumerate(self.items)}

    @property
    def usable(self) -> Bools:
        """The mask of the items that a test may administer: positive slope, and not withheld."""
        usable = self.a > 0
        usable[[self.position[item] for item in self.withheld]] = False
        return usable

    @property
    def slope_intercept_table(self) -> Floats:
        """The parameters to which sampling errors refer, shape (items, 2 + largest maximum score).

        The columns are the intercept ``-a b_1``, the slope, the lower asymptote, and the gaps
        ``a (b_k - b_(k-1))`` for k = 2, 3, ... A gap that an item lacks is 0.
        """
        thresholds = self.thresholds
        gaps = np.nan_to_num(self.a[:, None] * np.diff(thresholds))
        return np.column_stack([-self.a * thresholds[:, 0], self.a, self.c, gaps])

    def with_slope_intercept_table(self, table: Floats) -> Bank:
        """Replace the item parameters.

        Parameters
        ----------
        table
            New values in the layout of `slope_intercept_table`. A negative lower asymptote becomes 0.

        Returns
        -------
        Bank
            A validated copy.
        """
        a = table[:, 1].copy()
        step_intercepts = compute_step_intercepts(table[:, 0], table[:, FIRST_GAP:], self.max_scores)
        thresholds = np.divide(
            -step_intercepts, a[:, None], out=self.thresholds.copy(), where=a[:, None] != 0
        )
        b, steps = split_thresholds(thresholds, self.families)
        return replace(self, a=a, b=b, c=np.maximum(table[:, 2], 0), steps=steps)

    def with_thresholds(self, thresholds: Floats) -> Bank:
        """Replace the thresholds, and with them ``b``.

        Parameters
        ----------
        thresholds
            New values in the layout of `thresholds`.

        Returns
        -------
        Bank
            A validated copy.
        """
        b, steps = split_thresholds(thresholds, self.families)
        return replace(self, b=b, steps=steps)

    def select_items(self, item_indices: Ints) -> Bank:
        """Extract a subset of the items.

        Parameters
        ----------
        item_indices
            The distinct indices of the items, in their new order.

        Returns
        -------
        Bank
            Those items, with this bank's ability distribution, testlet variances and sampling errors.
        """
        items, testlets, content, families = (
            tuple(names[index] for index in item_indices)
            for names in (self.items, self.testlets, self.content, self.families)
        )
        b, steps = split_thresholds(self.thresholds[item_indices], families)
        a, c, upper = self.a[item_indices], self.c[item_indices], self.upper[item_indices]
        withheld = tuple(item for item in self.withheld if item in items)
        labels: dict[str, Any] = {"items": items, "testlets": testlets, "content": content}
        return replace(self, a=a, b=b, c=c, upper=upper, steps=steps, withheld=withheld, **labels)

    def select_dimension(self, name: str) -> Bank:
        """Extract one dimension of a multidimensional bank.

        Parameters
        ----------
        name
            The name of the dimension.

        Returns
        -------
        Bank
            A unidimensional bank with that dimension's items and SD. The other items are set aside.
        """
        return extract_dimension(self, name)

    @cached_property
    def dimension_indices(self) -> Ints:
        """The index in ``dimensions.names`` of each item's dimension; 0 in a unidimensional bank."""
        if (dimensions := self.dimensions) is None:
            return np.zeros(len(self), int)
        return np.array([dimensions.names.index(dimensions.dimension_of_item[item]) for item in self.items])

    @cached_property
    def variances(self) -> Floats:
        """The variance of each item's testlet effect; 0 for a stand-alone item."""
        return np.array([self.testlet_variances.get(name, np.nan) if name else 0.0 for name in self.testlets])

    @cached_property
    def stage_of_item(self) -> Ints:
        """The index in ``stages`` of each item's stage."""
        stage_indices = {stage.name: index for index, stage in enumerate(self.stages)}
        return np.array(
            [stage_indices[testlet or item] for item, testlet in zip(self.items, self.testlets, strict=True)]
        )

    @cached_property
    def effects(self) -> list[tuple[Ints, float]]:
        """The item indices and the variance of each testlet whose variance is positive."""
        return [(stage.items, stage.sd**2) for stage in self.stages if stage.sd > 0]

    def table(self) -> pd.DataFrame:
        """Return the bank as a table from which `read_bank` restores it.

        Returns
        -------
        pandas.DataFrame
            One row for each item, with the columns ``item``, ``a``, ``b`` and ``c``. A bank with
            polytomous items has ``model`` and ``b1``, ``b2``, ... instead of ``b``. The columns ``upper``,
            ``testlet``, ``testlet_variance``, ``content``, ``withheld``, ``ability_mean`` and ``ability_sd``
            are present only where they differ from their defaults. A bank with sampling errors also has
            standard errors, from which `read_bank` restores them approximately.
        """
        return tabulate_bank(self)

    def __len__(self) -> int:
        """Return the number of items."""
        return len(self.items)

    def __repr__(self) -> str:
        """Return the numbers of items and testlets."""
        if self.dimensions is not None:
            return f"Bank of {len(self):,} items, {len(self.dimensions)} dimensions"
        return f"Bank of {len(self):,} items, {len(set(self.testlets) - {''}):,} testlets"
