"""Constraints on test length, content, enemy items and item exposure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Protocol

from pydantic import Field

from cutline.data.response_codes import ResponseCodes
from cutline.errors import InputError, require_count
from cutline.irt.stages import Stage
from cutline.numerics.arrays import Ints

MAX_TEST_LENGTH = 1_000
MAX_CONTENT_AREAS = 100
MAX_ENEMY_PAIRS = 1_000_000
SHARE_TOLERANCE = 0.005
"""Shares may miss a total of 1 by this much, as three of 33.3% do."""


def format_share_range(min_share: float, max_share: float) -> str:
    """Return ``min_share`` and ``max_share`` as text such as ``20% to 30%``, or once if they are equal."""
    return " to ".join(dict.fromkeys(f"{100 * share:g}%" for share in (min_share, max_share)))


class ItemPool(Protocol):
    """The part of a bank that is independent of the measurement model. ``len`` is the number of items."""

    @property
    def items(self) -> tuple[str, ...]:
        """The item names."""

    @property
    def content(self) -> tuple[str, ...]:
        """Each item's content area; an empty string if it has none."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The units of administration: testlets and stand-alone items."""

    @property
    def codes(self) -> ResponseCodes:
        """The mapping between item scores and response codes."""

    @property
    def position(self) -> dict[str, int]:
        """The index in ``items`` of each item name."""

    @property
    def stage_of_item(self) -> Ints:
        """The index in ``stages`` of each item's stage."""

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The names of items that were excluded from calibration, which input files may still mention."""

    @property
    def max_scores(self) -> Ints:
        """The maximum score of each item."""

    @property
    def marks(self) -> Mapping[str, tuple[float, ...]]:
        """The value that response files hold for each score, by item name, if it is not the score itself."""

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Constraints:
    """The constraints that every administration of a test satisfies. The fields are saved with the test.

    Parameters
    ----------
    min_items, max_items
        The limits on test length.
    content
        The minimum and maximum item count of each constrained content area.
    enemies
        Groups of items, of which a candidate receives at most one.
    randomesque
        Each stage is drawn at random from this many of the best permitted stages.
    max_exposure
        The maximum proportion of candidates who receive any one item.
    exposure_by_ability
        Whether ``max_exposure`` applies in each ability stratum, and not only over the prior.
    eligibility
        By stage name, the probability that the stage is eligible for a candidate. The default is 1.
    content_shares
        The minimum and maximum proportion of the test's items in each area. At the length where the test
        stops, the minimum is rounded down to whole items and the maximum is rounded up.

    Raises
    ------
    InputError
        If a value is out of range. Whether a bank can satisfy the constraints is checked by the engine.
    """

    min_items: int
    max_items: int
    content: dict[str, tuple[int, int]] = field(default_factory=dict)
    enemies: tuple[tuple[str, ...], ...] = ()
    randomesque: int = 1
    max_exposure: float = 1.0
    exposure_by_ability: bool = False
    eligibility: dict[str, float] = field(default_factory=dict)
    content_shares: Annotated[dict[str, tuple[float, float]], Field(exclude_if=lambda shares: not shares)] = (
        field(default_factory=dict)
    )

    @property
    def limited_areas(self) -> tuple[str, ...]:
        """The content areas that have limits on their count or their share, in the engine's order."""
        return tuple(self.content | self.content_shares)

    def __post_init__(self) -> None:
        for name in ("min_items", "max_items", "randomesque"):
            require_count(name, getattr(self, name), 1, MAX_TEST_LENGTH)
        if self.min_items > self.max_items:
            raise InputError(
                f"min_items ({self.min_items}) is above max_items ({self.max_items}). Lower min_items or"
                " raise max_items."
            )
        if len(self.limited_areas) > MAX_CONTENT_AREAS:
            raise InputError(
                f"content has limits for {len(self.limited_areas):,} areas; give at most {MAX_CONTENT_AREAS}."
            )
        for area, (min_count, max_count) in self.content.items():
            require_count(f"The minimum for content area {area!r}", min_count, 0, MAX_TEST_LENGTH)
            require_count(f"The maximum for content area {area!r}", max_count, min_count, MAX_TEST_LENGTH)
        for area, (min_share, max_share) in self.content_shares.items():
            if not 0 <= min_share <= max_share <= 1:
                raise InputError(
                    f"The share of content area {area!r} is {format_share_range(min_share, max_share)}; give"
                    " a minimum and a maximum from 0% to 100%, in that order."
                )
        if (total := sum(shares[0] for shares in self.content_shares.values())) > 1 + SHARE_TOLERANCE:
            raise InputError(f"The minimum shares in content total {100 * total:g}%. Lower them to 100%.")
        pair_count = sum(len(group) * (len(group) - 1) // 2 for group in self.enemies)
        if pair_count > MAX_ENEMY_PAIRS:
            raise InputError(
                f"enemies defines {pair_count:,} pairs of items; the maximum is {MAX_ENEMY_PAIRS:,}. Make"
                " each large group a content area with a maximum of 1."
            )
        if not 0 < self.max_exposure <= 1:
            raise InputError(
                f"max_exposure is {self.max_exposure}; give a proportion above 0 and at most 1, such as 0.3."
            )
        for stage_name, probability in self.eligibility.items():
            if not 0 < probability <= 1:
                raise InputError(
                    f"The eligibility of stage {stage_name!r} is {probability}; give a probability above 0"
                    " and at most 1."
                )
