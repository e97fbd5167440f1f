"""The ``cutline results`` command."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cutline
from cutline.cli.common_options import DatabaseOption
from cutline.cli.output import OutputOptions
from cutline.data.diagnostics import format_count
lazy from cutline.server.export_files import serialize_export, write_export
lazy from cutline.server.read_only import open_read_only_service
lazy from cutline.server.records import EXPORTS
lazy from cutline.server.results_report import build_results_report


def run_results(
    table: Literal["results", "answers", "exposure", "report"] = "results",
    /,
    *,
    database: DatabaseOption,
    score_reports: Path | None = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Show or export a served test's progress, results, responses or item exposure.

    Parameters
    ----------
    table
        results has a row for each attempt; answers a row for each response, with the bank that calibrate
        anchors on; exposure a row for each item. report summarizes the results beside the design's
        promises, which is also what --report writes for results.
    database
        The database that serve names when it starts, or a backup. It is only read.
    score_reports
        Also write a printable report for each attempt that has a verdict, into this new or empty directory.
    output
        The destinations of the result.
    """
    output.validate_paths(allow_tables=table != "report")
    if score_reports is not None:
        index = cutline.write_score_reports(database=database, output_directory=score_reports)
        print(f"Wrote {format_count(len(index), 'score report')} to {score_reports}.", file=sys.stderr)
    with open_read_only_service(database) as service:
        if table == "report":
            output.write_result(build_results_report(service))
            return
        result = EXPORTS[table](service)
        if table == "results" and output.report is not None:
            result = replace(result, results_report=build_results_report(service))
    if output.out is not None:
        write_export(result, output.out)
    if output.json and output.report is None:
        sys.stdout.writelines(chunk.decode() for chunk in serialize_export(result, ".json"))
        sys.stdout.flush()
    else:
        replace(output, out=None).write_result(result)
