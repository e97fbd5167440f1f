"""The result of testing a hierarchy, and its bootstrap p-values."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutline.cdm.classification import format_profile_legend
from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.estimation.population_errors import EMPTY_COUNT_THRESHOLD
from cutline.cdm.hierarchy.dependence import LocalDependence, discount_likelihood_ratio
from cutline.cdm.hierarchy.graph import Hierarchy
from cutline.display import Result, convert_to_records
from cutline.errors import format_names
from cutline.numerics.arrays import Floats
from cutline.numerics.intervals import compute_clopper_pearson_interval

STATISTIC_NAMES = {"wald-xpd": "Wald-XPD", "wald-obs": "Wald-Obs", "lr": "LR"}
MAX_DISPLAYED_PROFILES = 12
MAX_NAMED_PAIRS, MAX_NAMED_TESTLETS, MAX_NAMED_ITEMS = 3, 8, 10
MAX_DISPLAYED_PAIRS = 10
TIE_TOLERANCE = 1e-6
"""A draw's statistic that is at most this far below the observed one counts as equal to it."""


@dataclass(frozen=True)
class HierarchyStatistic:
    """One test statistic with its p-values. The fields are serialized by name."""

    statistic: float | None
    """The value from the reported fits; None if its information matrix has no inverse."""
    df: int
    """The degrees of freedom of the chi-square approximation."""
    p_chi_square: float | None
    """The chi-square p-value; None if the statistic is missing or negative."""
    p_bootstrap: float | None
    """The bootstrap p-value; None if the statistic is missing or negative, or no draw is valid."""
    interval: tuple[float, float] | None
    """The 95% Monte Carlo interval of ``p_bootstrap``."""
    compared: float | None
    """The value with which the draws are compared: the statistic when the data are fitted as a draw is."""
    valid_draws: int
    """The number of draws in which the statistic exists and is not negative."""
    matrix: str | None
    """The state of the information matrix; None for LR."""


def compute_bootstrap_p_value(
    observed: float, draws: Floats
) -> tuple[float | None, tuple[float, float] | None]:
    """Compute a bootstrap p-value and its Monte Carlo interval.

    Parameters
    ----------
    observed
        The statistic of the data.
    draws
        The statistic of each draw. Negative and NaN values are invalid, and are omitted.

    Returns
    -------
    p_value : float or None
        ``(1 + draws at least as large) / (1 + valid draws)``; None if ``observed`` or every draw is invalid.
    interval : tuple of float or None
        The 95% Clopper-Pearson interval of the exceedance probability; None in the same cases.
    """
    valid_count = int(np.count_nonzero(draws >= 0))
    if not (observed >= 0 and valid_count):
        return None, None
    exceeding_count = int(np.count_nonzero(draws >= max(observed - TIE_TOLERANCE, 0)))
    interval = compute_clopper_pearson_interval(exceeding_count, valid_count)
    return (exceeding_count + 1) / (valid_count + 1), interval


@dataclass(frozen=True, eq=False, repr=False)
class HierarchyCheck(Result):
    """The test of a hierarchy against the saturated model. The decision uses the bootstrap of LR.

    Attributes
    ----------
    hierarchy
        The null hypothesis.
    level
        The significance level.
    tests
        The statistic and p-values under each of the keys ``wald-xpd``, ``wald-obs`` and ``lr``.
    forbidden
        Each forbidden ``profile`` and its ``proportion`` in the saturated fit, with the standard error and
        z statistic by each matrix (``se_xpd``, ``z_xpd``, ``se_obs``, ``z_obs``).
    prerequisites
        Each edge, the most contradicted first, with the proportion of ``violators`` and the ``lr`` of
        imposing it alone.
    bootstrap
        The three statistics of each draw, and whether its fits ``converged``.
    saturated, hierarchical
        The fit that permits every profile, and the fit under the hierarchy.
    seed
        The seed of the starts and the draws.
    warnings
        Warnings about the data, the fits and the draws.
    dependence
        The undeclared testlets that the responses suggest. None if there are none, or `p_value` is above
        ``level``, in which case they are not searched for.
    cohort_likelihood_ratio
        LR per cohort, if `p_value` is at most ``level`` and cohorts that saw different items differ.
    """

    hierarchy: Hierarchy
    level: float
    tests: dict[str, HierarchyStatistic]
    forbidden: pd.DataFrame
    prerequisites: pd.DataFrame
    bootstrap: pd.DataFrame
    saturated: Diagnosis
    hierarchical: Diagnosis
    seed: int
    warnings: tuple[str, ...]
    dependence: LocalDependence | None
    cohort_likelihood_ratio: float | None = None

    @property
    def draws(self) -> int:
        """The number of bootstrap samples."""
        return len(self.bootstrap)

    @property
    def p_value(self) -> float | None:
        """The bootstrap p-value of LR; None without draws."""
        return self.tests["lr"].p_bootstrap

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Monte Carlo interval of `p_value`."""
        return self.tests["lr"].interval

    @property
    def explained_by_dependence(self) -> bool:
        """Whether LR is significant, and is not once it is discounted for ``dependence``."""
        original = self.tests["lr"].compared
        if self.dependence is None or original is None:
            return False
        draws, has_testlets = self.bootstrap["lr"].to_numpy(), bool(self.saturated.model.structure.testlets)
        discounted = discount_likelihood_ratio(original, self.dependence, draws, has_testlets)
        p_value, _ = compute_bootstrap_p_value(discounted, draws)
        return p_value is not None and p_value > self.level

    @property
    def explained_by_cohorts(self) -> bool:
        """Whether LR is significant, and ``cohort_likelihood_ratio`` is not."""
        if self.cohort_likelihood_ratio is None:
            return False
        p_value, _ = compute_bootstrap_p_value(self.cohort_likelihood_ratio, self.bootstrap["lr"].to_numpy())
        return p_value is not None and p_value > self.level

    @property
    def rejected(self) -> bool | None:
        """Whether `p_value` is at most ``level``; None with too few draws, or if misfit could explain it."""
        is_explained = self.explained_by_dependence or self.explained_by_cohorts
        if self.p_value is None or 1 / (self.draws + 1) > self.level or is_explained:
            return None
        return self.p_value <= self.level

    @property
    def borderline(self) -> bool:
        """Whether `p_value` is within a factor of two of ``level``, or `interval` contains ``level``."""
        if self.rejected is None or self.p_value is None or self.interval is None:
            return False
        return self.level / 2 < self.p_value < 2 * self.level or self._is_level_in_interval

    @property
    def _is_level_in_interval(self) -> bool:
        """Whether Monte Carlo error could reverse the decision."""
        return self.interval is not None and self.interval[0] <= self.level <= self.interval[1]

    @property
    def finding(self) -> str:
        """The decision and its qualifications, as text for a non-specialist."""
        if self.explained_by_cohorts:
            return (
                f"No verdict on {self.hierarchy}: cohorts that were given different items differ in their"
                f" attributes, which could explain the result.\nBootstrap p = {self.p_value:.3g} from"
                f" {self.draws:,} draws, which assume one population. Test each cohort's responses alone."
            )
        if self.explained_by_dependence:
            return (
                f"No verdict on {self.hierarchy}: dependence between items could explain the result.\n"
                f"Bootstrap p = {self.p_value:.3g} from {self.draws:,} draws, which assume no such"
                f" dependence.\n{self._describe_dependence()}"
            )
        if self.rejected is None or self.interval is None:
            min_draws = math.ceil(1 / self.level - 1 - 1e-9)
            return (
                f"No verdict on {self.hierarchy}: that takes at least {min_draws:,} bootstrap draws, not"
                f" {self.draws}. The chi-square p-values are no substitute."
            )
        lines = [
            f"The data {'contradict' if self.rejected else 'do not contradict'} the hierarchy"
            f" {self.hierarchy} at the {100 * self.level:g}% level.",
            f"Bootstrap p = {self.p_value:.3g} from {self.draws:,} draws"
            f" (95% Monte Carlo interval {self.interval[0]:.3f} to {self.interval[1]:.3f}).",
        ]
        if self.borderline:
            reason = (
                "more draws could reverse it" if self._is_level_in_interval else "p is close to the level"
            )
            lines.append(f"The case is borderline: {reason}.")
        if self.rejected or self.borderline:
            prerequisite, attribute, violators, _ = self.prerequisites.iloc[0]
            lines.append(
                f"The prerequisite most in doubt is {prerequisite} -> {attribute}: an estimated"
                f" {violators:.1%} of people master {attribute} without {prerequisite}."
            )
        if not self.rejected:
            lines.append(
                "That is no proof of the hierarchy: a larger sample or better items might reject it."
            )
        return "\n".join(lines)

    def _describe_dependence(self) -> str:
        """Return two lines, which name the most dependent pairs and the remedy."""
        assert self.dependence is not None
        pairs = self.dependence.pairs.head(MAX_NAMED_PAIRS)
        names = "; ".join(f"{item!r} and {other!r}" for item, other in pairs[["item", "other"]].to_numpy())
        groups = self.dependence.suggested_testlets
        suggestion = "; ".join(format_names(items, MAX_NAMED_ITEMS) for items in groups[:MAX_NAMED_TESTLETS])
        if len(groups) > MAX_NAMED_TESTLETS or max(map(len, groups)) > MAX_NAMED_ITEMS:
            suggestion += " (--json lists all)"
        if 2 * max(map(len, groups)) > len(self.saturated.model.q.items):
            suggestion += ". A set of most of the items points to a general ability that the attributes miss"
        return (
            f"Some items are answered more alike than their attributes explain, most clearly {names}."
            f" With testlets for them, LR is {self.dependence.likelihood_ratio:.1f} instead of"
            f" {self.tests['lr'].statistic:.1f}.\n"
            "Declare the items that share a passage or problem with --testlets FILE (a table of item and"
            f" testlet), and test again. The answers suggest: {suggestion}."
        )

    @property
    def notes(self) -> list[str]:
        """Messages about local dependence, and each statistic that is missing, negative or unreliable."""
        notes = []
        if self.dependence and not self.explained_by_dependence:
            description = self._describe_dependence().replace("\n", " ")
            notes.append(f"Dependence between items does not explain the rejection. {description}")
        if self.hierarchical.log_likelihood > self.saturated.log_likelihood + 0.01:
            notes.append(
                "LR is taken as 0, because the hierarchy fits better. It can when main effects would give a"
                " forbidden profile a probability outside 0 to 1, or when labels cannot be oriented."
            )
        for key, test in self.tests.items():
            notes += self._describe_statistic(STATISTIC_NAMES[key], test)
        return notes

    def _describe_statistic(self, name: str, test: HierarchyStatistic) -> list[str]:
        """Return the `notes` about one statistic."""
        if test.statistic is None:
            note = f"{name} does not exist: its information matrix is {test.matrix}."
            min_count = self.forbidden["proportion"].min() * self.saturated.sample.patterns.examinee_count
            if test.matrix == "singular" and min_count < EMPTY_COUNT_THRESHOLD:
                note += " That is usual when, as here, a forbidden profile is estimated to be empty."
            return [note]
        if test.statistic < 0:
            return [f"{name} is negative (its information matrix is indefinite), so it has no p-value."]
        notes = []
        if test.matrix == "indefinite":
            notes.append(f"{name} rests on an indefinite information matrix; treat it with caution.")
        if test.valid_draws < self.draws:
            notes.append(
                f"{name} was negative or did not exist in {self.draws - test.valid_draws:,} draws, which"
                " its bootstrap p-value leaves out."
            )
        if self.draws and (test.compared is None or abs(test.compared - test.statistic) > 0.05):
            predicate = "does not exist" if test.compared is None else f"is {test.compared:.3f}"
            notes.append(f"From as few starts as a draw gets, {name} {predicate}; the bootstrap uses that.")
        return notes

    def table(self) -> pd.DataFrame:
        """Tabulate the three tests.

        Returns
        -------
        pandas.DataFrame
            The columns ``test``, ``statistic``, ``df``, ``p_chi_square`` and ``p_bootstrap``, with NaN for
            a missing value.
        """
        rows = [
            (STATISTIC_NAMES[key], test.statistic, test.df, test.p_chi_square, test.p_bootstrap)
            for key, test in self.tests.items()
        ]
        table = pd.DataFrame(rows, columns=["test", "statistic", "df", "p_chi_square", "p_bootstrap"])
        return table.astype({"statistic": float, "p_chi_square": float, "p_bootstrap": float})

    def summary(self) -> list[str | pd.DataFrame]:
        fits = {"with every profile": self.saturated, "under the hierarchy": self.hierarchical}
        log_likelihoods = "; ".join(
            f"{fit.log_likelihood:.3f} {label} ({fit.n_parameters:,} parameters)"
            for label, fit in fits.items()
        )
        displayed = self.forbidden.nlargest(MAX_DISPLAYED_PROFILES, "proportion")
        heading = "The" if len(displayed) == len(self.forbidden) else f"The {len(displayed)} commonest"
        caveat = "The chi-square p-values do not hold their level here; the verdict uses LR's bootstrap."
        parts: list[str | pd.DataFrame] = [
            self.finding,
            self.table(),
            "\n".join([f"Log-likelihood {log_likelihoods}.", caveat, *self.notes]),
            "Each prerequisite: the share of people who violate it, and the LR of imposing it alone.",
            self.prerequisites,
            f"{heading} forbidden profiles. {format_profile_legend(self.saturated.attributes)}",
            displayed,
        ]
        if self.saturated.model.structure.testlets:
            parts += ["Testlet effects with every profile permitted, in logits.", self.saturated.testlets]
        if self.dependence:
            text = "The most dependent pairs of items, with every profile permitted."
            parts += [text, self.dependence.pairs.head(MAX_DISPLAYED_PAIRS)]
        return parts

    def to_dict(self) -> dict[str, Any]:
        fit_fields = ("log_likelihood", "n_parameters", "converged", "starts", "starts_agreed")
        dependence, has_testlets = self.dependence, bool(self.saturated.model.structure.testlets)
        return {
            "rejected": self.rejected,
            "p_value": self.p_value,
            "interval": self.interval,
            "borderline": self.borderline,
            "finding": self.finding,
            "level": self.level,
            "draws": self.draws,
            "seed": self.seed,
            "attributes": list(self.saturated.attributes),
            "hierarchy": [list(edge) for edge in self.hierarchy.edges],
            "tests": {key: asdict(test) for key, test in self.tests.items()},
            "prerequisites": convert_to_records(self.prerequisites),
            "forbidden": convert_to_records(self.forbidden),
            "saturated": {field: getattr(self.saturated, field) for field in fit_fields},
            "hierarchical": {field: getattr(self.hierarchical, field) for field in fit_fields},
            "testlets": convert_to_records(self.saturated.testlets) if has_testlets else [],
            "explained_by_cohorts": self.explained_by_cohorts,
            "explained_by_dependence": self.explained_by_dependence,
            "dependent_pairs": convert_to_records(dependence.pairs) if dependence else [],
            "suggested_testlets": dependence.suggested_testlets if dependence else [],
            "lr_with_testlets": dependence.likelihood_ratio if dependence else None,
            "notes": self.notes,
            "warnings": list(self.warnings),
        }
