"""The assessment of a diagnosis model: M2, item and pair fit, Q-matrix validation and accuracy."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cutline.cdm.diagnosis import STEP_LEGEND, Diagnosis
from cutline.cdm.groups import POOLED_COHORT_WARNING, have_different_items
from cutline.data.diagnostics import format_count
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, format_names
from cutline.model_fit.accuracy import ProfileStatistics, compute_profile_statistics
from cutline.model_fit.loading import fit_pooled_model
from cutline.model_fit.m2 import M2Statistic, compute_m2
from cutline.model_fit.model_reduction import WALD_COLUMNS, build_wald_table, select_item_models
from cutline.model_fit.moments import build_cumulative_patterns, compute_marginal_success
from cutline.model_fit.pairs import MIN_CELL_COUNT, PairCounts, build_pair_table
from cutline.model_fit.q_validation import MAX_VALIDATED_PROFILES, validate_q_matrix
from cutline.model_fit.significance import (
    MAX_DISPLAYED_PAIRS,
    MIN_PAIR_EXAMINEES,
    adjust_p_values,
    format_p_value,
    format_rate,
)

MAX_ITEM_COUNT = 1_000


@dataclass(frozen=True, eq=False, repr=False)
class DiagnosisAssessment(Result):
    """The fit statistics of a diagnosis model, as returned by `assess`.

    Attributes
    ----------
    fit
        The assessed model, fitted to the assessed responses.
    level
        The significance level of each family of tests.
    m2, df, p_value
        The M2 test of exact fit. These and the RMSEA2 fields are None if there are too few moments for the
        parameters.
    rmsea2, rmsea2_interval
        The RMSEA based on M2, and its 90% confidence interval.
    gaps_related
        Whether missingness is related to proficiency. That inflates M2, so items and pairs are not tested.
    sparse
        Whether too many item pairs have a small expected cell count. That inflates M2, so items are not
        tested.
    items
        Columns ``item, rmsd, statistic, df, p, p_adjusted``, and the ``model`` that the Wald tests select.
    pairs
        Columns ``item, other, people``, the ``observed`` and ``expected`` correlations, ``z, p, p_adjusted``.
    q_validation
        Columns ``item, attributes, pvaf, suggested, pvaf_suggested, aic_change, bic_change, supported``.
    pvaf
        Columns ``item, row, pvaf``, for every Q-matrix row that was evaluated.
    wald
        Columns ``item, model, statistic, df, p``, for each reduced item model.
    plug_in_accuracy, plug_in_consistency
        The whole profile's rates if the maximum likelihood estimates were exact, as other programs report
        them. They overstate `accuracy` and `consistency`.
    plug_in_attributes
        Columns ``attribute, accuracy, consistency``, likewise.
    warnings
        The messages that `assess` emitted as warnings.
    """

    fit: Diagnosis
    level: float
    m2: float | None
    df: int | None
    p_value: float | None
    rmsea2: float | None
    rmsea2_interval: tuple[float, float] | None
    gaps_related: bool
    sparse: bool
    items: pd.DataFrame
    pairs: pd.DataFrame
    q_validation: pd.DataFrame
    pvaf: pd.DataFrame
    wald: pd.DataFrame
    plug_in_accuracy: float
    plug_in_consistency: float
    plug_in_attributes: pd.DataFrame
    warnings: tuple[str, ...]

    @property
    def rejected(self) -> bool | None:
        """Whether M2 rejects exact fit; None without M2, or if missingness or sparseness could explain it."""
        if self.p_value is None:
            return None
        is_significant = self.p_value <= self.level
        if is_significant and (self.gaps_related or self.sparse):
            return None
        return is_significant

    @property
    def accuracy(self) -> float:
        """The proportion of new examinees whose whole profile will be correct, on the true parameters."""
        return self.fit.accuracy

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 90% interval of `accuracy`."""
        return self.fit.accuracy_interval

    @property
    def consistency(self) -> float:
        """The proportion of new examinees who will get the same whole profile on a retest."""
        return float(self.fit.new_examinees.consistency.estimates[0])

    @property
    def consistency_interval(self) -> tuple[float, float]:
        """The 90% interval of `consistency`."""
        lower, upper = self.fit.new_examinees.consistency.intervals[0].tolist()
        return lower, upper

    @property
    def attributes(self) -> pd.DataFrame:
        """Each ``attribute``'s ``accuracy`` and ``consistency``, with ``_lower`` and ``_upper`` limits."""
        consistency = self.fit.new_examinees.consistency.tabulate_attributes(
            "consistency", self.fit.attributes
        )
        return self.fit.attribute_accuracy.merge(consistency, on="attribute")

    @property
    def srmsr(self) -> float:
        """The root mean square difference between the pairs' observed and expected correlations."""
        return math.sqrt(((self.pairs["observed"] - self.pairs["expected"]) ** 2).mean())

    @property
    def srmsr_by_chance(self) -> float:
        """An approximate upper bound on the SRMSR due to sampling error, given the pairs' sample sizes."""
        return math.sqrt((1 / self.pairs["people"]).mean())

    @property
    def models(self) -> dict[str, str]:
        """The selected model of each item, in the form that `diagnose` accepts as ``model``."""
        return dict(zip(self.items["item"], self.items["model"], strict=True))

    @property
    def misfits(self) -> list[str]:
        """The names of the items whose adjusted p-value is at most ``level``."""
        return self.items.loc[self.items["p_adjusted"] <= self.level, "item"].tolist()

    @property
    def flagged_pairs(self) -> pd.DataFrame:
        """The rows of ``pairs`` whose adjusted p-value is at most ``level``."""
        return self.pairs[self.pairs["p_adjusted"] <= self.level]

    def table(self) -> pd.DataFrame:
        """Return the table that ``--out`` saves.

        Returns
        -------
        pandas.DataFrame
            ``items`` joined to ``q_validation``. `diagnose` accepts it as a table of item models.
        """
        return self.items.merge(self.q_validation, on="item")

    def to_dict(self) -> dict[str, Any]:
        scalar_fields = (
            "gaps_related", "sparse", "level", "rejected", "m2", "df", "p_value", "rmsea2", "rmsea2_interval",
            "srmsr", "srmsr_by_chance", "accuracy", "accuracy_interval", "consistency",
            "consistency_interval", "plug_in_accuracy", "plug_in_consistency",
        )  # fmt: skip
        fit_fields = ("log_likelihood", "n_parameters", "aic", "bic")
        table_fields = ("attributes", "plug_in_attributes", "items", "pairs", "q_validation", "wald")
        return {
            "kind": "diagnosis",
            **{name: getattr(self, name) for name in scalar_fields},
            **{name: getattr(self.fit, name) for name in fit_fields},
            **{name: convert_to_records(getattr(self, name)) for name in table_fields},
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        accuracy = (
            "A new person's whole profile is right with probability"
            f" {format_rate(self.accuracy, self.accuracy_interval)}, and the same on a retest with"
            f" {format_rate(self.consistency, self.consistency_interval)}."
        )
        return [
            self._describe_overall_fit(),
            accuracy,
            self.attributes,
            *self._summarize_items(),
            *self._summarize_pairs(),
            *self._summarize_q_validation(),
        ]

    def _describe_overall_fit(self) -> str:
        """Return the summary's lines on M2, RMSEA2 and SRMSR."""
        lines = ["There is no overall test of fit."]
        if self.p_value is not None and self.rmsea2_interval is not None:
            lower, upper = self.rmsea2_interval
            cause = "the pattern of gaps" if self.gaps_related else "the small sample"
            conclusion = {
                True: "The data contradict the model",
                False: "The data do not contradict the model",
                None: f"No verdict, since {cause} alone can raise the statistics",
            }[self.rejected]
            lines = [
                f"{conclusion}: M2 = {self.m2:.1f} on {self.df:,} df, {format_p_value(self.p_value)}.",
                f"Size of the misfit: RMSEA2 {self.rmsea2:.4f} (90% interval {lower:.4f} to {upper:.4f}).",
            ]
        if len(self.pairs):
            lines.append(
                f"SRMSR {self.srmsr:.4f}; chance alone gives up to about {self.srmsr_by_chance:.4f}."
            )
        return "\n".join(lines)

    def _summarize_items(self) -> list[str | pd.DataFrame]:
        """Return the summary's paragraph and table on item fit."""
        were_tested = self.items["p"].count() > 0
        sentences = []
        if misfits := self.misfits:
            sentences.append(f"Items that misfit: {format_names(misfits)}.")
        elif were_tested:
            sentences.append("No item misfits.")
        if len(self.wald):
            sentences.append("Under model is the form that each item's Wald tests select.")
        if self.fit.model.q.has_partial_credit:
            sentences.append(STEP_LEGEND)
        table = self.items.drop(columns=[] if were_tested else ["statistic", "df", "p", "p_adjusted"])
        return [" ".join(sentences), table] if sentences else [table]

    def _summarize_pairs(self) -> list[str | pd.DataFrame]:
        """Return the summary's paragraph and table on item pairs, if they were tested."""
        if self.gaps_related:
            return []
        flagged = self.flagged_pairs
        text = f"Pairs of items whose association the model misses: {len(flagged):,} of {len(self.pairs):,}."
        return [text, flagged.head(MAX_DISPLAYED_PAIRS)] if len(flagged) else [text]

    def _summarize_q_validation(self) -> list[str | pd.DataFrame]:
        """Return the summary's paragraph and table on the supported changes to the Q-matrix."""
        if self.pvaf.empty:
            return []
        changes = self.q_validation[self.q_validation["supported"]]
        if changes.empty:
            return ["The data support no change to the Q-matrix."]
        q = self.fit.model.q
        attributes_of_item = {
            item: set(compress(q.attributes, row)) for item, row in zip(q.step_names, q.entries, strict=True)
        }
        reduced_items = [
            item
            for item, suggested in zip(changes["item"], changes["suggested"], strict=True)
            if set(suggested.split(", ")) < attributes_of_item[item]
        ]
        text = (
            f"The data support another row of the Q-matrix for {len(changes):,} of {len(self.items):,} items."
            " Change a row only where the item's content agrees."
        )
        if reduced_items:
            text += (
                f"\nFor {format_names(reduced_items)} the suggestion only drops attributes. They add little"
                " in these people, which does not show that the item can be solved without them."
            )
        return [text, changes.drop(columns="supported")]


def assess_diagnosis(fit: Diagnosis, level: float, pvaf_cutoff: float) -> DiagnosisAssessment:
    """Compute every fit statistic of a diagnosis model.

    Parameters
    ----------
    fit
        A model at the maximum of the likelihood of its responses, as `load_diagnosis` returns. With groups,
        the statistics are those of `fit_pooled_model`: a mixture of saturated distributions is saturated.
    level
        The significance level of each family of tests.
    pvaf_cutoff
        The proportion of variance that a suggested Q-matrix row must account for.

    Returns
    -------
    DiagnosisAssessment
        The statistics. Its warnings have not been emitted.

    Raises
    ------
    InputError
        If the model has more than `MAX_ITEM_COUNT` items, or declared groups with higher-order structures.
    """
    structure, item_names = fit.model.structure, fit.model.q.step_names
    if len(item_names) > MAX_ITEM_COUNT:
        raise InputError(
            f"fit has {len(item_names):,} items, and assess accepts at most {MAX_ITEM_COUNT:,} for a"
            " diagnosis model. Fit and assess a subset of the items."
        )
    if structure.higher_order and fit.model.design.has_declared_groups:
        raise InputError(
            f"fit has groups (--group-column) and the structure {structure.distribution!r}, which assess does"
            " not support. Assess a fit with the saturated structure, or one without groups."
        )
    pooled = fit_pooled_model(fit)
    parameters, patterns = pooled.model.parameters, pooled.sample.patterns
    cumulative_patterns = build_cumulative_patterns(structure, patterns)
    pair_counts = PairCounts.from_patterns(cumulative_patterns, structure.steps)
    profile_statistics = compute_profile_statistics(structure, parameters, patterns)
    pairs, is_sparse = build_pair_table(structure, parameters, pair_counts, item_names)
    m2 = compute_m2(structure, parameters, cumulative_patterns, pair_counts)
    warnings = [*fit.warnings, *_list_m2_warnings(m2, len(item_names), len(pairs), is_sparse)]
    if have_different_items(structure, fit.sample.patterns):
        warnings.append(POOLED_COHORT_WARNING)
    if pair_counts.has_informative_missingness:
        warnings.append(
            "Who answered which item is related to skill, as in an adaptive or a speeded test. Items and"
            " pairs are therefore not tested, and M2, RMSEA2 and SRMSR overstate misfit."
        )
        pairs = pairs.assign(p=np.nan, p_adjusted=np.nan)
    wald = build_wald_table(structure, parameters, patterns, item_names)
    if wald is None:
        warnings.append(
            "The model has too many parameters for Wald tests of simpler item models on these data."
        )
        wald = pd.DataFrame(columns=[*WALD_COLUMNS, "p"])

    items = _build_item_table(pooled, profile_statistics, m2, select_item_models(wald, level))
    if pair_counts.has_informative_missingness or is_sparse:
        items = items.assign(p=np.nan, p_adjusted=np.nan)
    q_validation, pvaf = validate_q_matrix(pooled, profile_statistics, pvaf_cutoff, level)
    if pvaf.empty:
        warnings.append(
            f"The Q-matrix is not validated: the model has {len(structure.profiles):,} profiles, and the"
            f" limit for that is {MAX_VALIDATED_PROFILES:,}. Fit and assess a subset of the attributes with"
            " their items."
        )
    attributes = {
        "attribute": fit.attributes,
        "accuracy": profile_statistics.accuracy[1:],
        "consistency": profile_statistics.consistency[1:],
    }
    return DiagnosisAssessment(
        fit=fit,
        level=level,
        m2=m2.statistic if m2 else None,
        df=m2.df if m2 else None,
        p_value=m2.p_value if m2 else None,
        rmsea2=m2.rmsea if m2 else None,
        rmsea2_interval=m2.rmsea_interval if m2 else None,
        gaps_related=pair_counts.has_informative_missingness,
        sparse=is_sparse,
        items=items,
        pairs=pairs,
        q_validation=q_validation,
        pvaf=pvaf,
        wald=wald,
        plug_in_accuracy=float(profile_statistics.accuracy[0]),
        plug_in_consistency=float(profile_statistics.consistency[0]),
        plug_in_attributes=pd.DataFrame(attributes),
        warnings=tuple(warnings),
    )


def _list_m2_warnings(m2: M2Statistic | None, item_count: int, pair_count: int, is_sparse: bool) -> list[str]:
    """Return the warnings that M2 is unavailable, uses a subset of the pairs, or rests on sparse tables."""
    if m2 is None:
        return [
            f"M2 and the item tests need more moments than parameters. {format_count(item_count, 'item')} and"
            f" the {format_count(pair_count, 'pair')} that at least {MIN_PAIR_EXAMINEES} people answered are"
            " too few for this model. Judge it by SRMSR and the pairs, or use a simpler model or a hierarchy."
        ]
    warnings = []
    if m2.pair_count < pair_count:
        warnings.append(f"M2 and the item tests use {m2.pair_count:,} of the {pair_count:,} pairs of items.")
    if is_sparse:
        warnings.append(
            f"Many pairs of items expect fewer than {MIN_CELL_COUNT} people in a cell, so single items are"
            " not tested, and M2 and RMSEA2 can overstate misfit. Collect more answers."
        )
    return warnings


def _build_item_table(
    fit: Diagnosis, statistics: ProfileStatistics, m2: M2Statistic | None, reduced_models: dict[str, str]
) -> pd.DataFrame:
    """Tabulate each item's RMSD, its contribution to M2 and its selected model."""
    structure, item_names = fit.model.structure, fit.model.q.step_names
    response_counts = statistics.response_counts
    residuals = statistics.correct_counts - response_counts * compute_marginal_success(
        structure, fit.model.parameters
    )
    squared_deviations = (residuals**2 / (response_counts + 1e-12)).sum(axis=1)
    untested = np.full(len(item_names), np.nan)
    p_values = m2.item_p_values if m2 else untested
    models = [
        reduced_models.get(name, item.model) for name, item in zip(item_names, structure.items, strict=True)
    ]
    return pd.DataFrame(
        {
            "item": item_names,
            "rmsd": np.sqrt(squared_deviations / response_counts.sum(axis=1)),
            "statistic": m2.item_statistics if m2 else untested,
            "df": m2.item_df if m2 else 0,
            "p": p_values,
            "p_adjusted": adjust_p_values(p_values),
            "model": models,
        }
    )
