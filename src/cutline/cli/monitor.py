"""The ``cutline monitor`` command."""

from pathlib import Path

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions


def run_monitor(
    test: Path | None = None,
    results: Path | None = None,
    /,
    *,
    database: str | None = None,
    false_alarm_rate: float = 0.01,
    candidates: int = 10_000,
    seed: int = 0,
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Compare a cohort with its test's design: ability, error rates, exposure, drift and response patterns.

    Parameters
    ----------
    test
        The file that design saved. With --database, by default the test that is being served.
    results
        The responses, such as the server's export of answers.
    database
        Instead of a file of results, the database of a served test. It is only read.
    false_alarm_rate
        The probability that an attempt which follows the model is flagged.
    candidates
        The number of simulated candidates.
    seed
        The seed of the simulations.
    reading
        The options for reading tables.
    output
        The destinations of the result. A table holds each item's exposure and drift.
    """
    output.validate_paths(test, results, reading=reading)
    result = cutline.monitor(
        test,
        results,
        database=database,
        false_alarm_rate=false_alarm_rate,
        candidates=candidates,
        seed=seed,
        reading=reading,
    )
    output.write_result(result, result.items)
