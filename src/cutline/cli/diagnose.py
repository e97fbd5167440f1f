"""The ``cutline diagnose`` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Literal

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.fit_options import ModelOptionGroup, list_hierarchy_paths
from cutline.cli.output import OutputOptions
from cutline.cli.progress import show_progress


def run_diagnose(
    responses: Path,
    /,
    *,
    model_options: ModelOptionGroup,
    hierarchy: str | None = None,
    structure: Literal["saturated", "higher-order", "higher-order-1pl", "higher-order-rasch"] = "saturated",
    testlets: Path | None = None,
    single_population: bool = False,
    classifier: Literal["posterior", "ml"] = "posterior",
    errors: Literal["xpd", "observed", "sandwich", "none"] | None = None,
    tolerance: float = 1e-7,
    output: OutputOptions = OutputOptions(),
    reading: ReadingOptions = None,
) -> None:
    """Fit a cognitive diagnosis model.

    `--out fit.json` saves the model for `cutline classify`; a table suffix saves each examinee's profile.

    Parameters
    ----------
    responses
        Scored responses.
    hierarchy
        Permit only the profiles that satisfy it: "a -> b -> c, a -> d", or a file.
    structure
        The distribution of the profiles: a proportion for each, or attributes that depend on one ability
        with a slope each, a common slope, or slopes of 1.
    testlets
        A table of item and testlet. Omitted items stand alone.
    single_population
        Fit one distribution of profiles even if cohorts that saw different items differ in their attributes.
    classifier
        Classify by the hierarchical posterior, or by the maximum likelihood estimates as other programs do.
    errors
        The estimator of the standard errors. By default xpd, or sandwich with --weight-column.
    tolerance
        Stop when the length of an EM step is below this value.
    model_options
        The Q-matrix, the item model and the estimation settings.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(
        responses, testlets, *model_options.input_paths, *list_hierarchy_paths(hierarchy), reading=reading
    )
    with show_progress("Starts") as progress:
        result = cutline.diagnose(
            responses,
            hierarchy=hierarchy,
            structure=structure,
            testlets=testlets,
            single_population=single_population,
            classifier=classifier,
            errors=errors,
            tolerance=tolerance,
            reading=reading,
            progress=progress,
            **asdict(model_options),
        )
    # Accessing persons classifies every examinee, which only --out needs.
    output.write_result(result, result.persons if output.out else None, result.save)
