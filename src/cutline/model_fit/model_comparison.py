"""`rank`: comparison of diagnosis models and calibrations by AIC, BIC and the likelihood ratio.

Both families give the marginal likelihood of each examinee's observed responses, so their values are
comparable.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.structure import ModelStructure
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import MAX_ITEM_SCORE, Responses
from cutline.data.serialization import is_saved_file, read_format
from cutline.data.writers import TABLE_SUFFIXES
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, format_names, require_choice
from cutline.model_fit.loading import load_diagnosis
from cutline.model_fit.nesting import is_nested
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.wald import compute_chi_square_p_value
lazy from cutline.irt.bank import Bank
lazy from cutline.irt.calibration import Calibration
lazy from cutline.model_fit.bank_loading import load_calibration
lazy from cutline.model_fit.bank_nesting import classify_calibration_restriction

type RankedFit = Diagnosis | Calibration

NOTE_EXPLANATIONS = {
    "not nested": "neither model is a special case of the other, so only AIC and BIC compare them",
    "boundary": "a hierarchy, monotonicity, or the absence of a testlet effect, of guessing or of a"
    " dimension puts the narrower model on the wider one's boundary, where the chi-square does not hold. Test"
    " a hierarchy with `cutline hierarchy`",
    "priors": "a calibration with priors is not at the maximum of its likelihood, so the chi-square does not"
    " hold",
    "same model": "the two fits are of the same model",
    "local optimum": "the wider model fits worse, so it missed its maximum. Fit it with more starts",
}
"""Why a pair of fits has no p-value, for each value of the ``note`` column."""
NEGATIVE_STATISTIC_TOLERANCE = 0.02
"""A likelihood ratio statistic that is negative by at most this is convergence error, and counts as 0."""


class _NestedModelTest(NamedTuple):
    """One row of `Ranking.tests`; the field names are its columns."""

    narrower: str
    wider: str
    statistic: float | None = None
    df: int | None = None
    p: float | None = None
    note: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """A comparison of models of the same responses, as returned by `rank`.

    Attributes
    ----------
    fits
        Columns ``fit, log_likelihood, n_parameters, aic, bic, delta_aic, delta_bic``, by ascending BIC.
    tests
        One row per pair of fits, with columns ``narrower, wider, statistic, df, p``, and a ``note`` that
        gives the reason where ``p`` is missing.
    warnings
        The messages that `rank` emitted as warnings.
    """

    fits: pd.DataFrame
    tests: pd.DataFrame
    warnings: tuple[str, ...]

    @property
    def best(self) -> str:
        """The name of the fit with the lowest BIC."""
        return str(self.fits["fit"].iloc[0])

    def likelihood_ratio(self, one: str, other: str) -> dict[str, Any]:
        """Return the likelihood ratio test of two fits.

        Parameters
        ----------
        one, other
            Names from the ``fit`` column of ``fits``, in either order.

        Returns
        -------
        dict
            The pair's row of ``tests``.

        Raises
        ------
        InputError
            If a name is unknown, or the statistic has no chi-square distribution.
        """
        require_choice("one", one, self.fits["fit"].tolist())
        require_choice("other", other, self.fits["fit"].tolist())
        matches = [
            row for row in convert_to_records(self.tests) if {row["narrower"], row["wider"]} == {one, other}
        ]
        note = matches[0]["note"] if matches else "same model"
        if note:
            raise InputError(
                f"There is no likelihood-ratio test of {one!r} and {other!r}: {NOTE_EXPLANATIONS[note]}."
            )
        return matches[0]

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best,
            "fits": convert_to_records(self.fits),
            "tests": convert_to_records(self.tests),
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        best_by_aic = self.fits.sort_values("aic", kind="stable")["fit"].iloc[0]
        aic_clause = ", and so does AIC." if best_by_aic == self.best else f"; AIC, {best_by_aic}."
        notes = [note for note in NOTE_EXPLANATIONS if note in set(self.tests["note"])]
        return [
            f"BIC prefers {self.best}{aic_clause}",
            self.fits,
            "Likelihood-ratio tests. A small p speaks against the narrower model.",
            self.tests.assign(df=self.tests["df"].map(_format_df)),
            *(f"{note.capitalize()}: {NOTE_EXPLANATIONS[note]}." for note in notes),
        ]


def _format_df(df: float) -> str:
    """Format degrees of freedom as an integer, or as a dash if they are NaN or negative."""
    return f"{df:.0f}" if df >= 0 else "-"


def rank(
    fits: Sequence[Any] | Mapping[str, Any], responses: Source = None, *, reading: Reading | None = None
) -> Ranking:
    """Compare diagnosis models and calibrations of the same responses.

    Parameters
    ----------
    fits
        Two or more results of `diagnose` or `calibrate`, or the files they were saved to. A mapping's keys
        name them. A saved or anchored bank is calibrated again on the responses.
    responses
        Scored responses. They are required for saved files, which do not store them.
    reading
        Options for reading ``responses``.

    Returns
    -------
    Ranking
        The information criteria of each fit, and a likelihood ratio test of each nested pair.

    Raises
    ------
    InputError
        If there are fewer than two fits, a file is listed twice, or the fits' responses differ.
    """
    sources = _name_fits(fits)
    with limit_blas_threads():
        loaded = {
            str(name): _load_fit(source, responses, reading, repr(name)) for name, source in sources.items()
        }
    _validate_same_responses(loaded)
    rows = [_compare_fits(loaded, *names) for names in combinations(loaded, 2)]
    tests = pd.DataFrame(rows, columns=list(_NestedModelTest._fields))
    tests = tests.astype({"statistic": float, "df": float, "p": float})
    warnings = tuple(dict.fromkeys([*fit.warnings for fit in loaded.values()]))
    emit_warnings(warnings)
    return Ranking(_build_criteria_table(loaded), tests, warnings)


def _name_fits(fits: Sequence[Any] | Mapping[str, Any]) -> Mapping[str, Any]:
    """Validate ``fits`` and key it by name: the mapping's key, the file's path, or else ``fit <number>``."""
    if not isinstance(fits, Mapping | list | tuple):
        raise InputError(
            f"fits has type {type(fits).__name__}. Pass a list, tuple or mapping of at least two fits."
        )
    if len(fits) < 2:
        raise InputError(f"fits has length {len(fits)}. Pass at least two fits to rank.")
    if isinstance(fits, Mapping):
        return fits
    names = [
        str(fit) if isinstance(fit, str | os.PathLike) else f"fit {number}"
        for number, fit in enumerate(fits, 1)
    ]
    if len(set(names)) < len(names):
        raise InputError(f"fits lists a file twice: {format_names(names)}. List each file once.")
    return dict(zip(names, fits, strict=True))


def _load_fit(fit: Any, responses: Source, reading: Reading | None, label: str) -> RankedFit:
    """Load a diagnosis model or a bank, with parameters that are estimated from the responses."""
    if isinstance(fit, Diagnosis | DiagnosisModel):
        is_bank = False
    elif is_saved_file(fit):
        is_bank = read_format(fit) == "cutline.bank"
    elif isinstance(fit, str | os.PathLike):
        is_bank = Path(fit).suffix.lower() in TABLE_SUFFIXES
    elif isinstance(fit, Calibration | Bank):
        is_bank = True
    else:
        raise InputError(
            f"{label} has type {type(fit).__name__}. Pass the result of diagnose or calibrate, or its"
            " saved file."
        )
    if is_bank:
        return load_calibration(fit, responses, reading, label)
    return load_diagnosis(fit, responses, reading, label)


def _build_criteria_table(fits: Mapping[str, RankedFit]) -> pd.DataFrame:
    """Tabulate each fit's information criteria and their differences from the minimum, by ascending BIC."""
    rows = [(name, fit.log_likelihood, fit.n_parameters, fit.aic, fit.bic) for name, fit in fits.items()]
    table = pd.DataFrame(rows, columns=["fit", "log_likelihood", "n_parameters", "aic", "bic"])
    table = table.sort_values("bic", kind="stable", ignore_index=True)
    return table.assign(
        delta_aic=table["aic"] - table["aic"].min(), delta_bic=table["bic"] - table["bic"].min()
    )


def _validate_same_responses(fits: Mapping[str, RankedFit]) -> None:
    """Raise `InputError` unless all fits have the same responses, in any order of examinees and items."""
    (first_name, first), *others = (
        (name, fit.sample.responses if isinstance(fit, Diagnosis) else fit.responses)
        for name, fit in fits.items()
    )
    first_hashes = _hash_examinees(first)
    for name, other in others:
        unshared_items = sorted(set(first.items) ^ set(other.items))
        if unshared_items or not np.array_equal(first_hashes, _hash_examinees(other)):
            detail = f" Only one of them uses {format_names(unshared_items)}." if unshared_items else ""
            raise InputError(
                f"{first_name!r} and {name!r} were fitted to different examinees or items, so their"
                f" likelihoods are not comparable.{detail} Fit both to the same responses."
            )


def _hash_examinees(responses: Responses) -> NDArray[np.uint64]:
    """Return the sorted hashes of the examinees' response patterns, independent of the item order."""
    codes, item_ranks = responses.codes, np.argsort(np.argsort(responses.items))
    shape = MAX_ITEM_SCORE + 1, len(responses.items)  # A score's hash must not depend on any maximum score.
    hashes = np.random.default_rng(0).integers(2**63, size=shape, dtype=np.uint64)
    code_hashes = hashes[codes.score_of_code, item_ranks[codes.item_of_code]]
    return np.sort(
        np.add.reduceat(code_hashes[responses.answers], responses.starts[:-1][responses.answered > 0])
    )


def _compare_fits(fits: Mapping[str, RankedFit], *names: str) -> _NestedModelTest:
    """Test the more restricted of two named fits against the other, or give the reason for no p-value."""
    smaller_name, larger_name = sorted(names, key=lambda name: fits[name].n_parameters)
    # A special case can have as many parameters as the wider model, or more that are not identified.
    for reduced_name, full_name in ((smaller_name, larger_name), (larger_name, smaller_name)):
        reduced, full = fits[reduced_name], fits[full_name]
        if (note := _classify_restriction(reduced, full)) != "not nested":
            break
    else:
        return _NestedModelTest(smaller_name, larger_name, note="not nested")
    statistic = 2 * (full.log_likelihood - reduced.log_likelihood)
    df = full.n_parameters - reduced.n_parameters
    if note == "priors":
        return _NestedModelTest(reduced_name, full_name, df=df, note=note)
    if statistic < -NEGATIVE_STATISTIC_TOLERANCE:
        return _NestedModelTest(reduced_name, full_name, df=df, note="local optimum")
    statistic = max(statistic, 0)
    if note:
        return _NestedModelTest(reduced_name, full_name, statistic, df, note=note)
    df = _count_identified_parameters(full) - _count_identified_parameters(reduced)
    p_value = compute_chi_square_p_value(statistic, df)
    return _NestedModelTest(reduced_name, full_name, statistic, df, p_value, "" if df else "same model")


def _classify_restriction(reduced: RankedFit, full: RankedFit) -> str:
    """Return why the test of ``reduced`` against ``full`` has no chi-square distribution; empty if it has."""
    if isinstance(reduced, Diagnosis) and isinstance(full, Diagnosis):
        return _classify_diagnosis_restriction(reduced, full)
    if isinstance(reduced, Diagnosis) or isinstance(full, Diagnosis):
        return "not nested"
    return classify_calibration_restriction(reduced, full)


def _classify_diagnosis_restriction(reduced_fit: Diagnosis, full_fit: Diagnosis) -> str:
    """Return the result of `_classify_restriction` for two diagnosis models."""
    if not (is_nested(reduced_fit.model, full_fit.model) and _has_nested_groups(reduced_fit, full_fit)):
        return "not nested"
    reduced, full = reduced_fit.model.structure, full_fit.model.structure
    # A distribution that saves no proportion restricts only the signs of the attributes' correlations.
    has_only_inequalities = reduced.distribution != full.distribution and (
        _count_population_parameters(reduced) == _count_population_parameters(full)
    )
    is_on_boundary = (
        len(reduced.profiles) < len(full.profiles)
        or reduced.monotone != full.monotone
        or len(reduced.testlets) < len(full.testlets)
        or has_only_inequalities
    )
    return "boundary" if is_on_boundary else ""


def _has_nested_groups(reduced: Diagnosis, full: Diagnosis) -> bool:
    """Return whether each group of ``full`` is within one of ``reduced``. Their ids must be in one order."""
    coarse, fine = reduced.sample.patterns, full.sample.patterns
    if coarse.group_of_pattern is None or fine.group_of_pattern is None:
        return coarse.group_of_pattern is None
    coarse_ids, fine_ids = reduced.sample.responses.persons, full.sample.responses.persons
    if not coarse_ids.equals(fine_ids):
        return False
    pairs = np.column_stack(
        (coarse.group_of_pattern[coarse.pattern_of_examinee], fine.group_of_pattern[fine.pattern_of_examinee])
    )
    return len(np.unique(pairs, axis=0)) == len(fine.groups)


def _count_identified_parameters(fit: RankedFit) -> int:
    """Count the parameters of a fit, without those of a distribution that its items cannot identify."""
    if not isinstance(fit, Diagnosis):
        return fit.n_parameters
    structure = fit.model.structure
    population_count = len(fit.sample.patterns.groups) * _count_population_parameters(structure)
    return structure.item_parameter_count + len(structure.testlets) + population_count


def _count_population_parameters(structure: ModelStructure) -> int:
    """Count the identified parameters of the distribution. Equivalent profiles have only one proportion."""
    proportion_count = structure.class_count - 1
    if structure.higher_order:
        return min(structure.higher_order.parameter_count, proportion_count)
    return proportion_count
