"""The ``cutline decide`` command."""

import sys
import warnings
from pathlib import Path

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions
from cutline.data.diagnostics import format_count
from cutline.errors import CutlineWarning, InputError


def run_decide(
    test: Path,
    responses: Path,
    /,
    *,
    seed: int = 0,
    exclude: Path | None = None,
    score_reports: Path | None = None,
    title: str | None = None,
    language: str | None = None,
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Give each candidate a verdict, a profile or the next item, from the responses so far.

    Parameters
    ----------
    test
        The file that design saved.
    responses
        Responses to any of the test's items. A blank is an item that has not been administered yet.
    seed
        With each candidate's id, determines the order of items where selection is random.
    exclude
        The responses of earlier attempts. No candidate is offered an item that they answered there.
    score_reports
        Write a printable report for each candidate who has a verdict, into this new or empty directory.
    title
        The test's title in the score reports.
    language
        The language of the score reports: en (the default), ar, de, es or fr.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(test, responses, exclude, reading=reading)
    if score_reports is not None:
        index = cutline.write_score_reports(
            test,
            responses,
            output_directory=score_reports,
            title=title,
            language=language,
            seed=seed,
            exclude=exclude,
            reading=reading,
        )
        print(f"Wrote {format_count(len(index), 'score report')} to {score_reports}.", file=sys.stderr)
    elif title is not None or language is not None:
        raise InputError(
            "--title and --language apply to score reports. Add --score-reports DIRECTORY, or omit them."
        )
    with warnings.catch_warnings():
        if score_reports is not None:  # Writing them has emitted the same warnings.
            warnings.simplefilter("ignore", CutlineWarning)
        decisions = cutline.decide(test, responses, seed=seed, exclude=exclude, reading=reading)
    output.write_result(decisions, decisions.persons)
