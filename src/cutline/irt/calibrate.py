"""Calibration: estimation of an item bank from pilot responses, with or without anchors."""

from cutline.data.item_tables import Source
from cutline.data.pipeline import KnownItems
from cutline.data.read_options import Reading, override_reading
from cutline.errors import InputError, emit_warnings, require_count
from cutline.irt.anchored_calibration import calibrate_with_anchors
from cutline.irt.calibration import Calibration
from cutline.irt.calibration_input import read_calibration_input
from cutline.irt.calibration_steps import (
    CalibrationRequest,
)
from cutline.irt.estimation.estimate import EstimationOptions
from cutline.irt.models.priors import Priors
from cutline.irt.models.registry import DichotomousModelName, ModelName, get_item_model, resolve_item_model
from cutline.irt.offsets import apply_offsets
from cutline.irt.pilot_calibration import calibrate_without_anchors
lazy from cutline.irt.multidimensional.identification import read_dimensions
lazy from cutline.irt.multidimensional.pilot import calibrate_dimensions

MAX_ITERATIONS = 1_000_000


def calibrate(
    responses: Source,
    model: ModelName | None = None,
    *,
    dichotomous_model: DichotomousModelName | None = None,
    dimensions: Source | None = None,
    testlets: Source | None = None,
    common_variance: bool = False,
    anchors: Source | None = None,
    update_drifted: bool = False,
    new_scale: bool = False,
    group_column: str | None = None,
    reference_group: str | None = None,
    weight_column: str | None = None,
    frequency_column: str | None = None,
    single_population: bool = False,
    priors: Priors | None = None,
    max_iterations: int = 2_000,
    reading: Reading | None = None,
) -> Calibration:
    """Estimate item parameters and testlet variances by marginal maximum likelihood.

    Parameters
    ----------
    responses
        Scored responses: a path, a data frame or an array.
    model
        ``"rasch"``, ``"2pl"`` or ``"3pl"``; for partial credit, ``"pcm"``, ``"gpcm"`` or ``"graded"``. The
        default is the 2PL or, with anchors, the model of their bank.
    dichotomous_model
        With ``"gpcm"`` or ``"graded"``, the model of the items scored 0 or 1: ``"2pl"`` (the default) or
        ``"3pl"``.
    dimensions
        A table with the columns ``item,dimension``, or a dictionary, if the items measure up to six
        correlated abilities. With two or more, the result is a `MultidimensionalCalibration`.
    testlets
        A table with the columns ``item,testlet``, or a dictionary. An item that is omitted or has a blank
        testlet stands alone.
    common_variance
        Whether to estimate one variance for all testlets.
    anchors
        A bank to extend. Its items keep their values, and those in ``responses`` link the new items to its
        scale. An anchor that has drifted is flagged and excluded from the link. The default for the
        answers that the server exports is the bank that they contain.
    update_drifted
        Whether drifted anchors take their new estimates.
    new_scale
        Whether these examinees define a new scale even though their test was served or adaptive.
    group_column, reference_group, weight_column, frequency_column
        These replace the fields of ``reading``. Groups share the item parameters, and each has its own mean
        and SD; the bank has their pooled distribution. Sampling weights give sandwich standard errors.
    single_population
        Whether to fit one ability distribution even if cohorts that saw different items differ in ability.
    priors
        The priors of the item parameters. The default is ``Priors()`` for the 3PL and none for other models.
    max_iterations
        The limit on passes over the data.
    reading
        The options for reading the input files.

    Returns
    -------
    Calibration
        The bank, with standard errors, flags and fit statistics.

    Raises
    ------
    InputError
        If an input or option is invalid, or the responses cannot identify the model or the link.
    """
    require_count("max_iterations", max_iterations, 1, MAX_ITERATIONS)
    reading = override_reading(
        reading,
        group_column=group_column,
        reference_group=reference_group,
        weight_column=weight_column,
        frequency_column=frequency_column,
    )
    is_polytomous = model is not None and get_item_model(model, dichotomous_model).is_polytomous
    dimension_of_item: dict[str, str] = {}
    known_items = None
    if dimensions is not None:
        dimension_of_item, source_name = read_dimensions(dimensions, reading)
        known_items = KnownItems(list(dimension_of_item), source_name)
    data = read_calibration_input(
        responses, testlets, anchors, new_scale, reading, is_polytomous, known_items
    )
    anchor_bank = data.anchor_bank
    bank = None if anchor_bank is None else apply_offsets(anchor_bank.bank)
    item_model = resolve_item_model(model, bank, dichotomous_model)
    priors = item_model.select_priors(priors or item_model.default_priors)
    options = EstimationOptions(item_model, priors, max_iterations)

    if common_variance and not any(data.testlet_of_item.values()):
        raise InputError(
            "common_variance=True requires testlets, but no item belongs to one. Specify testlets, or omit"
            " common_variance."
        )
    if update_drifted and anchor_bank is None:
        raise InputError(
            "update_drifted=True requires anchors, which is None. Specify a bank as anchors, or omit"
            " update_drifted."
        )
    if single_population and data.responses.groups is not None:
        raise InputError("single_population=True contradicts group_column, which declares groups. Omit one.")

    request = CalibrationRequest(data, common_variance, options, single_population)
    check_adaptivity = not (new_scale or data.is_served)
    calibration: Calibration
    if len(set(dimension_of_item.values())) > 1:
        calibration = calibrate_dimensions(request, dimension_of_item, check_adaptivity)
    elif anchor_bank is None:
        calibration = calibrate_without_anchors(request, check_adaptivity)
    else:
        calibration = calibrate_with_anchors(request, anchor_bank, update_drifted)
    emit_warnings(calibration.warnings)
    return calibration
