"""The standard errors in a bank table, from which its sampling errors are reconstructed."""

from dataclasses import replace

import numpy as np

from cutline.data.headers import normalize_header
from cutline.data.item_tables import ItemTable
from cutline.errors import InputError, require_count
from cutline.irt.bank import ALTERNATIVE_SUFFIX, Bank
from cutline.irt.bank_table import name_parameter_columns
from cutline.irt.formats.headers import UNQUALIFIED_ERROR_HEADER, get_column_role, parse_standard_error_header
from cutline.irt.formats.sampling_records import MAX_SAMPLE_SIZE, MAX_STANDARD_ERROR
from cutline.irt.formats.table_layouts import BankTableLayout
from cutline.irt.uncertainty.from_estimates import ReportedErrors, express_as_offsets, infer_sampling_errors
from cutline.irt.uncertainty.sampling_errors import SamplingErrors
from cutline.numerics.arrays import Bools, Floats

_MIN_SAMPLE_SIZE = 10


def read_sampling_errors(
    table: ItemTable, layout: BankTableLayout, bank: Bank, metric: float
) -> SamplingErrors | None:
    """Reconstruct sampling errors from columns such as ``se_a``, ``b.se`` or ``SE(c)``.

    Parameters
    ----------
    table, layout
        The bank table and the roles of its parameter columns.
    bank
        The parameters that were read from it.
    metric
        The scaling constant of the table's slopes.

    Returns
    -------
    SamplingErrors or None
        None if the table has no positive standard error.

    Raises
    ------
    InputError
        If a standard error is negative or not a number, or two columns hold those of one parameter.
    """
    if f"c{ALTERNATIVE_SUFFIX}" in table.columns:
        return _read_alternative_errors(table, bank)
    column_by_role: dict[str, str] = {}
    for column in table.columns:
        header = normalize_header(column)
        if column.casefold() == "sec" and not {"sea", "seb"} & set(map(normalize_header, table.columns)):
            continue  # A section or a time.
        role = None
        if UNQUALIFIED_ERROR_HEADER.fullmatch(header) and "a" not in layout.columns:
            role = "b"  # In a Rasch table it can refer only to the difficulty.
        elif parameter_header := parse_standard_error_header(column):
            role = get_column_role(parameter_header)
        if role and (first_column := column_by_role.setdefault(role, column)) != column:
            _require_equal_columns(table, first_column, column)

    def read_role(*roles: str) -> Floats:
        return _read_standard_errors(table, next(filter(None, map(column_by_role.get, roles)), None))

    intercept_roles = ("intercept", "xsi") if "b" in layout.columns else ("intercept", "xsi", "d")
    has_intercept_errors = "b" not in column_by_role and not column_by_role.keys().isdisjoint(intercept_roles)
    standard_errors = ReportedErrors(
        a=read_role("a") * metric,
        b=read_role("b") if bank.is_dichotomous else _read_threshold_errors(table, bank, read_role("b")),
        c=read_role("c"),
        testlet_variances=_collect_by_testlet(bank, read_role("testlet_variance")),
        intercept=read_role(*intercept_roles) * metric
        if has_intercept_errors and bank.is_dichotomous
        else None,
        sample_size=_read_sample_size(table),
        dimension_sizes=_read_dimension_sizes(table, bank),
    )
    return infer_sampling_errors(bank, standard_errors)


def _read_threshold_errors(table: ItemTable, bank: Bank, difficulty_errors: Floats) -> Floats:
    """Read the columns ``se_b1``, ``se_b2`` and so on. A dichotomous item can have ``se_b`` instead."""
    column_by_parameter = {parse_standard_error_header(column): column for column in table.columns}
    steps = range(1, bank.thresholds.shape[1] + 1)
    errors = np.column_stack(
        [_read_standard_errors(table, column_by_parameter.get(f"b{step}")) for step in steps]
    )
    uses_difficulty = np.isnan(errors[:, 0]) & (bank.max_scores == 1)
    errors[uses_difficulty, 0] = difficulty_errors[uses_difficulty]
    return np.where(np.isnan(bank.thresholds), np.nan, errors)


def _require_equal_columns(table: ItemTable, first_column: str, second_column: str) -> None:
    """Raise `InputError` if two columns of standard errors for the same parameter disagree."""
    first, second = (_read_standard_errors(table, column) for column in (first_column, second_column))
    if not np.allclose(first, second, equal_nan=True):
        raise InputError(
            f"{table.source} has different standard errors for one parameter in the columns {first_column!r}"
            f" and {second_column!r}. Delete one of them."
        )


def _read_alternative_errors(table: ItemTable, bank: Bank) -> SamplingErrors | None:
    """Read the 3PL columns that `Bank.table` writes for a 2PL bank whose responses showed guessing."""
    if not any(map(parse_standard_error_header, table.columns)):
        return None
    estimates = name_parameter_columns(bank.a, bank.thresholds, bank.c)
    error_names = [f"se_{name}" for name in estimates]
    columns = {name: name + ALTERNATIVE_SUFFIX for name in (*estimates, *error_names)}
    if any(bank.testlets):
        columns |= {name: name + ALTERNATIVE_SUFFIX for name in ("testlet_variance", "se_testlet_variance")}
    if missing := [column for column in columns.values() if column not in table.columns]:
        raise InputError(
            f"{table.source} has the column c{ALTERNATIVE_SUFFIX} but not {missing[0]}. Restore it, or delete"
            f" every column that ends in {ALTERNATIVE_SUFFIX}."
        )
    values = np.column_stack([table.read_numbers(columns[name], np.nan) for name in estimates])
    # A blank, as in a row that was added by hand, means the bank's own value.
    values = np.where(np.isnan(values), np.column_stack(list(estimates.values())), values)
    variances = _collect_by_testlet(bank, _read_standard_errors(table, columns.get("testlet_variance")))
    alternative = replace(
        bank, a=values[:, 0], c=values[:, -1], testlet_variances={**bank.testlet_variances, **variances}
    ).with_thresholds(values[:, 1:-1])
    se_a, *se_steps, se_c = (_read_standard_errors(table, columns[name]) for name in error_names)
    se_b = se_steps[0] if bank.is_dichotomous else np.column_stack(se_steps)
    se_variance = _read_standard_errors(table, columns.get("se_testlet_variance"))
    variance_errors = _collect_by_testlet(bank, se_variance)
    standard_errors = ReportedErrors(
        se_a,
        se_b,
        se_c,
        variance_errors,
        sample_size=_read_sample_size(table),
        dimension_sizes=_read_dimension_sizes(table, bank),
        has_priors=True,
    )
    errors = infer_sampling_errors(alternative, standard_errors)
    # The columns are already on the scale of the pilot.
    return errors and express_as_offsets(bank, alternative, replace(errors, pilot_sd_ratio=1.0))


def _read_dimension_sizes(table: ItemTable, bank: Bank) -> dict[str, int | None]:
    """Return the sample size of each dimension by its name; nothing for a unidimensional bank."""
    names = () if bank.dimensions is None else bank.dimensions.names
    return {
        name: _read_sample_size(table, bank.dimension_indices == index) for index, name in enumerate(names)
    }


def _read_sample_size(table: ItemTable, item_mask: Bools | bool = True) -> int | None:
    """Return the largest count in the column ``pilot_size`` or else ``answers``; None without either.

    In other tables than a calibration's, ``answers`` can hold keys or numbers of options, which are ignored.
    """
    column_by_header = {normalize_header(column): column for column in table.columns}
    if column := column_by_header.get("pilotsize"):
        sample_size = int(np.nan_to_num(_read_standard_errors(table, column)).max())
        require_count(f"{table.source}: {column}", sample_size, 0, MAX_SAMPLE_SIZE)
        return sample_size or None
    try:
        counts = _read_standard_errors(table, column_by_header.get("answers"))
    except InputError:
        return None
    sample_size = int(np.nan_to_num(counts).max(where=item_mask, initial=0))
    return sample_size if _MIN_SAMPLE_SIZE <= sample_size <= MAX_SAMPLE_SIZE else None


def _read_standard_errors(table: ItemTable, column: str | None) -> Floats:
    """Return a column of non-negative numbers, with NaN for blanks; all NaN if ``column`` is None."""
    if column is None:
        return np.full(len(table.items), np.nan)
    values = table.read_numbers(column, np.nan)
    if len(invalid_rows := np.flatnonzero((values < 0) | (values > MAX_STANDARD_ERROR))):
        row = int(invalid_rows[0])
        raise InputError(
            f"{table.format_location(row, column)}: the value is {values[row]:g}; give a number from 0 to"
            f" {MAX_STANDARD_ERROR:g}, or leave the cell blank."
        )
    return values


def _collect_by_testlet(bank: Bank, values: Floats) -> dict[str, float]:
    """Convert a column to one value for each testlet that has one."""
    pairs = zip(bank.testlets, values.tolist(), strict=True)
    return {testlet: value for testlet, value in pairs if testlet and not np.isnan(value)}
