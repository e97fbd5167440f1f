"""The results report for a committee: what happened under each design, beside what the design promised."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.diagnostics import format_count
from cutline.display import Result, convert_to_records
from cutline.mastery.ability_design import Design
from cutline.numerics.intervals import compute_clopper_pearson_interval
from cutline.server.admin_queries import count_incomplete_attempts, list_erasures
from cutline.server.edition import Edition
from cutline.server.forecasts import (
    LENGTH_QUANTILES,
    SIMULATED_COUNT,
    PromisedFigures,
    compute_length_quantiles,
    load_forecast,
)
from cutline.server.scoring import NOT_ASSESSED
from cutline.server.service import AttemptService
from cutline.server.tallies import AttemptTally, describe_counts, tally_attempts

_LISTED_ITEM_COUNT = 10
_LISTED_PROFILE_COUNT = 10
METHOD = (
    "Intervals are exact (Clopper-Pearson) 95% intervals. Rates count the attempts that have a result,"
    " including those that ran out of time. Lengths count the scored answers of finished attempts. The"
    f" design's figures come from {SIMULATED_COUNT:,} simulated first attempts by the population that it"
    " assumes, without a time limit or dropped items, so each rate has a standard error of up to 1.1 points."
    " A different rate usually means a different cohort, and does not show that the test is inaccurate."
)


@dataclass(frozen=True, eq=False)
class DesignResults:
    """The results of the editions that share one design.

    Attributes
    ----------
    editions
        Those editions.
    attempts, items
        Their rows of `AttemptTally`.
    promised
        The design's forecast.
    """

    editions: Sequence[Edition]
    attempts: pd.DataFrame
    items: pd.DataFrame
    promised: PromisedFigures

    @property
    def is_diagnostic(self) -> bool:
        """Whether the verdicts are attribute profiles."""
        return bool(self.editions[0].skills)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each finished attempt."""
        return self.attempts.loc[self.attempts["status"] == "finished", "length"].to_numpy(int)

    def tabulate_rates(self) -> pd.DataFrame:
        """Tabulate the proportion that reaches each level or masters each attribute.

        Returns
        -------
        pandas.DataFrame
            ``name``, ``attempts`` (``first`` or ``all``), ``count``, ``of``, ``rate``, ``lower``, ``upper``
            and ``design``. An attribute's denominator omits the attempts that did not assess it.
        """
        tables = self.editions[0].test.tables
        classifications = dict(zip(tables.rules.levels, tables.verdict_classifications.tolist(), strict=True))
        decided = self.attempts[self.attempts["verdict"] != ""]
        groups = {"first": decided[decided["is_first"].astype(bool)], "all": decided}
        if len(groups["first"]) == len(decided):
            del groups["all"]
        counts_by_group = {name: group["verdict"].value_counts().to_dict() for name, group in groups.items()}
        rows = []
        for index, name in enumerate(tables.classification_names):
            for group, counts in counts_by_group.items():
                count = total = 0
                for verdict, frequency in counts.items():
                    mark = (
                        str(verdict)[index]
                        if self.is_diagnostic
                        else str(int(classifications[str(verdict)][index]))
                    )
                    count += frequency * (mark == "1")
                    total += frequency * (mark != NOT_ASSESSED)
                expected_rate = self.promised.positive_rates[index] if group == "first" else np.nan
                rows.append((name, group, count, total, *_estimate_proportion(count, total), expected_rate))
        return pd.DataFrame(
            rows, columns=["name", "attempts", "count", "of", "rate", "lower", "upper", "design"]
        )

    def tabulate_exposure(self) -> pd.DataFrame:
        """Return the bank's ``item``, ``shown``, ``exposure`` and ``design``, most exposed first."""
        table = pd.DataFrame(list(self.promised.exposure.items()), columns=["item", "design"])
        shown = self.items.groupby("item")["shown"].sum().reindex(table["item"], fill_value=0).to_numpy(int)
        table = table.assign(shown=shown, exposure=shown / max(len(self.attempts), 1))
        return table[["item", "shown", "exposure", "design"]].sort_values(
            "shown", ascending=False, kind="stable"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the section's fields of the report's JSON."""
        return {
            "editions": [edition.id for edition in self.editions],
            "started": len(self.attempts),
            "timeouts": self._count_status("expired"),
            "rates": convert_to_records(self.tabulate_rates()),
            "mean_items": float(self.lengths.mean()) if len(self.lengths) else None,
            "design_mean_items": self.promised.mean_items,
            "exposure": convert_to_records(self.tabulate_exposure()),
        }

    def iterate_topics(self) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """Yield the heading, paragraph and formatted table of each topic."""
        yield self._describe_rates()
        if self.is_diagnostic:
            counts = self.attempts.loc[self.attempts["verdict"] != "", "verdict"].value_counts()
            table = counts.head(_LISTED_PROFILE_COUNT).rename_axis("Profile").reset_index(name="Attempts")
            note = f"Digits follow the attributes above: 1 is mastered, and {NOT_ASSESSED} is not assessed."
            yield "Commonest profiles", note, table
        yield self._describe_lengths()
        yield self._describe_exposure()

    def _count_status(self, status: str) -> int:
        """Count the attempts with ``status``."""
        return int((self.attempts["status"] == status).sum())

    def _describe_rates(self) -> tuple[str, str, pd.DataFrame]:
        """Format `tabulate_rates`, with the error rates that the design promises."""
        rates, test = self.tabulate_rates(), self.editions[0].test
        table = pd.DataFrame(
            {
                "Attempts": rates["attempts"].str.capitalize(),
                "Rate": rates["rate"].map(_format_percent),
                "95% interval": [
                    f"{row['lower']:.1%} to {row['upper']:.1%}" if row["of"] else ""
                    for row in convert_to_records(rates)
                ],
                "Design": rates["design"].map(_format_percent),
                "Count": [
                    f"{count:,} of {total:,}"
                    for count, total in zip(rates["count"], rates["of"], strict=True)
                ],
            }
        )
        if self.is_diagnostic:
            table.insert(0, "Attribute", rates["name"])
            heading = "Mastery of each attribute"
            promise = f"the whole profile to be right for {self.promised.accuracy:.0%} of candidates"
        else:
            heading = "Pass rate"
            promise = (
                f"{self.promised.false_pass_rate:.1%} of nonmasters to pass and"
                f" {self.promised.false_fail_rate:.1%} of masters to fail"
            )
            if len(test.rules.levels) > 2:
                table.insert(0, "At least", rates["name"])
                heading, promise = "Levels reached", f"{promise}, at the worst cut"
            elif test.tables.joint_search:
                promise += ", if the estimated scales and correlations are right"
            elif isinstance(test, Design) and test.evidence and (edges := test.rules.loss.indifference):
                promise += f", at abilities of {edges[0]:g} and {edges[1]:g}"
        return heading, f"The design expects {promise}. Results alone cannot confirm that.", table

    def _describe_lengths(self) -> tuple[str, str, pd.DataFrame]:
        """Compare the distributions of length, and count the timeouts."""
        timeout_count = self._count_status("expired")
        ended_count = timeout_count + self._count_status("finished")
        undecided_count = int(((self.attempts["verdict"] == "") & (self.attempts["status"] != "open")).sum())
        text = f"{timeout_count:,} of {format_count(ended_count, 'ended attempt')} ran out of time"
        text += f" ({timeout_count / ended_count:.1%})." if ended_count else "."
        text += " The design assumes that none do."
        if undecided_count:
            text += f" {format_count(undecided_count, 'attempt')} had no scored answer, and so no result."
        table = pd.DataFrame({"Items": ["Mean", *LENGTH_QUANTILES], "Observed": ""})
        if len(self.lengths):
            table["Observed"] = [
                f"{self.lengths.mean():.1f}",
                *map(str, compute_length_quantiles(self.lengths)),
            ]
        table["Design"] = [f"{self.promised.mean_items:.1f}", *map(str, self.promised.length_quantiles)]
        return "Test lengths and timeouts", text, table

    def _describe_exposure(self) -> tuple[str, str, pd.DataFrame]:
        """Format the most exposed items, with the design's limit."""
        exposure = self.tabulate_exposure()
        limit = self.editions[0].test.rules.constraints.max_exposure
        text = (
            f"{(exposure['shown'] > 0).sum():,} of {format_count(len(exposure), 'item')} were shown in"
            f" {format_count(len(self.attempts), 'begun attempt')}. The design"
            f" {f'limits exposure to {limit:.0%}' if limit < 1 else 'sets no limit on exposure'}."
            " The most shown:"
        )
        table = exposure.head(_LISTED_ITEM_COUNT).rename(columns=str.capitalize)
        rate_columns = {name: table[name].map(_format_percent) for name in ("Exposure", "Design")}
        return "Item exposure", text, table.assign(Shown=table["Shown"].map("{:,}".format), **rate_columns)


@dataclass(frozen=True, eq=False, repr=False)
class ResultsReport(Result):
    """The results of a served test.

    Attributes
    ----------
    title
        The current edition's title.
    person_count
        The number of people who have a link.
    status_counts
        The number of attempts with each status.
    designs
        One entry for each design that has a started attempt, or else for the current one.
    amendments
        A sentence on each correction, and on any erasures.
    """

    report_module = "cutline.server.report"

    title: str
    person_count: int
    status_counts: dict[str, int]
    designs: Sequence[DesignResults]
    amendments: Sequence[str]

    @property
    def headline(self) -> str:
        """The counts of people and attempts."""
        return describe_counts(self.person_count, self.status_counts)

    def to_dict(self) -> dict[str, Any]:
        return {
            "people": self.person_count,
            "attempts": sum(self.status_counts.values()),
            "statuses": self.status_counts,
            "designs": [design.to_dict() for design in self.designs],
            "amendments": list(self.amendments),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [self.headline, *self.amendments]
        for design in self.designs:
            if len(self.designs) > 1:
                parts.append(f"Edition {', '.join(edition.id for edition in design.editions)}:")
            for heading, text, table in design.iterate_topics():
                parts += [f"{heading}. {text}", table]
        return [*parts, METHOD]


def build_results_report(service: AttemptService) -> ResultsReport:
    """Summarize every attempt of a served test.

    Parameters
    ----------
    service
        The service of the database.

    Returns
    -------
    ResultsReport
        The report, under all corrections.
    """
    tally = tally_attempts(service)
    editions_by_design = defaultdict(list)
    for edition_id in sorted(tally.attempts["edition"].unique()) or [None]:
        edition = service.editions.get_edition(edition_id, 0)
        editions_by_design[edition.design_bytes].append(edition)
    designs = [_select_design_results(service, tally, editions) for editions in editions_by_design.values()]
    designs.sort(key=lambda design: -len(design.attempts))
    return ResultsReport(
        service.get_edition().content.title,
        tally.person_count,
        tally.status_counts,
        designs,
        list(_describe_amendments(service)),
    )


def _select_design_results(
    service: AttemptService, tally: AttemptTally, editions: Sequence[Edition]
) -> DesignResults:
    """Restrict ``tally`` to ``editions``, which share a design."""
    edition_ids = [edition.id for edition in editions]
    attempts, items = (table[table["edition"].isin(edition_ids)] for table in (tally.attempts, tally.items))
    return DesignResults(editions, attempts, items, load_forecast(service, editions[0]))


def _describe_amendments(service: AttemptService) -> Iterator[str]:
    """Yield a sentence on each correction, on the tests that they left incomplete, and on erasures."""
    for correction in service.editions.corrections:
        yield f"Correction {correction.number}: {correction.describe_change()}. Reason: {correction.reason}"
    if service.editions.corrections and (count := count_incomplete_attempts(service.repository)):
        yield f"{format_count(count, 'finished test')} would have continued after the corrected answers."
    if erasures := list_erasures(service.repository):
        attempt_count = sum(erasure.attempt_count for erasure in erasures)
        yield (
            f"No figure includes {format_count(len(erasures), 'erased person', 'erased people')}, who had"
            f" {format_count(attempt_count, 'attempt')}."
        )


def _estimate_proportion(count: int, total: int) -> tuple[float, float, float]:
    """Return a proportion with the limits of its Clopper-Pearson 95% interval; NaN if ``total`` is 0."""
    if not total:
        return np.nan, np.nan, np.nan
    return count / total, *compute_clopper_pearson_interval(count, total)


def _format_percent(proportion: float) -> str:
    """Format a proportion with one decimal; NaN is an empty string."""
    return "" if np.isnan(proportion) else f"{proportion:.1%}"
