"""The ``cutline technical-report`` command."""

from pathlib import Path

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions


def run_technical_report(
    test: Path | None = None,
    results: Path | None = None,
    /,
    *,
    database: str | None = None,
    candidates: int = 10_000,
    seed: int = 0,
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Report a mastery test's accuracy, consistency, standard errors, items and distractors. Add --report.

    Parameters
    ----------
    test
        The file that design saved. With --database, by default the test that is being served.
    results
        The responses: scores, raw choices with --key, or the server's export of answers.
    database
        Instead of a file of results, the database of a served test. It is only read.
    candidates
        The number of simulated candidates who make two attempts.
    seed
        The seed of the simulations.
    reading
        The options for reading tables.
    output
        The destinations of the result. A table holds the item statistics.
    """
    output.validate_paths(test, results, reading=reading)
    result = cutline.technical_report(
        test, results, database=database, candidates=candidates, seed=seed, reading=reading
    )
    output.write_result(result, result.items)
