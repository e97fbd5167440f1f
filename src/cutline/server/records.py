"""The exportable tables of a served test: results, answers and exposure."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, islice
from typing import Any, get_args

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel
from pydantic_core import to_json

from cutline.data.diagnostics import format_count
from cutline.display import MAX_DISPLAYED_ROWS, Result
from cutline.mastery.reporting_scale import SCALED_COLUMNS
from cutline.server.anchor_columns import AnchorColumns, AnswerTally
from cutline.server.attempt_batches import find_parenthesized_ids, iterate_attempts
from cutline.server.record_rows import (
    AnswerRecord,
    AttemptRecord,
    ExposureRecord,
    build_answer_rows,
    build_attempt_record,
    build_exposure_records,
)
from cutline.server.row_spool import ROWS_PER_BATCH, ROWS_PER_BLOCK, RowSpool, RowValues
from cutline.server.scaled_scores import get_reporting_scale
from cutline.server.service import AttemptService
from cutline.server.tallies import describe_counts

_MAX_SUMMARY_ROWS = 10_000
"""The number of rows above which a summary reads only the first few."""
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


@dataclass(frozen=True, eq=False, repr=False)
class RecordTable(Result):
    """A table with a summary sentence.

    Attributes
    ----------
    headline
        The first paragraph of the summary.
    json_key
        The key under which ``--json`` lists the rows. It also selects the report's title and chart.
    rows
        One dictionary per row.
    columns
        The rows' keys, in export order.
    displayed_columns
        The columns that the summary includes.
    """

    report_module = "cutline.server.report"

    headline: str
    json_key: str
    rows: list[RowValues] | RowSpool
    columns: Sequence[str]
    displayed_columns: Sequence[str]

    @property
    def table(self) -> pd.DataFrame:
        """All rows, in memory."""
        return pd.DataFrame(list(self.rows), columns=list(self.columns))

    def to_dict(self) -> dict[str, Any]:
        return {self.json_key: list(self.rows)}

    def summary(self) -> list[str | pd.DataFrame]:
        if not self.rows:
            return [self.headline]
        row_count = len(self.rows) if len(self.rows) <= _MAX_SUMMARY_ROWS else MAX_DISPLAYED_ROWS // 3
        table = pd.DataFrame(list(islice(self.rows, row_count)), columns=list(self.displayed_columns))
        table = table.fillna({"verdict": "-", "original_verdict": "-"})
        table = table.astype(dict.fromkeys(table.filter(like="scaled_").columns, "Int64"))
        if next(iter(self.rows)).get("skills"):
            table = table.rename(columns=lambda name: name.replace("verdict", "profile"))
        parts: list[str | pd.DataFrame] = [self.headline, table]
        if omitted_count := len(self.rows) - row_count:
            parts.append(f"... and {omitted_count:,} more rows")
        return parts


@dataclass(frozen=True, eq=False, repr=False)
class ExportTable(RecordTable):
    """A table of any length, whose rows are in a `RowSpool`. `export_files` serializes it in batches.

    Attributes
    ----------
    schema
        The Arrow schema of a file, in which ``skills`` is one nullable 0/1 column ``skill_<name>`` per skill.
    is_ascii
        Whether all text in the rows is ASCII.
    results_report
        The report that precedes the rows in a ``--report`` file, if any.
    """

    schema: Any
    is_ascii: bool
    results_report: Result | None = None

    @property
    def table(self) -> pd.DataFrame:
        """All rows, in memory, with the columns of ``schema``."""
        return self.convert_to_frame(pa.concat_tables([self.schema.empty_table(), *self.iterate_batches()]))

    def iterate_flat_rows(self) -> Iterator[RowValues]:
        """Expand the field ``skills``.

        Yields
        ------
        dict
            Each row, with keys from ``schema``.
        """
        for row in self.rows:
            if skills := row.get("skills"):
                for skill, is_mastered in skills.items():
                    row[f"skill_{skill}"] = None if is_mastered is None else int(is_mastered)
            yield row

    def iterate_batches(self) -> Iterator[Any]:
        """Convert the rows to columns.

        Yields
        ------
        pyarrow.Table
            Consecutive rows, with ``schema``.
        """
        row_type = pa.struct(self.schema)
        blocks = batched(self.iterate_flat_rows(), ROWS_PER_BLOCK, strict=False)
        arrays = (pa.array(block, row_type) for block in blocks)
        for batch in batched(arrays, ROWS_PER_BATCH // ROWS_PER_BLOCK, strict=False):
            yield pa.Table.from_struct_array(pa.concat_arrays(batch))

    @staticmethod
    def convert_to_frame(batch: Any) -> pd.DataFrame:
        """Convert a result of `iterate_batches` to pandas.

        Parameters
        ----------
        batch
            An Arrow table.

        Returns
        -------
        pandas.DataFrame
            The same columns. Those of skills and scaled scores are nullable integers.
        """
        frame: pd.DataFrame = batch.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get, use_threads=False)
        return frame.astype({name: "Int64" for name in SCALED_COLUMNS if name in frame})


def tabulate_results(service: AttemptService) -> ExportTable:
    """Tabulate the progress and result of every attempt.

    Parameters
    ----------
    service
        The service of the database to export.

    Returns
    -------
    ExportTable
        One `AttemptRecord` per row.
    """
    counts = Counter[str]()
    person_count = 0
    has_partial_credit = False
    skill_types: dict[str, Any] = {}

    def iterate_rows() -> Iterator[RowValues]:
        """Yield each attempt's row, and update the counts and ``skill_types``."""
        nonlocal person_count, has_partial_credit
        for attempt in iterate_attempts(service):
            record = build_attempt_record(service, attempt)
            counts[record.status] += 1
            person_count += attempt.sitting == 1
            has_partial_credit |= record.max_points > record.scored
            skill_types.update({f"skill_{skill}": pa.int8() for skill in record.skills})
            yield record.model_dump()

    rows = RowSpool(iterate_rows())
    headline = describe_counts(person_count, counts)
    hidden_columns: tuple[str, ...] = (
        "skills",
        "scored",
        "extra_minutes",
        "started",
        "deadline",
        "ended",
        "edition",
    )
    if not has_partial_credit:
        hidden_columns += ("points", "max_points")
    hidden_columns += SCALED_COLUMNS[1:] if get_reporting_scale(service.get_edition()) else SCALED_COLUMNS
    if not service.editions.corrections:
        hidden_columns += ("rescored", "original_verdict", "would_continue")
    return _tabulate_records(headline, "attempts", AttemptRecord, rows, hidden_columns, skill_types)


def tabulate_answers(service: AttemptService) -> ExportTable:
    """Tabulate every stored response.

    Parameters
    ----------
    service
        The service of the database to export.

    Returns
    -------
    ExportTable
        One `AnswerRecord` per row, with the bank that anchors a recalibration.
    """
    tally = AnswerTally()
    used_ids = find_parenthesized_ids(service)

    def iterate_rows() -> Iterator[RowValues]:
        """Yield each response's row, and update ``tally``."""
        for attempt in iterate_attempts(service):
            attempt_rows = build_answer_rows(service, attempt, used_ids)
            tally.add_attempt(attempt, attempt_rows)
            yield from attempt_rows

    rows = RowSpool(iterate_rows())
    anchors = AnchorColumns(service, tally)
    rows.transform = anchors.add_fields
    rows.is_ascii &= to_json(anchors.values_by_column).isascii()
    bank_types = {name: pa.array(values).type for name, values in anchors.values_by_column.items()}
    headline = f"{format_count(len(rows), 'answer')} from {format_count(tally.attempt_count, 'attempt')}."
    hidden_columns = ("attempt", "edition", "attempt_status", "attempt_verdict", "bank_edition")
    return _tabulate_records(headline, "answers", AnswerRecord, rows, hidden_columns, bank_types)


def tabulate_exposure(service: AttemptService) -> ExportTable:
    """Tabulate the exposure of every item.

    Parameters
    ----------
    service
        The service of the database to export.

    Returns
    -------
    ExportTable
        One `ExposureRecord` per row.
    """
    records = build_exposure_records(service)
    administered_count = sum(record.shown > 0 for record in records)
    headline = f"{administered_count:,} of {format_count(len(records), 'item')} have been shown."
    rows = RowSpool(record.model_dump() for record in records)
    return _tabulate_records(headline, "items", ExposureRecord, rows, (), {})


EXPORTS = {"results": tabulate_results, "answers": tabulate_answers, "exposure": tabulate_exposure}
"""The builder of each table, by its name in ``cutline results`` and ``/admin/export``."""


def _tabulate_records(
    headline: str,
    json_key: str,
    record_type: type[BaseModel],
    rows: RowSpool,
    hidden_columns: Sequence[str],
    extra_types: Mapping[str, Any],
) -> ExportTable:
    """Build a table with the fields of ``record_type`` and then the columns of ``extra_types``."""
    fields = record_type.model_fields
    displayed_columns = [name for name in fields if name not in hidden_columns]
    types = {name: _get_arrow_type(field.annotation) for name, field in fields.items() if name != "skills"}
    schema = pa.schema({**types, **extra_types})
    return ExportTable(headline, json_key, rows, schema.names, displayed_columns, schema, rows.is_ascii)


def _get_arrow_type(annotation: Any) -> Any:
    """Map a field's annotation, which may be optional, to a boolean, numeric or string type."""
    python_type, *_ = get_args(annotation) or (annotation,)
    return _ARROW_TYPES.get(python_type, pa.string())
