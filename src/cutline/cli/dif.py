"""The ``cutline dif`` command."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions
from cutline.errors import InputError


def run_dif(
    responses: Path,
    /,
    *,
    groups: Path | None = None,
    purify: Annotated[bool, Parameter(negative="--no-purify")] = True,
    model: Literal["rasch", "2pl", "3pl", "pcm", "gpcm", "graded"] | None = None,
    dichotomous_model: Literal["rasch", "2pl", "3pl"] | None = None,
    testlets: Path | None = None,
    false_discovery_rate: float = 0.05,
    min_effect: float = 0.02,
    test: Path | None = None,
    bank: Path | None = None,
    cut: float | None = None,
    cut_percent: float | None = None,
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Find the items that function differently between the groups of --group-column.

    Parameters
    ----------
    responses
        Responses from one form, booklets or an adaptive test, such as the answers that results exports.
    groups
        A table with a row for each person, which holds --group-column if the responses do not.
    purify
        Remove the items with DIF from the anchors and from the matching score.
    model
        The item response model. The default is the bank's, or else 2pl, with gpcm or graded for partial
        credit, and 3pl if the responses show guessing.
    dichotomous_model
        With gpcm or graded, the model of the items scored 0 or 1.
    testlets
        A table of item and testlet. The default is the bank's testlets.
    false_discovery_rate
        The limit on the expected share of flagged items that have no DIF.
    min_effect
        Flag a significant item of ETS class A only if it changes a group's expected score by this share of
        its points.
    test
        The file that design saved, for the effect of the flagged items on each group's pass rate.
    bank
        The items' bank, which supplies the model, the testlets and the scale of --cut.
    cut
        Instead of --test, the cut as an ability: on the bank's scale, or else in the reference group's SDs.
    cut_percent
        Instead of --test, the cut as a percent of the points.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(responses, groups, testlets, test, bank, reading=reading)
    if cut is not None and cut_percent is not None:
        raise InputError("--cut and --cut-percent each define the cut. Specify only one of them.")
    analysis = cutline.dif(
        responses,
        groups=groups,
        purify=purify,
        model=model,
        dichotomous_model=dichotomous_model,
        testlets=testlets,
        false_discovery_rate=false_discovery_rate,
        min_effect=min_effect,
        test=test,
        bank=bank,
        cut=cut if cut_percent is None else cutline.PercentCorrect(cut_percent),
        reading=reading,
    )
    output.write_result(analysis, analysis.items)
