"""The layouts that are recognized by their whole header, because their columns' names do not give the roles.

Each function converts one tool's table to a `ColumnMapping`. All of these tools use the logit
``a (theta - b)``. A column that is not mapped holds a statistic or the item's text, and is ignored.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cutline.data.cells import is_blank, parse_number
from cutline.data.headers import normalize_header
from cutline.data.raw_table import RawTable
from cutline.errors import InputError, format_names
from cutline.irt.formats.column_mapping import ColumnMapping, DeclaredColumn
from cutline.irt.formats.headers import POLYTOMOUS_LAYOUT_REMEDY

_TEST_DESIGN_ROLES = {
    **dict.fromkeys(("1pl", "1"), ("b",)),
    **dict.fromkeys(("2pl", "2"), ("a", "b")),
    **dict.fromkeys(("3pl", "3"), ("a", "b", "c")),
}
"""The roles of PAR1, PAR2 and PAR3 under each normalized value of MODEL."""
_IRTQ_ROLES = {
    **dict.fromkeys(("1plm", "2plm"), ("a", "b")),
    **dict.fromkeys(("3plm", "drm"), ("a", "b", "c")),
}
_MAX_WINSTEPS_LOGIT = 10
"""A larger median measure shows that UMEAN or USCALE has rescaled the logits."""


class ToolLayout(NamedTuple):
    """The interpretation of one tool's table.

    Attributes
    ----------
    tool
        The tool's name.
    mapping
        The role of each column.
    repeated_rows
        The rows that repeat an earlier row's item and parameters.
    uncalibrated_rows
        The rows of items that have no estimates.
    omits_variance
        Whether the tool estimated the variance of ability, which its table lacks.
    """

    tool: str
    mapping: ColumnMapping
    repeated_rows: tuple[int, ...] = ()
    uncalibrated_rows: tuple[int, ...] = ()
    omits_variance: bool = False


def detect_tool_layout(table: RawTable, declared: ColumnMapping) -> ToolLayout | None:
    """Interpret a table of TestDesign, irtQ, Concerto, ENEM, Winsteps or sirt.

    Parameters
    ----------
    table
        Any bank table.
    declared
        The user's declarations. With a difficulty, they replace the layouts that depend on column order.

    Returns
    -------
    ToolLayout or None
        None if the table is from none of these tools.

    Raises
    ------
    InputError
        If the table has a model that Cutline does not support, or lacks a part of its model.
    """
    tool, indices = identify_tool(table), _index_headers(table)
    match tool:
        case "TestDesign" if not declared.has_location:
            return _convert_parameter_slots(table, indices, tool, _TEST_DESIGN_ROLES)
        case "irtQ" if not declared.has_location:
            return _convert_parameter_slots(table, indices, tool, _IRTQ_ROLES)
        case "Concerto" if not declared.has_location:
            return _convert_concerto(table, indices)
        case "ENEM":
            return _convert_enem(table, indices)
        case "Winsteps":
            return _convert_winsteps(table, indices, declared)
        case "sirt":
            return _convert_sirt(table, indices)
        case "mod2values":
            raise InputError(
                f"{table.source} has a row for each parameter, as mirt's mod2values writes it, and a bank has"
                " a row for each item. Save coef(model, simplify = TRUE) instead."
            )
    return None


def identify_tool(table: RawTable) -> str | None:
    """Recognize a tool by the combination of a table's headers.

    Parameters
    ----------
    table
        Any table.

    Returns
    -------
    str or None
        The name of a tool that `detect_tool_layout` interprets, or None.
    """
    headers = _index_headers(table).keys()
    if headers >= {"id", "model", "par1"}:
        return "irtQ" if "cats" in headers else "TestDesign"
    if headers >= {"id", "p1", "p2"} and not headers.isdisjoint(("question", "trait", "responseoptions")):
        return "Concerto"
    if headers >= {"coitem", "nuparama", "nuparamb", "nuparamc"}:
        return "ENEM"
    if headers >= {"entry", "measure"}:
        return "Winsteps"
    if headers >= {"a", "b", "esta", "estb", "thresh"}:
        return "sirt"
    if headers >= {"item", "name", "parnum", "value"}:
        return "mod2values"
    return None


def _index_headers(table: RawTable) -> dict[str, int]:
    """Return the index of each normalized header."""
    return {normalize_header(name): index for index, name in enumerate(table.names)}


def _map_headers(table: RawTable, indices: Mapping[str, int], **header_by_role: str) -> ColumnMapping:
    """Declare the roles whose normalized headers are present, and ignore every other column."""
    columns = {
        role: DeclaredColumn(table.names[indices[header]], indices[header])
        for role, header in header_by_role.items()
        if header in indices
    }
    return ColumnMapping(columns, frozenset(range(len(table.names))))


def _list_filled_rows(table: RawTable, column: int) -> list[int]:
    """Return the rows whose cell in ``column`` is not blank."""
    return [row for row, cell in enumerate(table.read_text(column)) if not is_blank(cell)]


def _convert_parameter_slots(
    table: RawTable, indices: Mapping[str, int], tool: str, roles_by_model: Mapping[str, tuple[str, ...]]
) -> ToolLayout:
    """Read the columns PAR1, PAR2, ..., whose roles depend on the model that each row names."""
    slot_headers = sorted(
        (header for header in indices if re.fullmatch(r"par\d+", header)), key=_parse_suffix
    )
    slots = [table.read_text(indices[header]) for header in slot_headers]
    cells = {role: [default] * table.row_count for role, default in (("a", "1"), ("b", ""), ("c", "0"))}
    for row, model in enumerate(table.read_text(indices["model"])):
        location = table.format_location(row, indices["model"])
        roles = roles_by_model.get(normalize_header(model.removesuffix(".0")))
        if roles is None:
            supported_models = ", ".join(name.upper() for name in roles_by_model if not name.isdigit())
            raise InputError(
                f"{location}: the model is {model!r}, and only {tool}'s dichotomous models"
                f" ({supported_models}) are supported. Delete the rows of other models."
            )
        values = [slot[row] for slot in slots]
        has_surplus = any(not is_blank(value) and parse_number(value) != 0 for value in values[len(roles) :])
        if has_surplus or len(values) < len(roles) or any(map(is_blank, values[: len(roles)])):
            raise InputError(
                f"{location}: the model {model} has the parameters {', '.join(roles)}, but the row holds"
                f" {format_names([value for value in values if not is_blank(value)]) or 'none'}. Correct the"
                " model or the values."
            )
        for role, value in zip(roles, values, strict=False):
            cells[role][row] = value
    columns = {role: DeclaredColumn("PAR", cells=tuple(values)) for role, values in cells.items()}
    return ToolLayout(tool, _map_headers(table, indices, item="id").override_roles(ColumnMapping(columns)))


def _parse_suffix(header: str) -> int:
    """Return the number at the end of a header such as ``par12``."""
    return int(header.lstrip("par"))


def _convert_concerto(table: RawTable, indices: Mapping[str, int]) -> ToolLayout:
    """Read p1 to p4, which Concerto passes to catR as a, b, c and the upper asymptote."""
    for header, index in indices.items():
        is_threshold = re.fullmatch(r"p\d+", header) and _parse_suffix(header) > 4
        if is_threshold and (rows := _list_filled_rows(table, index)):
            raise InputError(
                f"{table.format_location(rows[0], index)}: only a partial credit item has more than four"
                " parameters, and this layout is read only for dichotomous items."
                f" {POLYTOMOUS_LAYOUT_REMEDY}"
            )
    mapping = _map_headers(table, indices, item="id", a="p1", b="p2", c="p3", upper="p4", content="trait")
    return ToolLayout("Concerto", mapping)


def _convert_enem(table: RawTable, indices: Mapping[str, int]) -> ToolLayout:
    """Read ITENS_PROVA, which lists an item once for each booklet, and an annulled item without values."""
    area_cells = table.read_text(indices["sgarea"]) if "sgarea" in indices else []
    if len(areas := sorted({normalize_header(cell).upper() for cell in area_cells} - {""})) > 1:
        raise InputError(
            f"{table.source} has the areas {format_names(areas)} in SG_AREA, and each has its own ability"
            " scale. Keep the rows of one area."
        )
    headers = {"item": "coitem", "a": "nuparama", "b": "nuparamb", "c": "nuparamc"}
    records = zip(*(table.read_text(indices[header]) for header in headers.values()), strict=True)
    first_rows: dict[tuple[str, ...], int] = {}
    for row, record in enumerate(records):
        first_rows.setdefault(record, row)
    return ToolLayout(
        "ENEM",
        _map_headers(table, indices, **headers),
        repeated_rows=tuple(sorted(set(range(table.row_count)) - set(first_rows.values()))),
        uncalibrated_rows=tuple(row for record, row in first_rows.items() if all(map(is_blank, record[1:]))),
    )


def _convert_winsteps(table: RawTable, indices: Mapping[str, int], declared: ColumnMapping) -> ToolLayout:
    """Read an IFILE. Its DISCRM, LOWER and UPPER are diagnostics of the Rasch model, and not parameters."""

    def read_numbers(*headers: str) -> list[float]:
        header = next((header for header in headers if header in indices), None)
        return [parse_number(cell) or 0.0 for cell in table.read_text(indices[header])] if header else []

    # A status below -1 marks an item that was deleted or is inestimable, whose measure is a placeholder.
    uncalibrated_rows = [row for row, status in enumerate(read_numbers("status", "st")) if status < -1]
    measures = np.delete(read_numbers("measure"), uncalibrated_rows)
    if len(measures) and np.median(np.abs(measures)) > _MAX_WINSTEPS_LOGIT:
        raise InputError(
            f"{table.source} holds Winsteps measures near {np.median(measures):g}, which are not logits."
            " Export it with UMEAN=0 and USCALE=1."
        )
    if any(score > count for score, count in zip(read_numbers("score"), read_numbers("count"), strict=False)):
        raise InputError(
            f"{table.source} has a SCORE above its COUNT, as a rating scale or partial credit item has, and"
            f" this layout is read only for dichotomous items. {POLYTOMOUS_LAYOUT_REMEDY}"
        )
    if "ability_mean" not in declared.columns:
        raise InputError(
            f"{table.source} is a Winsteps item file, which omits the distribution of ability. Take the"
            " persons' mean and true SD from Winsteps' summary, and give --bank-columns"
            " ability_mean=MEAN,ability_sd=SD."
        )
    item_header = "name" if "name" in indices else "entry"
    error_header = "modlse" if "modlse" in indices else "error"
    mapping = _map_headers(table, indices, item=item_header, b="measure", se_b=error_header)
    return ToolLayout("Winsteps", mapping, (), tuple(uncalibrated_rows), omits_variance=True)


def _convert_sirt(table: RawTable, indices: Mapping[str, int]) -> ToolLayout:
    """Read the ``$item`` of ``rasch.mml2``, whose link is logistic only if alpha1 and alpha2 are 0."""
    for header in indices.keys() & {"alpha1", "alpha2"}:
        if any(map(parse_number, table.read_text(indices[header]))):
            raise InputError(
                f"{table.source} has a nonzero alpha1 or alpha2, so its link is sirt's generalized logistic,"
                " which is not supported. Calibrate with both at 0."
            )
    mapping = _map_headers(table, indices, item="item", a="a", b="b", c="c", upper="d")
    has_fixed_slope = 0 in map(parse_number, table.read_text(indices["esta"]))
    return ToolLayout("sirt", mapping, omits_variance=has_fixed_slope)
