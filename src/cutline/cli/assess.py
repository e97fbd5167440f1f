"""The ``cutline assess`` command."""

from pathlib import Path

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions


def run_assess(
    fit: Path,
    responses: Path,
    /,
    *,
    level: float = 0.05,
    pvaf: float | None = None,
    testlets: Path | None = None,
    output: OutputOptions = OutputOptions(),
    reading: ReadingOptions = None,
) -> None:
    """Check how well a bank or a diagnosis model fits the responses.

    A bank can be checked on a test's own adaptive answers, where an item flagged `easier` may have leaked.
    `--out items.csv` saves a row for each item; `--out checks.json` saves everything.

    Parameters
    ----------
    fit
        A file that `calibrate`, `design` or `diagnose` saved, or a table of item parameters.
    responses
        Scored responses.
    level
        The significance level of each family of tests.
    pvaf
        For a diagnosis: the PVAF that a row of the Q-matrix must reach. The default is 0.95.
    testlets
        For a bank: a table of item and testlet whose variances are tested, instead of the bank's testlets.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(fit, responses, testlets, reading=reading)
    result = cutline.assess(fit, responses, level=level, pvaf=pvaf, testlets=testlets, reading=reading)
    output.write_result(result, result.table())
