"""`check`, which reads each input as the commands do, but collects the errors instead of raising the first.

The passes run in dependency order: load every input, detect the types, validate the item tables, and then
validate hierarchies and responses against those tables.
"""

import os
from dataclasses import dataclass, field, replace

from cutline.cdm.qmatrix import QMatrix
from cutline.data import serialization
from cutline.data.answer_key import read_key
from cutline.data.diagnostics import Diagnostics
from cutline.data.item_tables import read_item_list, read_testlets
from cutline.data.marks import Marks, collect_known_marks
from cutline.data.pipeline import KnownItems, parse_responses
from cutline.data.q_table import read_q_table
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.readers.formats import Source, read_raw_table
from cutline.data.readers.json_records import is_json_array
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names
from cutline.irt.bank import Bank
from cutline.irt.formats.flexmirt import read_flexmirt_table
from cutline.irt.formats.json import read_bank
from cutline.irt.formats.tables import parse_bank_table
from cutline.irt.multidimensional.identification import read_dimensions
from cutline.irt.stages import group_stages
from cutline.validation import file_types
from cutline.validation.report import Check, FileCheck
from cutline.validation.response_facts import describe_responses, list_response_warnings
lazy from cutline.cdm.hierarchy.graph import read_hierarchy
lazy from cutline.cdm.model import DiagnosisModel
lazy from cutline.mastery.ability_design import read_test


@dataclass
class _InputFile:
    """One input of `check`, and the state that the passes accumulate."""

    source: Source
    """The path or in-memory object, as passed to `check`."""
    name: str
    """The name in messages."""
    file_type: str | None
    """A constant of `file_types`; None until it is detected."""
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    raw_table: RawTable | None = None
    """The cells, if the input is a readable table."""
    known_marks: dict[str, Marks] = field(default_factory=dict)
    """The marks of each item, if the input defines their categories."""


def check(
    *files: Source,
    bank: Source | None = None,
    q: Source | None = None,
    testlets: Source | None = None,
    reading: Reading | None = None,
) -> Check:
    """Report how each input is interpreted, and list all errors. An invalid input does not raise.

    Parameters
    ----------
    *files
        Paths or in-memory tables, whose types are detected from their columns. Responses are validated
        against every other input.
    bank
        An input to read as a bank, without detection.
    q
        An input to read as a Q-matrix, without detection.
    testlets
        An input to read as a testlet list, without detection.
    reading
        Options for reading the tables. A key or item list among ``files`` is the default of its option.

    Returns
    -------
    Check
        The type, facts, warnings and errors of each input.

    Raises
    ------
    InputError
        If there is no input.
    """
    reading = reading or Reading()
    declared_sources = {file_types.BANK: bank, file_types.Q_MATRIX: q, file_types.TESTLET_LIST: testlets}
    inputs = _list_inputs(files, declared_sources)
    for input_file in inputs:
        with input_file.diagnostics.collect_errors():
            _load_input(input_file, reading)
    _detect_file_types(inputs, reading)

    item_lists: list[KnownItems] = []
    for input_file in inputs:
        if input_file.file_type != file_types.RESPONSES and not input_file.diagnostics.errors:
            with input_file.diagnostics.collect_errors():
                _validate_item_source(input_file, reading, item_lists)
                reading = _extend_reading(reading, input_file)

    known_marks = {item: marks for input_file in inputs for item, marks in input_file.known_marks.items()}
    for input_file in inputs:
        if input_file.file_type == file_types.HIERARCHY:
            with input_file.diagnostics.collect_errors():
                _validate_hierarchy(input_file, inputs, reading)
        elif input_file.file_type == file_types.RESPONSES and not input_file.diagnostics.errors:
            for known_items in item_lists or (None,):
                with input_file.diagnostics.collect_errors():
                    _validate_responses(input_file, known_items, known_marks, reading)
    return Check(tuple(map(_build_file_check, inputs)))


def _list_inputs(files: tuple[Source, ...], declared_sources: dict[str, Source | None]) -> list[_InputFile]:
    """Name and number ``files``, followed by the sources whose file type is declared."""
    sources: list[tuple[str | None, Source]] = [(None, file) for file in files]
    sources += [(file_type, source) for file_type, source in declared_sources.items() if source is not None]
    if not sources:
        raise InputError("No input was specified. Name at least one file to check.")
    inputs = []
    for number, (file_type, source) in enumerate(sources, start=1):
        name = str(source) if isinstance(source, str | os.PathLike) else f"table {number}"
        inputs.append(_InputFile(source, name, file_type))
    return inputs


def _load_input(input_file: _InputFile, reading: Reading) -> None:
    """Set ``raw_table`` if the input is a table, and otherwise ``file_type``."""
    source = input_file.source
    if isinstance(source, Responses):
        input_file.file_type = file_types.RESPONSES
    elif isinstance(getattr(source, "bank", source), Bank):
        input_file.file_type = file_types.BANK
    elif serialization.is_saved_file(source) and not is_json_array(source):
        input_file.file_type = input_file.file_type or file_types.SAVED_FILE
    elif input_file.file_type is None and file_types.is_hierarchy_text(source, reading):
        input_file.file_type = file_types.HIERARCHY
    # An in-memory testlet list may be a mapping, which only read_testlets accepts.
    elif input_file.file_type != file_types.TESTLET_LIST or isinstance(source, str | os.PathLike):
        if input_file.file_type is None and file_types.is_fixed_width_responses(source, reading):
            input_file.file_type = file_types.RESPONSES
        is_main_input = input_file.file_type == file_types.RESPONSES
        flexmirt_table = None if is_main_input else read_flexmirt_table(source, reading)
        input_file.raw_table = flexmirt_table or read_raw_table(
            source, input_file.name, reading, is_main_input
        )
        input_file.diagnostics.facts |= input_file.raw_table.facts


def _detect_file_types(inputs: list[_InputFile], reading: Reading) -> None:
    """Set every ``file_type`` that is still None."""
    tables = [input_file.raw_table for input_file in inputs if input_file.raw_table is not None]
    for input_file in inputs:
        if input_file.file_type is not None:
            continue
        if input_file.raw_table is None:
            input_file.file_type = file_types.UNREADABLE
        else:
            input_file.file_type = file_types.detect_table_type(input_file.raw_table, tables, reading)


def _extend_reading(reading: Reading, input_file: _InputFile) -> Reading:
    """Return ``reading`` with a valid key or item list as its option, unless that option is already set."""
    if input_file.file_type == file_types.ANSWER_KEY and reading.key is None:
        return replace(reading, key=input_file.raw_table)
    if input_file.file_type == file_types.ITEM_LIST and reading.items is None:
        return replace(reading, items=input_file.raw_table)
    return reading


def _validate_item_source(input_file: _InputFile, reading: Reading, item_lists: list[KnownItems]) -> None:
    """Read an input that describes items, record its facts, and append its items to ``item_lists``.

    The items are appended before the structural checks, so that responses are matched even if those fail.
    """
    source: Source = input_file.raw_table or input_file.source
    diagnostics = input_file.diagnostics
    facts = diagnostics.facts
    if input_file.file_type == file_types.SAVED_FILE:
        source = _load_saved_file(input_file)

    match input_file.file_type:
        case file_types.BANK | file_types.TEST:
            bank = (
                parse_bank_table(source, reading, diagnostics)
                if input_file.raw_table
                else read_bank(source, allow_dimensions=True)
            )
            _describe_bank(bank, diagnostics)
            max_scores = dict(zip(bank.items, bank.max_scores.tolist(), strict=True))
            input_file.known_marks = collect_known_marks(max_scores, bank.marks)
            item_lists.append(KnownItems(bank.items + bank.set_aside, input_file.name, all_required=False))
        case file_types.Q_MATRIX:
            table = read_q_table(source, reading)
            facts["items"] = len(table.items)
            facts["attributes"] = list(table.attributes)
            facts["left_out"] = list(table.excluded_columns)
            item_lists.append(KnownItems(table.items, input_file.name))
            if table.max_scores:
                input_file.known_marks = collect_known_marks(
                    dict(zip(table.items, table.max_scores, strict=True)), None
                )
            diagnostics.warnings += QMatrix.from_table(table).warnings
        case file_types.DIAGNOSIS:
            facts["items"] = len(source.q.items)
            facts["attributes"] = list(source.q.attributes)
            input_file.known_marks = collect_known_marks(source.q.max_scores, source.marks)
            items = (*source.q.items, *source.set_aside)
            item_lists.append(KnownItems(items, input_file.name, all_required=False))
        case file_types.DIMENSION_LIST:
            dimension_of_item, _ = read_dimensions(source, reading)
            facts["items"] = len(dimension_of_item)
            facts["dimensions"] = list(dict.fromkeys(dimension_of_item.values()))
            item_lists.append(KnownItems(list(dimension_of_item), input_file.name))
        case file_types.TESTLET_LIST:
            testlet_of_item, _ = read_testlets(source, reading)
            testlets = list(testlet_of_item.values())
            facts["items"] = len(testlets)
            facts["testlets"] = len(set(testlets) - {""})
            facts["stand_alone"] = testlets.count("")
            item_lists.append(KnownItems(list(testlet_of_item), input_file.name, allows_other_items=True))
            group_stages(
                list(testlet_of_item), testlets
            )  # Raises for a name conflict or an oversized testlet.
        case file_types.ANSWER_KEY:
            keys = read_key(source, replace(reading, key=source)).items
            facts["items"] = len(keys)
            facts["several_right"] = [item for item, key in keys.items() if len(key.spellings) > 1]
        case file_types.ITEM_LIST | file_types.ITEM_MODELS:
            item_names, _ = read_item_list(source, reading)
            facts["items"] = len(item_names)


def _load_saved_file(input_file: _InputFile) -> Source:
    """Set ``file_type`` from a JSON file's format, and return its diagnosis model or a source of its bank."""
    format_name = serialization.read_format(input_file.source)
    input_file.diagnostics.facts["format"] = format_name
    if format_name in ("cutline.test", "cutline.skill-test", "cutline.joint-test"):
        bank = read_test(input_file.source).bank
        input_file.file_type = file_types.DIAGNOSIS if hasattr(bank, "model") else file_types.TEST
        return getattr(bank, "model", bank)
    if format_name == "cutline.diagnosis":
        input_file.file_type = file_types.DIAGNOSIS
        return DiagnosisModel.load(input_file.source)
    input_file.file_type = file_types.BANK
    return input_file.source


def _describe_bank(bank: Bank, diagnostics: Diagnostics) -> None:
    """Record the bank's size and content areas, and warn of slopes that are not positive."""
    diagnostics.facts["items"] = len(bank)
    if not bank.is_dichotomous:
        diagnostics.facts["models"] = sorted(set(bank.families))
        diagnostics.facts["total_score"] = int(bank.max_scores.sum())
    diagnostics.facts["testlets"] = len(bank.testlet_variances)
    if bank.dimensions is not None:
        diagnostics.facts["dimensions"] = list(bank.dimensions.names)
    diagnostics.facts["content_areas"] = sorted(set(bank.content) - {""})
    if items := [item for item, slope in zip(bank.items, bank.a, strict=True) if slope <= 0]:
        diagnostics.warnings.append(f"The slope of {format_names(items)} is not positive. Check the key.")


def _validate_hierarchy(input_file: _InputFile, inputs: list[_InputFile], reading: Reading) -> None:
    """Read a hierarchy, and count its permitted profiles under each valid Q-matrix among ``inputs``."""
    hierarchy = read_hierarchy(input_file.source, reading)
    input_file.diagnostics.facts["hierarchy"] = str(hierarchy)
    for q_file in inputs:
        if q_file.file_type == file_types.Q_MATRIX and not q_file.diagnostics.errors:
            profiles = hierarchy.profiles(q_file.diagnostics.facts["attributes"], q_file.name)
            input_file.diagnostics.facts["profiles"] = len(profiles)


def _validate_responses(
    input_file: _InputFile, known_items: KnownItems | None, known_marks: dict[str, Marks], reading: Reading
) -> None:
    """Parse responses against one item list, record their facts, and warn of uninformative data."""
    table, diagnostics = input_file.raw_table, input_file.diagnostics
    source = table or input_file.source
    if reading.sheet and table and "sheet" in table.facts.get("format", ""):
        # Read the workbook again: unlike an item table, responses must be on the sheet that was named.
        source = input_file.source
    is_polytomous = any(len(marks) > 2 for marks in known_marks.values())
    responses = parse_responses(source, known_items, reading, diagnostics, known_marks, is_polytomous)
    left_out = list(dict.fromkeys(diagnostics.facts.get("left_out", ())))
    diagnostics.facts |= describe_responses(responses) | {"left_out": left_out}
    if not diagnostics.errors and (len(responses.answers) or not diagnostics.requirements):
        diagnostics.warnings += list_response_warnings(responses)


def _build_file_check(input_file: _InputFile) -> FileCheck:
    """Freeze an input's state, without the messages that repeat for each item list."""
    diagnostics = input_file.diagnostics
    return FileCheck(
        file=input_file.name,
        kind=input_file.file_type or file_types.UNREADABLE,
        facts=diagnostics.facts,
        notes=tuple(dict.fromkeys([*diagnostics.warnings, *diagnostics.requirements])),
        problems=tuple(dict.fromkeys(diagnostics.errors)),
    )
