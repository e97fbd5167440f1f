"""Detect the layout of a response table, and interpret it accordingly."""

from collections.abc import Mapping
from dataclasses import replace

from cutline.data.diagnostics import Diagnostics
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.interpretation.exports import interpret_export
from cutline.data.interpretation.item_matching import ItemMatcher, KnownItems
from cutline.data.interpretation.long import find_long_columns, interpret_long_table
from cutline.data.interpretation.response_coding import ResponseScorer
from cutline.data.interpretation.score_scales import ScoreScaler
from cutline.data.interpretation.strings import name_string_columns, split_string_column
from cutline.data.interpretation.tables import InterpretedTable
from cutline.data.interpretation.wide import interpret_wide_table
from cutline.data.marks import Marks
from cutline.data.platforms.registry import parse_export
from cutline.data.read_options import Reading, split_list_option
from cutline.data.response_inputs import ResponseInputs
from cutline.data.transposition import transpose_table
from cutline.errors import InputError


def interpret_table(
    inputs: ResponseInputs,
    known: KnownItems | None,
    reading: Reading,
    diagnostics: Diagnostics,
    known_marks: Mapping[str, Marks],
) -> InterpretedTable:
    """Identify the examinees, the items and the meaning of each response value.

    Parameters
    ----------
    inputs
        The result of stage 1.
    known
        The items of another input, if any.
    reading
        The column options and the declared codes.
    diagnostics
        Receives an error for each row, column or item name with an ambiguous role, a warning for each
        exclusion or assumption, and the facts ``layout``, ``id_column`` and ``left_out``.
    known_marks
        The marks of the items whose categories another input defines.

    Returns
    -------
    WideTable or LongTable
        The interpretation, without the rows and columns that were excluded or reported.

    Raises
    ------
    InputError
        If the declared codes conflict, or the layout or the id column cannot be determined.
    """
    table = inputs.table
    matcher = ItemMatcher(
        source=table.source,
        known=known,
        key=inputs.key,
        item_list=inputs.item_list,
        excluded_names=split_list_option(reading.leave_out),
        diagnostics=diagnostics,
    )
    scaler = ScoreScaler.from_reading(table.source, reading, known_marks)
    if known is not None and known.is_q_matrix:
        scaler = replace(scaler, knows_only_maxima=True)
    scorer = ResponseScorer(reading, inputs.key, scaler.highest_mark)
    context = InterpretationContext(reading, matcher, scorer, scaler, diagnostics)
    if reading.transposed:
        table = transpose_table(table, "person")
    if reading.string_column is not None:
        table = split_string_column(table, table.get_column_index(reading.string_column, "--string-column"))
    if table.string_columns:
        return interpret_wide_table(name_string_columns(table, matcher), context)
    if reading.item_column is None and reading.response_column is None and (export := parse_export(table)):
        return interpret_export(export, context)
    long_columns = find_long_columns(table, reading)
    if long_columns is None:
        return interpret_wide_table(table, context)
    if reading.frequency_column is not None:
        raise InputError(
            f"--frequency-column requires one row per response pattern, but {table.source} has one row per"
            " response. Save it with one column per item."
        )
    return interpret_long_table(table, long_columns, context)
