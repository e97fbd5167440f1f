"""The result of `dif`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pandas as pd

from cutline.display import Result, convert_to_records
from cutline.errors import format_names
from cutline.fairness.effects import GroupEstimates


@dataclass(frozen=True, eq=False, repr=False)
class DifAnalysis(Result):
    """The differential functioning of every item between groups.

    Parameters
    ----------
    items
        One row per item, in the file's order: ``lr_statistic``, ``df``, ``p_value`` and ``p_adjusted`` over
        all groups; ``mh_delta`` and ``ets_class`` of ``focal_group``, which has the most severe class and
        then the largest delta; the largest ``effect``; ``anchor``; and ``flagged``. An untested item has
        ``df`` 0.
    comparisons
        One row per item and focal ``group``: ``answers``, ``mh_delta``, ``se_mh_delta``, ``mh_chi_square``,
        ``mh_p_value``, ``ets_class``, and the mean difference (``signed_effect``) and mean absolute
        difference (``effect``) of the group's expected score from the reference group's, as shares of the
        item's points.
    groups
        One row per ``group``, the reference group first: ``n_persons``, the ``mean`` and ``sd`` of ability
        with ``se_mean`` and ``se_sd``, and ``score_change``, the points that the flagged items add to an
        average member's total score.
    pass_rates
        One row per ``group`` and ``cut``: ``pass_rate``, ``pass_rate_without_dif`` and their difference,
        ``change``, with its standard error ``se_change``. None without a test or a cut.
    pass_rule
        Whether ``pass_rates`` are those of a ``"test"``, or of total scores against a ``"cut"``.
    cut_basis
        A sentence on the derivation of each cut that was not stated as an ability.
    model, dichotomous_model
        The item model, and that of the items scored 0 or 1.
    matching
        What Mantel-Haenszel matched on: ``"total score"`` or ``"ability"``.
    purify, false_discovery_rate, min_effect
        The settings.
    warnings
        What was excluded, and what limits the conclusions.
    """

    report_module: ClassVar[str] = "cutline.reports.pages.dif"

    items: pd.DataFrame
    comparisons: pd.DataFrame
    groups: pd.DataFrame
    pass_rates: pd.DataFrame | None
    pass_rule: Literal["test", "cut"] | None
    cut_basis: tuple[str, ...]
    model: str
    dichotomous_model: str
    matching: Literal["total score", "ability"]
    purify: bool
    false_discovery_rate: float
    min_effect: float
    warnings: tuple[str, ...]
    _estimates: tuple[GroupEstimates, ...]

    @property
    def reference_group(self) -> str:
        """The name of the group with which the others are compared."""
        return self._estimates[0].name

    @property
    def flagged(self) -> list[str]:
        """The names of the flagged items."""
        return [str(item) for item in self.items["item"][self.items["flagged"]]]

    def get_group_estimates(self) -> tuple[GroupEstimates, ...]:
        """Look up the estimates behind the curves.

        Returns
        -------
        tuple of GroupEstimates
            One per row of `groups`. Each has a ``bank`` of that group's item parameters.
        """
        return self._estimates

    def describe_finding(self) -> list[str]:
        """State how many items are flagged, and what they do to each focal group.

        Returns
        -------
        list of str
            Paragraphs.
        """
        tested_count, flagged = int((self.items["df"] > 0).sum()), self.flagged
        focal_groups = format_names(self.groups["group"].tolist()[1:])
        comparison = f"{focal_groups} with the reference group {self.reference_group!r}"
        if not flagged:
            return [
                f"None of the {tested_count:,} tested items is flagged for differential item functioning"
                f" (DIF)"
                f" when comparing {comparison}."
            ]
        verb = "is" if len(flagged) == 1 else "are"
        paragraphs = [
            f"{len(flagged):,} of {tested_count:,} tested items {verb} flagged"
            f" for differential item functioning (DIF) when comparing {comparison}."
        ]
        if not self.groups["score_change"].any():
            return [*paragraphs, "No flagged item is scored, so this DIF changes no score or pass rate."]
        for group, change in zip(self.groups["group"][1:], self.groups["score_change"][1:], strict=True):
            paragraphs.append(
                f"On the flagged items that are scored, a member of {group!r} earns on average"
                f" {abs(change):.2f}"
                f" points {'less' if change < 0 else 'more'} than an equally able member of"
                f" {self.reference_group!r}.{self._describe_pass_rates(group)}"
            )
        return paragraphs

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [*self.describe_finding(), self.groups]
        if self.pass_rates is not None:
            parts += [self.pass_rates, *self.cut_basis]
        if self.flagged:
            columns = [
                "item",
                "lr_statistic",
                "df",
                "p_adjusted",
                "focal_group",
                "mh_delta",
                "ets_class",
                "effect",
            ]
            flagged_rows = self.items[self.items["flagged"]].sort_values("effect", ascending=False)
            parts += [
                "Flagged items. A negative mh_delta means harder for the focal group.",
                flagged_rows[columns],
            ]
            if self.pass_rates is None:
                parts.append("For their effect on pass rates, specify --test, --cut or --cut-percent.")
        return parts

    def to_dict(self) -> dict[str, Any]:
        comparisons: dict[str, list[dict[str, Any]]] = {}
        for record in convert_to_records(self.comparisons):
            comparisons.setdefault(record.pop("item"), []).append(record)
        items = convert_to_records(self.items)
        return {
            "reference_group": self.reference_group,
            "model": self.model,
            "dichotomous_model": self.dichotomous_model,
            "matching": self.matching,
            "purify": self.purify,
            "false_discovery_rate": self.false_discovery_rate,
            "min_effect": self.min_effect,
            "groups": convert_to_records(self.groups),
            "items": [record | {"comparisons": comparisons.get(record["item"], [])} for record in items],
            "pass_rule": self.pass_rule,
            "cut_basis": list(self.cut_basis),
            "pass_rates": None if self.pass_rates is None else convert_to_records(self.pass_rates),
            "warnings": list(self.warnings),
        }

    def _describe_pass_rates(self, group: str) -> str:
        """Return a sentence for each cut, each with a leading space."""
        if self.pass_rates is None:
            return ""
        rows = convert_to_records(self.pass_rates[self.pass_rates["group"] == group])
        return "".join(
            f" The group's expected pass rate{f' at the cut {row["cut"]:g}' if len(rows) > 1 else ''} is"
            f" {row['pass_rate']:.1%}, and would be {row['pass_rate_without_dif']:.1%} without their DIF: a"
            f" change of {100 * row['change']:+z.1f} percentage points (standard error"
            f" {100 * row['se_change']:.1f})."
            for row in rows
        )
