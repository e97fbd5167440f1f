"""The columns of a bank table that hold the steps of polytomous items.

::

    a, b1, b2, ...               thresholds of any model           Cutline, mirt's IRTpars
    alphaj, deltaj1, ...         GPCM steps; PCM without alphaj    catR
    alphaj, betaj1, ...          graded thresholds                 catR
    a1, ak0, ..., d0, d1, ...    log P(k) = k a1 theta + d_k + C   mirt's GPCM and PCM
    a1, d1, d2, ...              logit P(X >= k) = a1 theta + d_k  mirt's graded model

The steps are removed from the table and the first becomes its difficulty or intercept, so that the other
columns are interpreted as in any bank table.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from cutline.data.cells import build_text_column, parse_number
from cutline.data.headers import normalize_header
from cutline.data.item_tables import ItemTable
from cutline.data.responses import MAX_ITEM_SCORE
from cutline.errors import InputError, format_names
from cutline.irt.formats.headers import STEP_HEADER, get_column_role, normalize_bank_header
from cutline.numerics.arrays import Bools, Floats

_MODEL_OF_NAME = frozendict(
    pcm="pcm", pc="pcm", rasch="pcm", gpcm="gpcm", gpc="gpcm", graded="graded", grm="graded", gr="graded"
)
_MODEL_OF_PREFIX = frozendict(deltaj="gpcm", betaj="graded")
_LOCATION_TOLERANCE = 0.011
"""The difference between a location and the mean of its thresholds that rounding can explain."""
_MARK_SEPARATOR = re.compile(r"\s*;\s*")


@dataclass(frozen=True, eq=False)
class StepColumns:
    """The steps of every item of a table, dichotomous ones included."""

    values: Floats
    """The thresholds, or the intercept of each step's logit; shape (items, steps), padded with NaN."""
    are_intercepts: bool
    """Whether ``values`` are intercepts."""
    models: list[str]
    """Each item's model; arbitrary for a dichotomous item."""
    headers: list[str]
    """The header of each step."""
    has_model_column: bool
    """Whether the table names its models, as only Cutline's own does."""

    def compute_thresholds(self, slopes: Floats) -> Floats:
        """Convert the steps to the ability scale.

        Parameters
        ----------
        slopes
            The slopes as the table has them.

        Returns
        -------
        numpy.ndarray
            As `Bank.thresholds`.
        """
        return -self.values / slopes[:, None] if self.are_intercepts else self.values


def extract_step_columns(
    table: ItemTable, declared_model: str | None
) -> tuple[ItemTable, StepColumns | None]:
    """Read the step columns of a bank table, if it has any.

    Parameters
    ----------
    table
        A bank table.
    declared_model
        The value of ``--bank-model``.

    Returns
    -------
    table : ItemTable
        The table with each item's first step as its ``b`` or ``d``, and without the step columns.
    steps : StepColumns or None
        None if the table has no step columns.

    Raises
    ------
    InputError
        If the steps are incomplete or of an unsupported model, or the model is not stated or contradicted.
    """
    columns_by_prefix = _find_step_columns(table)
    if not columns_by_prefix:
        return table, None
    scoring_columns = columns_by_prefix.pop("ak", {})
    step_headers = [column for columns in columns_by_prefix.values() for column in columns.values()]
    if len(columns_by_prefix) != 1:
        raise InputError(
            f"{table.source} has the step columns {format_names([*scoring_columns.values(), *step_headers])},"
            " which belong to no supported layout. Name the thresholds b1, b2 and so on."
        )
    ((prefix, columns),) = columns_by_prefix.items()
    _require_supported_layout(table, prefix, step_headers)
    values = _read_step_values(table, columns, prefix)
    implied_models = [_MODEL_OF_PREFIX.get(prefix, "")] * len(values)
    if prefix == "d":
        is_gpcm = ~np.isnan(values[:, 0])
        _require_consecutive_scoring(table, scoring_columns, is_gpcm)
        values[is_gpcm, 1:] = np.diff(values[is_gpcm])
        implied_models = ["gpcm" if flag else "graded" for flag in is_gpcm]
    values = values[:, 1:]

    location_header = "d" if prefix == "d" else "b"
    location_columns = [column for column in table.columns if get_column_role(column) == location_header]
    for column in location_columns:
        _merge_dichotomous_locations(table, column, values)
    if np.isnan(values[:, 0]).any():
        raise InputError(
            f"{table.format_location(int(np.isnan(values[:, 0]).argmax()), step_headers[0])}: the item has no"
            " steps. Fill in its parameters, or delete the row."
        )
    model_columns = table.find_columns(("model", "itemtype"))
    models = _resolve_models(table, model_columns, implied_models, declared_model, values)
    removed_columns = {*step_headers, *scoring_columns.values(), *location_columns}
    headers = [columns[step] for step in range(1, values.shape[1] + 1)]
    steps = StepColumns(values, prefix == "d", models, headers, bool(model_columns))
    table = _replace_columns(table, removed_columns, location_header, values[:, 0])
    if prefix == "d" and "graded" in models and not (declared_model or model_columns):
        table = _check_graded_intercepts(table, values[np.equal(models, "graded")])
    return table, steps


def extract_marks(table: ItemTable) -> tuple[ItemTable, dict[str, list[float]]]:
    """Read the column ``marks`` of `Bank.table`, whose cells are lists such as ``0; 0.5; 1``.

    Parameters
    ----------
    table
        A bank table.

    Returns
    -------
    table : ItemTable
        The table without that column. One that holds single numbers has another meaning, and is retained.
    marks : dict
        As `Bank.marks`.

    Raises
    ------
    InputError
        If a mark is not a number.
    """
    column = next(iter(table.find_columns(("marks",))), "")
    cells = table.read_text(column) if column else []
    if not any(";" in cell for cell in cells):
        return table, {}
    marks = {}
    for row, cell in enumerate(cells):
        numbers = [parse_number(part) for part in _MARK_SEPARATOR.split(cell) if part]
        if None in numbers:
            raise InputError(
                f"{table.format_location(row, column)}: {cell!r} is not a list of marks. Write one number for"
                " each score, as in 0; 0.5; 1."
            )
        if numbers:
            marks[table.items[row]] = [number or 0.0 for number in numbers]
    columns = {header: index for header, index in table.columns.items() if header != column}
    return replace(table, columns=columns), marks


def _find_step_columns(table: ItemTable) -> dict[str, dict[int, str]]:
    """Group the step columns by prefix, and then by step number."""
    columns_by_prefix: dict[str, dict[int, str]] = {}
    for column in table.columns:
        if match := STEP_HEADER.fullmatch(normalize_bank_header(column)):
            first_column = columns_by_prefix.setdefault(match[1], {}).setdefault(int(match[2]), column)
            if first_column != column:
                raise InputError(f"{table.source}: {first_column!r} and {column!r} name one step. Keep one.")
    # Empty columns are what remains after the polytomous items were deleted.
    return {
        prefix: columns
        for prefix, columns in columns_by_prefix.items()
        if any(any(table.read_text(column)) for column in columns.values())
    }


def _require_supported_layout(table: ItemTable, prefix: str, step_headers: list[str]) -> None:
    """Raise `InputError` if the other columns show that the steps have another meaning."""
    headers = set(map(normalize_bank_header, table.columns))
    if "t1" in headers:
        model = "an unfolding model"
    elif prefix == "b" and "a1" in headers:
        model = "one of mirt's rating scale models"
    elif prefix == "d" and ("a1" not in headers or "b" in map(get_column_role, table.columns)):
        model = "a model whose steps are relative to a location, or have an unknown sign"
    else:
        return
    raise InputError(
        f"{table.source} has the columns {format_names(step_headers)} of {model}, which is not supported."
        " Save a partial credit or graded model as a, b1, b2 and so on, with thresholds on the ability scale."
    )


def _read_step_values(table: ItemTable, columns: dict[int, str], prefix: str) -> Floats:
    """Return one column for each step from 0, with NaN for blanks. An item's steps must be consecutive."""
    step_count = max(1, *columns)
    if step_count > MAX_ITEM_SCORE or (0 in columns and prefix != "d"):
        raise InputError(f"{table.source} must number its steps from {prefix}1 to at most {MAX_ITEM_SCORE}.")
    values = np.full((len(table.items), step_count + 1), np.nan)
    for step in range(step_count + 1):
        if step in columns:
            values[:, step] = table.read_numbers(columns[step], np.nan)
        elif step:
            raise InputError(
                f"{table.source} has the column {columns[max(columns)]!r} but no {prefix}{step}. Add it."
            )
    gaps = np.argwhere(np.isnan(values[:, 1:-1]) & ~np.isnan(values[:, 2:]))
    if len(gaps):
        row, step_index = gaps[0].tolist()
        raise InputError(
            f"{table.format_location(row, columns[step_index + 1])}: the step is blank, but a later one is"
            " not. Fill it in."
        )
    return values


def _require_consecutive_scoring(table: ItemTable, columns: dict[int, str], is_gpcm: Bools) -> None:
    """Raise `InputError` unless mirt's scoring coefficients ``ak`` equal the scores, as in the GPCM."""
    for score, column in columns.items():
        coefficients = table.read_numbers(column, np.nan)
        is_invalid = ~np.isnan(coefficients) & ((coefficients != score) | ~is_gpcm)
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"{table.format_location(row, column)}: {coefficients[row]:g} belongs to a nominal model,"
                f" which is not supported. A partial credit item has {score} there, and a value of d0."
            )


def _merge_dichotomous_locations(table: ItemTable, column: str, values: Floats) -> None:
    """Copy ``column`` to the first step of the items that have none. Elsewhere it must be their mean."""
    locations = table.read_numbers(column, np.nan)
    has_no_steps = np.isnan(values[:, 0])
    values[has_no_steps, 0] = locations[has_no_steps]
    means = np.nansum(values, axis=1) / np.maximum(np.sum(~np.isnan(values), axis=1), 1)
    is_inconsistent = np.abs(locations - means) > _LOCATION_TOLERANCE
    if is_inconsistent.any():
        raise InputError(
            f"{table.format_location(int(is_inconsistent.argmax()), column)}: the value is not the mean of"
            " the item's steps, so they may be relative to it, which is not supported. Write the steps on the"
            " ability scale, and clear this cell."
        )


def _resolve_models(
    table: ItemTable,
    model_columns: list[str],
    implied_models: list[str],
    declared_model: str | None,
    values: Floats,
) -> list[str]:
    """Return each item's model, on which the headers, the model column and the option must agree."""
    cells = table.read_text(model_columns[0]) if model_columns else [""] * len(values)
    models = ["gpcm"] * len(values)
    for row in np.flatnonzero(~np.isnan(values[:, 1:]).all(axis=1)).tolist():
        location = table.format_location(row, model_columns[0] if cells[row] else "")
        named_model = _MODEL_OF_NAME.get(normalize_header(cells[row]), "")
        if cells[row] and not named_model:
            raise InputError(
                f"{location}: the model {cells[row]!r} is not supported for an item with several steps. Write"
                " pcm, gpcm or graded."
            )
        stated_models = list(filter(None, (declared_model, named_model, implied_models[row])))
        if not stated_models:
            raise InputError(
                f"{table.source} has thresholds b1, b2 and so on, which several models write alike. Pass"
                " --bank-model pcm, gpcm or graded, or add a column 'model' with one of those for each"
                " polytomous item."
            )
        if len({model == "graded" for model in stated_models}) > 1:
            origin = f"--bank-model is {declared_model}" if declared_model else f"the model is {named_model}"
            other_model = next(
                model for model in stated_models if (model == "graded") != (stated_models[0] == "graded")
            )
            raise InputError(f"{location}: {origin}, but the table holds a {other_model} item. Correct one.")
        models[row] = stated_models[0]
    return models


def _check_graded_intercepts(table: ItemTable, intercepts: Floats) -> ItemTable:
    """Refuse intercepts that only mirt's sequential model allows, and otherwise warn of the assumption."""
    if (np.diff(intercepts) >= 0).any():
        raise InputError(
            f"{table.source} has intercepts d1, d2 and so on that do not decrease, as those of graded items"
            " must. Correct them; if they are from mirt's itemtype 'sequential', that model is not supported."
        )
    warning = (
        f"{table.source} is read as graded items. mirt's itemtype 'sequential' has the same columns, and is"
        " not supported. Confirm the model with --bank-model graded."
    )
    return replace(table, raw_table=replace(table.raw_table, warnings=(*table.raw_table.warnings, warning)))


def _replace_columns(table: ItemTable, removed: set[str], header: str, values: Floats) -> ItemTable:
    """Return ``table`` without the columns ``removed``, and with ``values`` under ``header``."""
    raw_table = table.raw_table
    columns = {name: index for name, index in table.columns.items() if name not in removed}
    columns[header] = len(raw_table.names)
    raw_table = replace(
        raw_table, names=[*raw_table.names, header], columns=[*raw_table.columns, build_text_column(values)]
    )
    return replace(table, raw_table=raw_table, columns=columns)
