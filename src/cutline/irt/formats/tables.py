"""Reading a bank from a table of item parameters, in any layout that `table_layouts` detects."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cutline.data.diagnostics import Diagnostics, MultipleInputErrors, raise_input_errors
from cutline.data.headers import normalize_header
from cutline.data.item_tables import ItemTable, Source, parse_testlet_name, read_item_table
from cutline.data.read_options import Reading
from cutline.errors import InputError, emit_warnings, format_names
from cutline.irt.bank import Bank
from cutline.irt.formats.column_mapping import resolve_ability_sd
from cutline.irt.formats.dimension_columns import extract_dimensions
from cutline.irt.formats.headers import LOCATION_ROLES, get_declared_role
from cutline.irt.formats.model_checks import check_default_variance
from cutline.irt.formats.standard_error_columns import read_sampling_errors
from cutline.irt.formats.step_columns import extract_marks, extract_step_columns
from cutline.irt.formats.table_layouts import BankTableLayout, detect_layout
from cutline.irt.formats.table_source import load_bank_table
from cutline.irt.stages import ItemError
from cutline.numerics.arrays import Floats

_SUMMARY_ROW_NAMES = ("mean", "average", "sd", "total")


class _TestletColumns(NamedTuple):
    """Each item's testlet name (empty for a stand-alone item), and each testlet's variance by name."""

    names: list[str]
    variances: dict[str, float]


def read_bank_table(source: Source, reading: Reading | None = None) -> Bank:
    """Read a bank from a table, and emit its warnings.

    Parameters
    ----------
    source
        The table of `Bank.table`, or one that another tool saved.
    reading
        Options for reading the table, including ``bank_columns``, ``metric`` and ``covariance``.

    Returns
    -------
    Bank
        The bank in Cutline's parameterization.

    Raises
    ------
    InputError
        If the table is unreadable, its layout is ambiguous, or a value is invalid.
    """
    diagnostics = Diagnostics()
    bank = parse_bank_table(source, reading or Reading(), diagnostics)
    emit_warnings(diagnostics.warnings)
    return bank


def parse_bank_table(source: Source, reading: Reading, diagnostics: Diagnostics) -> Bank:
    """Read a bank from a table, and record how it was interpreted.

    Parameters
    ----------
    source, reading
        As in `read_bank_table`.
    diagnostics
        Receives the warnings, and the facts ``layout``, ``parameters`` and ``metric``.

    Returns
    -------
    Bank
        The bank in Cutline's parameterization.

    Raises
    ------
    InputError
        If the table is unreadable, its layout is ambiguous, or a value is invalid.
    """
    declared_sd = resolve_ability_sd(reading)
    loaded = load_bank_table(source, reading)
    _require_no_summary_rows(loaded.table)
    table, marks = extract_marks(loaded.table)
    table, dimensions = extract_dimensions(table)
    table, steps = extract_step_columns(table, reading.bank_model)
    layout = detect_layout(table)
    columns = layout.columns
    diagnostics.warnings += table.raw_table.warnings
    parameters = {role: column.removeprefix(f"{role}=") for role, column in columns.items()}
    if steps is not None:
        parameters |= {role: ", ".join(steps.headers) for role in parameters if role in LOCATION_ROLES}
    layout_name = f"{layout.name} ({loaded.tool})" if loaded.tool else layout.name
    diagnostics.facts |= {"layout": layout_name, "parameters": parameters, "metric": reading.metric}
    if layout.unused:
        diagnostics.warnings.append(
            f"Ignored columns of {table.source} that are not known parameters: {format_names(layout.unused)}."
        )

    a, b, c, upper = _read_item_parameters(table, layout, reading.metric)
    if steps is not None:
        _require_unit_slopes(table, steps.models, a / reading.metric)
    ability_mean = _read_constant(table, columns.get("ability_mean"), default=0.0)
    covariance_sd = None
    if layout.testlet_slopes or reading.covariance is not None:
        testlets, covariance_sd = _read_mirt_testlets(table, layout, reading, a / reading.metric)
    else:
        testlets = _read_testlet_columns(table, columns, diagnostics)
    ability_sd = _select_ability_sd(
        table, columns, {"--ability-variance": declared_sd, "--covariance": covariance_sd}
    )
    if ability_sd is None:
        ability_sd = 1.0
        if steps is not None and not steps.has_model_column and normalize_header(columns.get("a", "")) == "a":
            # Only mirt writes such a table, and it estimates the variance if the slopes are fixed.
            loaded = loaded._replace(omits_variance=bool((a == reading.metric).all()))
        diagnostics.warnings += check_default_variance(loaded, columns, a / reading.metric)
    withheld = _read_withheld_items(table, columns["withheld"]) if "withheld" in columns else ()

    try:
        bank = Bank.of(
            a,
            b if steps is None else None,
            c,
            upper,
            thresholds=None if steps is None else steps.compute_thresholds(a / reading.metric),
            model=None if steps is None else ["gpcm" if model == "pcm" else model for model in steps.models],
            marks=marks,
            items=table.items,
            testlets=testlets.names,
            testlet_variances=testlets.variances,
            content=table.read_groups(columns["content"]) if "content" in columns else None,
            ability_mean=ability_mean,
            ability_sd=ability_sd,
            set_aside=loaded.set_aside,
            withheld=withheld,
            dimensions=dimensions,
        )
    except ItemError as error:
        messages = [
            f"{table.format_location(entry.row, columns.get(entry.column, entry.column))}: {message}"
            for entry, message in zip(error.entries, error.messages, strict=True)
        ]
        raise MultipleInputErrors(*messages) from None
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from None
    return replace(bank, sampling_errors=read_sampling_errors(table, layout, bank, reading.metric))


def _select_ability_sd(
    table: ItemTable, columns: dict[str, str], sd_by_option: dict[str, float | None]
) -> float | None:
    """Return the SD of ability on which the table and the options agree; None if none of them gives it."""
    sds = {option: sd for option, sd in sd_by_option.items() if sd is not None}
    for role, exponent in (("ability_sd", 1.0), ("ability_variance", 0.5)):
        value = _read_constant(table, columns.get(role), default=np.nan)
        if not np.isnan(value):
            sds[f"the column {columns[role]!r}"] = max(value, 0.0) ** exponent
    if not sds:
        return None
    (first_origin, sd), *others = sds.items()
    for origin, other_sd in others:
        if not np.isclose(other_sd, sd, rtol=0.005):
            raise InputError(
                f"{table.source}: the SD of ability is {sd:g} by {first_origin}, and {other_sd:g} by"
                f" {origin}. Remove one of them."
            )
    return sd


def _require_unit_slopes(table: ItemTable, models: list[str], slopes: Floats) -> None:
    """Raise `InputError` if an item of the partial credit model has a slope other than 1."""
    for row, (model, slope) in enumerate(zip(models, slopes, strict=True)):
        if model == "pcm" and slope != 1:
            raise InputError(
                f"{table.format_location(row, '')}: the slope is {slope:g}, but the model pcm has slopes of"
                f" 1."
                " State the model gpcm."
            )


def _require_no_summary_rows(table: ItemTable) -> None:
    """Raise `InputError` if one of the last three rows is named like a summary statistic."""
    last_rows = list(enumerate(table.items))[-3:]
    raise_input_errors(
        [
            f"{table.source}, {table.raw_table.format_rows([row])}: {item!r} seems to be a summary, not an"
            " item. Delete the row, or rename the item."
            for row, item in last_rows
            if normalize_header(item) in _SUMMARY_ROW_NAMES
        ]
    )


def _read_item_parameters(
    table: ItemTable, layout: BankTableLayout, metric: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return a, b, c and upper on the logistic metric. ``metric`` is the table's scaling constant D."""
    columns = layout.columns
    location_role = next(role for role in LOCATION_ROLES if role in columns)
    item_count = len(table.items)
    values = {"a": np.ones(item_count), "c": np.zeros(item_count), "upper": np.ones(item_count)}
    # None makes a blank cell an error. In a bank of mixed models, items without guessing often leave c blank.
    blank_defaults = {"a": None, location_role: None, "c": 0.0, "upper": 1.0}
    diagnostics = Diagnostics()
    for role, default in blank_defaults.items():
        if role in columns:
            with diagnostics.collect_errors():
                values[role] = table.read_numbers(columns[role], default)
    diagnostics.raise_errors()

    a, locations = values["a"], values[location_role]
    if location_role in ("b", "easiness"):
        return (
            a * metric,
            locations if location_role == "b" else 0.0 - locations,
            values["c"],
            values["upper"],
        )
    location_column = columns[location_role]
    is_generic_header = get_declared_role(location_column) or normalize_header(location_column) == "intercept"
    if metric != 1 and not is_generic_header:
        raise InputError(
            f"--metric is {metric:g}, but {table.source} holds {layout.name}, which has no scaling constant."
            " Drop --metric."
        )
    raise_input_errors(
        [
            f"{table.format_location(row, columns['a'])}: an item with a slope of 0 has no difficulty and no"
            " information about ability. Delete the row."
            for row in np.flatnonzero(a == 0).tolist()
        ]
    )
    thresholds = locations if location_role == "xsi" else -locations
    return a * metric, thresholds / a, values["c"], values["upper"]


def _read_constant(table: ItemTable, column: str | None, default: float) -> float:
    """Return the value that all non-blank cells of ``column`` hold, or ``default`` if there is none."""
    if column is None:
        return default
    values = table.read_numbers(column, default=np.nan)
    rows = np.flatnonzero(~np.isnan(values)).tolist()
    if not rows:
        return default
    constant = float(values[rows[0]])
    for row in rows:
        if values[row] != constant:
            raise InputError(
                f"{table.format_location(row, column)}: {values[row]:g} differs from {constant:g} in the rows"
                " above. Specify one value for the whole bank."
            )
    return constant


def _read_withheld_items(table: ItemTable, column: str) -> list[str]:
    """Return the names of the items that have 1 in ``column``. A blank means 0."""
    flags = table.read_numbers(column, default=0.0)
    for row, flag in enumerate(flags):
        if flag not in (0, 1):
            raise InputError(
                f"{table.format_location(row, column)}: the value is {flag:g}; give 1 to withhold the"
                " item, or else 0."
            )
    return [table.items[row] for row in np.flatnonzero(flags)]


def _read_testlet_columns(
    table: ItemTable, columns: dict[str, str], diagnostics: Diagnostics
) -> _TestletColumns:
    """Read the columns ``testlet`` and ``testlet_variance``. Without the latter, every variance is 0."""
    cells = table.read_groups(columns["testlet"]) if "testlet" in columns else [""] * len(table.items)
    testlets = list(map(parse_testlet_name, cells))
    variance_column = columns.get("testlet_variance")
    if variance_column is None:
        if any(testlets):
            diagnostics.warnings.append(
                f"{table.source} has no column testlet_variance, so items in a testlet count as independent."
            )
        return _TestletColumns(testlets, dict.fromkeys(filter(None, testlets), 0.0))

    row_variances = table.read_numbers(variance_column, default=np.nan).tolist()
    variances: dict[str, float] = {}
    errors = []
    for row, (testlet, variance) in enumerate(zip(testlets, row_variances, strict=True)):
        if np.isnan(variance):
            continue
        if not testlet and variance != 0:
            errors.append(
                f"{table.format_location(row, variance_column)}: the item has testlet variance {variance:g}"
                " but no testlet. Name its testlet, or clear the variance."
            )
        elif testlet and variances.setdefault(testlet, variance) != variance:
            errors.append(
                f"{table.format_location(row, variance_column)}: testlet {testlet!r} has variance"
                f" {variance:g} here and {variances[testlet]:g} above. Specify one variance for the testlet."
            )
    raise_input_errors(errors)
    return _TestletColumns(testlets, variances)


def _read_mirt_testlets(
    table: ItemTable, layout: BankTableLayout, reading: Reading, general_slopes: Floats
) -> tuple[_TestletColumns, float]:
    """Return the testlets and the ability SD of mirt's bifactor parameterization.

    If a testlet's items have the slopes ``r * general_slopes`` on a factor of variance ``v``, the testlet's
    effect on ability has the variance ``r^2 v``.
    """
    if reading.covariance is None:
        raise InputError(
            f"{table.source} has slopes on several factors ({format_names(layout.testlet_slopes)}), as mirt"
            " saves testlets. Specify their variances with --covariance: coef(model, simplify = TRUE)$cov."
        )
    if "intercept" not in layout.columns or "testlet" in layout.columns:
        raise InputError(
            f"--covariance requires mirt's a1, a2, ..., d table, and {table.source} is not one."
            " Drop --covariance."
        )
    factors, factor_variances = _read_factor_variances(reading, 1 + len(layout.testlet_slopes), table.source)
    testlets = _TestletColumns([""] * len(general_slopes), {})
    for factor, variance, column in zip(
        factors[1:], factor_variances[1:], layout.testlet_slopes, strict=True
    ):
        slope_ratios = table.read_numbers(column, default=0.0) / general_slopes
        rows = np.flatnonzero(slope_ratios).tolist()
        for row in rows:
            testlet_ratio = slope_ratios[rows[0]]
            if testlets.names[row] or not np.isclose(slope_ratios[row], testlet_ratio, rtol=0.005):
                raise InputError(
                    f"{table.format_location(row, column)}: this is not a testlet model, in which an item"
                    " loads on one testlet factor with a slope proportional to a1. Calibrate with those"
                    " constraints."
                )
            testlets.names[row] = factor
            testlets.variances[factor] = float(variance * testlet_ratio**2)
    return testlets, float(np.sqrt(factor_variances[0]))


def _read_factor_variances(
    reading: Reading, factor_count: int, bank_name: str
) -> tuple[tuple[str, ...], Floats]:
    """Return the factor names and the diagonal of ``reading.covariance``, which must be a diagonal matrix."""
    table = read_item_table(reading.covariance, "the covariance matrix", reading)
    if len(table.items) != factor_count or len(table.columns) != factor_count:
        raise InputError(
            f"{table.source} has {len(table.items)} rows and {len(table.columns)} columns, and {bank_name}"
            f" has slopes on {factor_count} factors. Specify the covariance matrix of the same model."
        )
    matrix = np.array([table.read_numbers(column, default=0.0) for column in table.columns]).T
    variances = np.diag(matrix)
    is_invalid = (np.abs(matrix - np.diag(variances)) > 1e-8) | (matrix < 0)
    if is_invalid.any():
        row, column_index = np.argwhere(is_invalid)[0].tolist()
        raise InputError(
            f"{table.format_location(row, list(table.columns)[column_index])}: the value is"
            f" {matrix[row, column_index]:g}, but a testlet model has uncorrelated factors and no negative"
            " variance. Calibrate with the covariances fixed at 0."
        )
    return table.items, variances
