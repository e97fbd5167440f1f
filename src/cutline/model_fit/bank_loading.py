"""Loading of an item bank as a calibration of the responses on which it is compared with other models."""

from dataclasses import replace
from typing import Any

from cutline.data import serialization
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.bank_responses import read_bank_responses
from cutline.irt.calibration import Calibration
from cutline.irt.calibration_input import CalibrationInput
from cutline.irt.calibration_steps import CalibrationRequest
from cutline.irt.estimation.estimate import EstimationOptions
from cutline.irt.formats.json import BankFile, read_bank
from cutline.irt.models.priors import Priors
from cutline.irt.models.registry import get_item_model, infer_item_model
from cutline.irt.pilot_calibration import calibrate_without_anchors
from cutline.model_fit.loading import REFIT_TOLERANCE
lazy from cutline.irt.multidimensional.pilot import calibrate_dimensions

MAX_EVALUATIONS = 2_000


def load_calibration(fit: Any, response_source: Source, reading: Reading | None, label: str) -> Calibration:
    """Return a calibration in which every parameter is estimated from the responses.

    Information criteria assume that, so a bank is refitted with its item model, priors and testlets. The
    result carries a warning unless the bank records a calibration with the same log-likelihood.

    Parameters
    ----------
    fit
        A `Calibration`, a `Bank`, or the path of a saved bank or of a table of item parameters.
    response_source
        Scored responses. With None, ``fit`` must be a `Calibration`, whose own responses are used.
    reading
        Options for reading the tables.
    label
        The bank's name in messages.

    Returns
    -------
    Calibration
        A calibration without anchors.

    Raises
    ------
    InputError
        If the bank has upper asymptotes or was calibrated with weights, or the responses are missing or
        cannot be read.
    """
    if response_source is None:
        if not isinstance(fit, Calibration):
            raise InputError("responses is None, and a bank stores no responses. Pass a response table.")
        if fit.link is None and not fit.is_weighted:
            return fit
    bank, record = read_bank(fit, reading, allow_dimensions=True), _read_calibration_record(fit)
    if record.get("effective_sample_size") is not None:
        raise InputError(
            f"{label} was calibrated with weight_column. A weighted log-likelihood has no valid AIC, BIC or"
            " likelihood-ratio test, so it cannot be ranked. Rank calibrations without weights."
        )
    if (bank.upper < 1).any():
        raise InputError(
            f"{label} has upper asymptotes below 1, which Cutline does not estimate, so it cannot be ranked."
            " Rank a calibration of the responses instead."
        )
    if response_source is None:
        responses = fit.grouped_responses
    else:
        responses = _read_grouped_responses(bank, record, response_source, reading or Reading())
    calibration = _refit_bank(bank, record, responses, label)
    if abs(calibration.log_likelihood - record.get("log_likelihood", 0)) <= REFIT_TOLERANCE:
        return calibration
    warning = (
        f"{label} does not record a calibration on these answers alone, so its model was fitted to them"
        " again. The results are those of the new fit."
    )
    return replace(calibration, warnings=(*calibration.warnings, warning))


def has_common_variance(bank: Bank) -> bool:
    """Test whether a bank has several testlets, all with the same variance.

    Parameters
    ----------
    bank
        Any bank.

    Returns
    -------
    bool
        Whether it does. A testlet of one item is ignored.
    """
    testlet_sds = [stage.sd for stage in bank.stages if len(stage.items) > 1]
    return len(testlet_sds) > 1 and len(set(testlet_sds)) == 1


def _read_calibration_record(fit: Any) -> dict[str, Any]:
    """Return the result of `Calibration.to_dict` for a bank; empty if it was not saved with the bank."""
    if isinstance(fit, Calibration):
        return fit.to_dict()
    if serialization.is_saved_file(fit):
        return serialization.load_document(fit, BankFile).calibration or {}
    return {}


def _read_grouped_responses(
    bank: Bank, record: dict[str, Any], source: Source, reading: Reading
) -> Responses:
    """Read the responses with the group column in ``record``. A calibration that had none ignores groups."""
    if reading.group_column is None and record.get("group_column") and not isinstance(source, Responses):
        reading = replace(reading, group_column=record["group_column"])
    responses = read_bank_responses(bank, source, reading, allow_groups=True)
    if record and (not record.get("groups") or record.get("groups_inferred")):
        return replace(responses, groups=None)
    return responses


def _refit_bank(bank: Bank, record: dict[str, Any], responses: Responses, label: str) -> Calibration:
    """Calibrate ``responses`` with the settings in ``record``, or else with those that ``bank`` implies."""
    if "model" in record:
        model = get_item_model(record["model"], record.get("dichotomous_model"))
    else:
        model = infer_item_model(bank)
    try:
        priors = Priors(**record["priors"]) if "priors" in record else model.default_priors
    except (TypeError, LookupError) as error:
        raise InputError(
            f"{label} has the invalid field calibration.priors, {record['priors']!r}. Calibrate it again."
        ) from error
    options = EstimationOptions(model, model.select_priors(priors), MAX_EVALUATIONS)
    data = CalibrationInput(responses, dict(zip(bank.items, bank.testlets, strict=True)), None)
    single_population = bool(record) and not record.get("groups") and not record.get("link")
    request = CalibrationRequest(data, has_common_variance(bank), options, single_population)
    if bank.dimensions is not None:
        dimension_of_item = {item: bank.dimensions.dimension_of_item[item] for item in bank.items}
        return calibrate_dimensions(request, dimension_of_item, check_adaptivity=False)
    calibration = calibrate_without_anchors(request, check_adaptivity=False)
    # Separate variances are also equal if every estimate is 0. Only the parameter count shows the difference.
    is_ambiguous = request.common_variance and not bank.effects
    if is_ambiguous and record.get("n_parameters") != calibration.n_parameters:
        return calibrate_without_anchors(replace(request, common_variance=False), check_adaptivity=False)
    return calibration
