"""`assess`: the entry point to the fit statistics of diagnosis models and item banks."""

from typing import Any

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import is_saved_file, read_format
from cutline.errors import InputError, emit_warnings, require_fraction
from cutline.numerics.parallel import limit_blas_threads
lazy from cutline.cdm.diagnosis import Diagnosis
lazy from cutline.cdm.model import DiagnosisModel
lazy from cutline.cdm.saved import SavedDiagnosis
lazy from cutline.irt.calibration import Calibration
lazy from cutline.model_fit.bank import BankAssessment, assess_bank
lazy from cutline.model_fit.diagnosis import DiagnosisAssessment, assess_diagnosis
lazy from cutline.model_fit.loading import load_diagnosis

DEFAULT_PVAF = 0.95


def assess(
    fit: Any,
    responses: Source = None,
    *,
    level: float = 0.05,
    pvaf: float | None = None,
    testlets: Source = None,
    reading: Reading | None = None,
) -> DiagnosisAssessment | BankAssessment:
    """Test how well a diagnosis model or an item bank fits the responses.

    Parameters
    ----------
    fit
        The result of `diagnose` or `calibrate`, the file that either was saved to, a mastery test, or any
        other bank.
    responses
        Scored responses. The results of `diagnose` and `calibrate` hold their own, which are the default.
        For a bank they may come from an adaptive test, which is detected.
    level
        The significance level of each family of tests.
    pvaf
        Diagnosis models only: the proportion of variance that a suggested Q-matrix row must account
        for; by default 0.95.
    testlets
        Banks only: the testlets whose variances are tested; by default the bank's.
    reading
        Options for reading the input tables.

    Returns
    -------
    DiagnosisAssessment or BankAssessment
        The fit statistics for the type of model in ``fit``.

    Raises
    ------
    InputError
        If an option is out of range or does not apply to the type of model, or if ``responses`` is
        missing or cannot be matched to the model's items.
    """
    require_fraction("level", level, 0.05)
    assessment: DiagnosisAssessment | BankAssessment
    if _is_diagnosis_model(fit):
        if testlets is not None:
            raise InputError(
                "testlets is an option for a bank, but fit is a diagnosis model, which is assessed with its"
                " own testlets. Omit testlets, or pass them to diagnose."
            )
        pvaf = DEFAULT_PVAF if pvaf is None else pvaf
        require_fraction("pvaf", pvaf, DEFAULT_PVAF)
        with limit_blas_threads():
            assessment = assess_diagnosis(load_diagnosis(fit, responses, reading), level, pvaf)
    else:
        if pvaf is not None:
            raise InputError(
                f"pvaf={pvaf!r} is an option for a diagnosis model, but fit is a bank. Omit pvaf."
            )
        if responses is None and isinstance(fit, Calibration):
            if fit.is_weighted:
                raise InputError(
                    "fit was calibrated with weight_column, and the fit statistics do not allow for sampling"
                    " weights. Assess a calibration without weights."
                )
            responses = fit.grouped_responses
        if responses is None:
            raise InputError("responses is None, and a bank stores no responses. Pass a response table.")
        with limit_blas_threads():
            assessment = assess_bank(fit, responses, level, testlets, reading)
    emit_warnings(assessment.warnings)
    return assessment


def _is_diagnosis_model(fit: Any) -> bool:
    """Return whether ``fit`` is a diagnosis model, in memory or in a saved file."""
    if is_saved_file(fit):
        return bool(read_format(fit) == SavedDiagnosis.model_fields["format"].default)
    return isinstance(fit, Diagnosis | DiagnosisModel)
