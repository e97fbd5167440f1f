"""The ``cutline calibrate`` command."""

from pathlib import Path
from typing import Literal

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions
from cutline.errors import InputError
lazy from cutline.irt.calibration_input import read_calibration_input
lazy from cutline.irt.models.base import ItemModel
lazy from cutline.irt.models.priors import NO_PRIORS
lazy from cutline.irt.models.registry import resolve_item_model
lazy from cutline.irt.offsets import apply_offsets


def run_calibrate(
    responses: Path,
    /,
    *,
    model: Literal["rasch", "2pl", "3pl", "pcm", "gpcm", "graded"] | None = None,
    dichotomous_model: Literal["rasch", "2pl", "3pl"] | None = None,
    dimensions: Path | None = None,
    testlets: Path | None = None,
    common_variance: bool = False,
    anchors: Path | None = None,
    update_drifted: bool = False,
    new_scale: bool = False,
    single_population: bool = False,
    slope_prior: tuple[float, float] | None = None,
    guessing_prior: tuple[float, float] | None = None,
    no_priors: bool = False,
    max_iterations: int = 2_000,
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Estimate an item bank from pilot responses.

    Parameters
    ----------
    responses
        A row for each examinee and a column for each item: the points earned, or blank if not administered.
    model
        The item response model; pcm, gpcm and graded allow partial credit. The default is 2pl, or with
        anchors their bank's model.
    dichotomous_model
        With gpcm or graded, the model of the items scored 0 or 1: 2pl (the default) or 3pl.
    dimensions
        A table of item and dimension, if the items measure up to six correlated abilities.
    testlets
        A table of item and testlet. An item that is omitted or has a blank testlet is a stand-alone item.
    common_variance
        Estimate one variance for all testlets.
    anchors
        A bank to extend. Its items keep their parameters and link the new items to its scale. The default
        for the answers that results exports is the bank on which they were served.
    update_drifted
        Replace the parameters of anchors that have drifted by their new estimates.
    new_scale
        Let these examinees define a new scale even though their test was served or adaptive.
    single_population
        Fit one ability distribution even if cohorts that saw different items differ in ability.
    slope_prior
        Mean and SD of log a. The 3PL's default is 0 0.5; the 2PL has none.
    guessing_prior
        Mean and SD of logit c in the 3PL. The default is -1.4 0.5.
    no_priors
        Fit the 3PL without its default priors.
    max_iterations
        The maximum number of passes over the data.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(responses, dimensions, testlets, anchors, reading=reading)
    priors = None
    if slope_prior or guessing_prior or no_priors:
        anchor_bank = None
        if model is None:
            anchor_bank = read_calibration_input(responses, testlets, anchors, new_scale, reading).anchor_bank
        item_model = resolve_item_model(
            model, apply_offsets(anchor_bank.bank) if anchor_bank else None, dichotomous_model
        )
        priors = _build_priors(item_model, slope_prior, guessing_prior, use_defaults=not no_priors)
    fit = cutline.calibrate(
        responses,
        model,
        dichotomous_model=dichotomous_model,
        dimensions=dimensions,
        testlets=testlets,
        common_variance=common_variance,
        anchors=anchors,
        update_drifted=update_drifted,
        new_scale=new_scale,
        single_population=single_population,
        priors=priors,
        max_iterations=max_iterations,
        reading=reading,
    )
    output.write_result(fit, fit.table(), fit.save)


def _build_priors(
    model: ItemModel,
    slope_prior: tuple[float, float] | None,
    guessing_prior: tuple[float, float] | None,
    use_defaults: bool,
) -> cutline.Priors:
    """Combine the prior options with the defaults of ``model``."""
    applicable_priors = model.select_priors(cutline.Priors())
    if slope_prior and applicable_priors.slope is None:
        raise InputError(
            f"The {model.name} model has no parameter for --slope-prior. Omit it, or change --model."
        )
    if guessing_prior and applicable_priors.guessing is None:
        option = "--dichotomous-model" if model.is_polytomous else "--model"
        raise InputError(
            f"The {model.name} model has no parameter for --guessing-prior. Omit it, or use {option} 3pl."
        )
    defaults = model.default_priors if use_defaults else NO_PRIORS
    return cutline.Priors(slope_prior or defaults.slope, guessing_prior or defaults.guessing)
