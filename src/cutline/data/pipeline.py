"""Convert a table of responses to `Responses`. Every analysis obtains its data here.

A table passes through four stages, once each and in this order. No stage imports a later one.

=============  =======================  ==================  ==================
Stage          Module                   Input               Output
=============  =======================  ==================  ==================
1. Read        `response_inputs`        `Source`            `ResponseInputs`
2. Interpret   `interpretation`         `ResponseInputs`    `InterpretedTable`
3. Validate    `response_validation`    `InterpretedTable`  `Diagnostics`
4. Encode      `response_encoding`      `InterpretedTable`  `Responses`
=============  =======================  ==================  ==================

Only stage 1 opens files; `readers.formats.FILE_FORMATS` registers its formats. Stage 2 assigns a role to each
row and column and a meaning to each value, and reports what is ambiguous. Stage 3 reports duplicates, invalid
ids and undeclared values. Stage 4 reports nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from cutline.data.category_conversion import convert_categories
from cutline.data.diagnostics import Diagnostics, raise_input_errors
from cutline.data.interpretation.dispatch import interpret_table
from cutline.data.interpretation.item_matching import ItemMatcher
from cutline.data.interpretation.item_matching import KnownItems as KnownItems
from cutline.data.marks import Marks, collect_known_marks
from cutline.data.option_numbers import list_option_number_errors, list_unrelated_column_errors
from cutline.data.read_options import Reading, split_list_option
from cutline.data.readers.formats import Source
from cutline.data.response_encoding import encode_table
from cutline.data.response_inputs import read_response_inputs, read_selected_items
from cutline.data.response_validation import require_nonempty_table, validate_table
from cutline.data.responses import Responses
from cutline.data.sampling_weights import describe_dominant_weight
from cutline.data.served_export import is_served_export
from cutline.data.trailing_zeros import remove_unreached_responses
from cutline.data.value_validation import PARTIAL_CREDIT_REMEDY, locate_partial_credit
from cutline.errors import InputError, format_names


def read_responses(
    source: Source,
    known: KnownItems | None = None,
    reading: Reading | None = None,
    *,
    allow_partial_credit: bool = False,
    max_scores: Mapping[str, int] | None = None,
    marks: Mapping[str, Sequence[float]] | None = None,
    allow_groups: bool = False,
    allow_weights: bool = False,
) -> Responses:
    """Read and score a wide or long table of responses, or a platform's export.

    Parameters
    ----------
    source
        A path, a binary stream with a ``name`` attribute, a data frame, a two-dimensional array, or
        `Responses` that were read earlier.
    known
        The items of another input, such as a bank. The result then has exactly those items, in that order,
        unless it has others that ``known`` allows.
    reading
        Options for the file format, the columns and the response codes.
    allow_partial_credit
        Whether to accept items that are scored from 0 to a maximum above 1.
    max_scores
        The maximum score of the items whose categories another input defines. The result has these maxima,
        even if nobody reached them, and a higher score is an error. Other items' maxima are inferred.
    marks
        The `Responses.marks` of the pilot, so that each mark has the score that it had there.
    allow_groups, allow_weights
        Whether the caller uses `Responses.groups` and `Responses.weights`.

    Returns
    -------
    Responses
        The scores, with warnings about anything excluded or assumed in ``notes``.

    Raises
    ------
    InputError
        If the table is invalid or ambiguous; the message lists every error that was detected. Also if
        it has partial credit, groups or weights that the caller does not allow.
    """
    diagnostics, reading = Diagnostics(), reading or Reading()
    _require_supported_variables(source, reading, {"group": allow_groups, "weight": allow_weights})
    known_marks = collect_known_marks(max_scores, marks)
    responses = parse_responses(source, known, reading, diagnostics, known_marks, allow_partial_credit)
    diagnostics.raise_errors()
    if known is not None:
        if known.is_q_matrix:
            known_marks |= responses.marks
        has_other_items = known.allows_other_items and not set(responses.items) <= set(known.names)
        responses = responses if has_other_items else responses.with_items(known.names)
        responses = convert_categories(responses, known_marks, "partial")
        if known.adopts_column_names and diagnostics.column_of_item:
            responses = _rename_items(responses, diagnostics.column_of_item)
    weight_notes = [note for note in describe_dominant_weight(responses) if note not in responses.notes]
    if notes := (*diagnostics.warnings, *weight_notes):
        responses = replace(responses, notes=(*responses.notes, *notes))
    return responses


def parse_responses(
    source: Source,
    known: KnownItems | None,
    reading: Reading,
    diagnostics: Diagnostics,
    known_marks: Mapping[str, Marks],
    allow_partial_credit: bool,
) -> Responses:
    """Run the four stages, recording recoverable errors instead of raising them.

    Parameters
    ----------
    source
        As for `read_responses`.
    known
        The items of another input, if any. Those absent from ``source`` are not added.
    reading
        Options for the file format, the columns and the response codes.
    diagnostics
        Receives the errors, warnings and facts.
    known_marks
        The marks of the items whose categories another input defines.
    allow_partial_credit
        If it is false, partial credit is recorded as a requirement.

    Returns
    -------
    Responses
        The scores. If ``diagnostics`` received an error, they are valid only for describing the file.

    Raises
    ------
    InputError
        If an error prevents any further processing.
    """
    is_for_scoring = known is not None and not known.all_required
    if isinstance(source, Responses):
        responses = _rematch_items(source, known, reading, diagnostics)
        responses = convert_categories(responses, known_marks, reading.partial_as)
        if not allow_partial_credit:
            diagnostics.requirements += _list_partial_credit_errors(responses)
        if reading.trailing_zeros == "wrong" or responses.excludes_trailing_zeros or diagnostics.errors:
            return responses
        return remove_unreached_responses(responses, np.arange(len(responses.items)), is_for_scoring)
    inputs = read_response_inputs(source, reading)
    diagnostics.warnings += inputs.table.warnings
    table = interpret_table(inputs, known, reading, diagnostics, known_marks)
    diagnostics.merge_from(validate_table(table))
    if not diagnostics.errors:
        require_nonempty_table(table, allow_no_items=is_for_scoring)
    responses = encode_table(table)
    has_stated_scores = known_marks or responses.is_export or split_list_option(reading.min_score)
    if not (has_stated_scores or diagnostics.errors or is_served_export(inputs.table)):
        diagnostics.errors += list_option_number_errors(responses)
        if known is None and inputs.key is None and inputs.item_list is None:
            diagnostics.errors += list_unrelated_column_errors(responses, reading)
    if not allow_partial_credit and (errors := _list_partial_credit_errors(responses)):
        diagnostics.requirements += errors if responses.is_export else locate_partial_credit(table) or errors
    if reading.trailing_zeros == "wrong" or diagnostics.errors:
        return responses
    return remove_unreached_responses(responses, table.item_order, is_for_scoring)


def _list_partial_credit_errors(responses: Responses) -> list[str]:
    """Name, in one message, the items that a model of right and wrong responses cannot use."""
    items = list(compress(responses.items, responses.max_scores > 1))
    if not items:
        return []
    return [
        f"{responses.source} has partial credit on {format_names(items)}, but a dichotomous"
        f" model requires right or wrong responses. {PARTIAL_CREDIT_REMEDY} --leave-out excludes such items."
    ]


def _require_supported_variables(source: Source, reading: Reading, is_allowed: dict[str, bool]) -> None:
    """Raise `InputError` for groups or weights that the caller would ignore."""
    errors = []
    for name, allowed in is_allowed.items():
        header = getattr(reading, f"{name}_column")
        is_encoded = isinstance(source, Responses)
        has_values = is_encoded and getattr(source, f"{name}s") is not None
        if header is not None and not allowed:
            errors.append(
                f"--{name}-column is {header!r}, but this analysis does not use {name}s. Omit it, and exclude"
                " the column with --leave-out."
            )
        elif has_values and not allowed:
            errors.append(
                f"Responses.{name}s is set in {source.source}, but this analysis does not use {name}s. Set it"
                " to None."
            )
        elif header is not None and is_encoded and not has_values:
            errors.append(
                f"--{name}-column is {header!r}, but {source.source} was already read without {name}s. Pass"
                " the file or the table instead."
            )
    raise_input_errors(errors)


def _rematch_items(
    responses: Responses, known: KnownItems | None, reading: Reading, diagnostics: Diagnostics
) -> Responses:
    """Apply ``reading``'s item selection to encoded responses, and respell their items as in ``known``."""
    matcher = ItemMatcher(
        source=responses.source,
        known=known,
        key=None,
        item_list=read_selected_items(reading),
        excluded_names=split_list_option(reading.leave_out),
        diagnostics=diagnostics,
    )
    item_of_index = matcher.match_items(responses.items, holds_responses=lambda _: True)
    new_names = {responses.items[index]: item for index, item in item_of_index.items()}
    if len(set(new_names.values())) < len(new_names):
        raise InputError(f"Two items in {responses.source} differ only in case or separators. Rename one.")
    return _rename_items(responses.with_items(list(new_names)), new_names)


def _rename_items(responses: Responses, new_names: dict[str, str]) -> Responses:
    """Rename every item of ``responses``."""
    testlets = {new_names[item]: testlet for item, testlet in responses.testlets.items() if item in new_names}
    marks = {new_names[item]: value for item, value in responses.marks.items()}
    items = tuple(new_names[item] for item in responses.items)
    return replace(responses, items=items, testlets=testlets, marks=marks)
