"""Refusals of bank tables whose model is unsupported, ambiguous or incomplete.

Each of these tables could be read without any error, as a different model from the one that was fitted.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from cutline.data.cells import parse_number
from cutline.data.headers import normalize_header
from cutline.data.item_tables import ItemTable
from cutline.errors import InputError, format_names
from cutline.irt.formats.headers import (
    LOCATION_ROLES,
    POLYTOMOUS_LAYOUT_REMEDY,
    get_declared_role,
    normalize_bank_header,
)
from cutline.irt.formats.table_source import LoadedBankTable
from cutline.numerics.arrays import Floats

_REFIT_REMEDY = "Calibrate a Rasch, 2PL, 3PL or 4PL model."
_UNSUPPORTED_MODELS = (
    (
        re.compile(r".*cat[2-9].*|tau.*cat\d|(threshold|step|cb|delta|beta|tau)[2-9]|lambdaj|cj?[2-9]"),
        "partial credit in a layout that is not supported",
        POLYTOMOUS_LAYOUT_REMEDY,
    ),
    (
        re.compile(r"(bcat1|a|b)dim[2-9]|z2|z12|z1z2"),
        "several ability dimensions",
        "Only one is supported: use a unidimensional calibration.",
    ),
    (re.compile(r".+items(a1?|b|d)"), "several groups", "A bank has one: save one group's coefficients."),
    (re.compile(r"logs|asymmetry"), "the asymmetry of a 5PL model, which is not supported", _REFIT_REMEDY),
    (
        re.compile(r"xi1|loglambda1"),
        "a monotonic polynomial or log-logistic model, which is not supported",
        _REFIT_REMEDY,
    ),
)
"""A pattern of normalized headers, what such columns are for, and the remedy."""
_UNSUPPORTED_HEADER_SETS = (({"a1", "b1", "t1"}, "an unfolding"), ({"s1", "s2", "s3", "s4"}, "a spline"))
_UNSUPPORTED_MODEL_NAME = re.compile(r"ogive|probit|5pl|ggum|ideal|unfold")
_AMBIGUOUS_MEANINGS = frozendict(
    beta="a difficulty in TAM, an intercept in pyirt and an easiness in eRm",
    threshold="a difficulty in BILOG-MG and a negated intercept in Mplus",
    thresh="a difficulty in some tools and a negated intercept in sirt",
    easiness="an intercept in ltm and a negated difficulty in other tools",
    delta="a difficulty in some tools and a negated intercept in sirt",
)
_LOCATION_CHOICES = (
    "--bank-columns b={0} if the logit is a(theta - {0}), intercept={0} if it is a theta + {0}, xsi={0} if it"
    " is a theta - {0}, or easiness={0} if it is a(theta + {0})"
)
_MIN_ITEM_COUNT = 5
"""With fewer items, the range of a column is no evidence of its meaning."""


def require_supported_model(table: ItemTable) -> None:
    """Reject a table whose columns belong to another model than the 4PL with testlets.

    Parameters
    ----------
    table
        A bank table with a header.

    Raises
    ------
    InputError
        If the model has an unsupported polytomous layout, is multidimensional, has several groups, or has
        another response function.
    """
    headers = {column: normalize_bank_header(column) for column in table.columns}
    for pattern, purpose, remedy in _UNSUPPORTED_MODELS:
        columns = [column for column, header in headers.items() if pattern.fullmatch(header)]
        if any(_affects_model(table, column) for column in columns):
            raise InputError(f"{table.source} has columns for {purpose} ({format_names(columns)}). {remedy}")
    file_headers = {normalize_bank_header(column.rpartition("=")[2]) for column in table.columns}
    for required_headers, model in _UNSUPPORTED_HEADER_SETS:
        if required_headers <= file_headers:
            raise InputError(f"{table.source} holds {model} model, which is not supported. {_REFIT_REMEDY}")
    for column in table.find_columns(("model", "itemtype", "link")):
        for row, cell in enumerate(table.read_text(column)):
            if _UNSUPPORTED_MODEL_NAME.search(normalize_header(cell)):
                raise InputError(
                    f"{table.format_location(row, column)}: the model {cell!r} is not supported."
                    f" {_REFIT_REMEDY}"
                )


def _affects_model(table: ItemTable, column: str) -> bool:
    """Test whether a column of another model has values. A 5PL item with ``logS = 0`` is a 4PL item."""
    cells = list(filter(None, table.read_text(column)))
    if normalize_bank_header(column) == "logs":
        return any(parse_number(cell) != 0 for cell in cells)
    return bool(cells)


def require_unambiguous_location(table: ItemTable, columns: Mapping[str, str]) -> None:
    """Reject a table whose only measure of difficulty has a header that tools use in different senses.

    Parameters
    ----------
    table
        A bank table with a header.
    columns
        The column of each role that the headers name.

    Raises
    ------
    InputError
        If no column gives the difficulty beyond doubt.
    """
    ambiguous_columns = [
        column for column in table.columns if normalize_header(column) in _AMBIGUOUS_MEANINGS
    ]
    locations = {role: column for role, column in columns.items() if role in LOCATION_ROLES}
    if ambiguous_columns:
        locations.pop("d", None)  # Beside a difficulty it would be the upper asymptote.
    if not set(locations.values()) <= set(ambiguous_columns):
        _require_irt_difficulties(table, columns)
        _require_monotone_items(table)
        return
    if not ambiguous_columns:
        raise InputError(
            f"{table.source} has no difficulties: its columns are {format_names(list(table.columns))}. Name"
            " the columns item, a, b and c, or say which is which, as in --bank-columns a=COLUMN,b=COLUMN"
            " for the logit a(theta - b), or a=COLUMN,intercept=COLUMN for a theta + intercept."
        )
    column = ambiguous_columns[0]
    if _is_tam_irt_table(columns):
        raise InputError(
            f"{table.source} has only alpha and beta. If it is TAM's $item_irt, it omits any guessing"
            " parameters: use TAM's $item instead, or for a model without guessing give --bank-columns"
            f" b={column},c=0. If the logit is alpha theta + beta, give --bank-columns intercept={column}."
        )
    raise InputError(
        f"{table.source}: the column {column!r} is ambiguous, because that name means"
        f" {_AMBIGUOUS_MEANINGS[normalize_header(column)]}. Give {_LOCATION_CHOICES.format(column)}."
    )


def _is_tam_irt_table(columns: Mapping[str, str]) -> bool:
    """Test for the slope ``alpha`` and the difficulty ``beta``, declared or not, without guessing."""
    headers = [normalize_header(columns.get(role, "").removeprefix(f"{role}=")) for role in ("a", "b")]
    return headers == ["alpha", "beta"] and "c" not in columns


def _require_irt_difficulties(table: ItemTable, columns: Mapping[str, str]) -> None:
    """Reject a classical item analysis, whose difficulty is the proportion or the percent correct."""
    column = columns.get("b", "")
    if normalize_header(column) != "difficulty" or len(table.items) < _MIN_ITEM_COUNT:
        return
    difficulties = table.read_numbers(column, np.nan)
    slopes = table.read_numbers(columns["a"], np.nan) if "a" in columns else np.zeros(1)
    has_ability_scale = any(role.startswith("ability") for role in columns)
    are_proportions = 0 <= difficulties.min() <= difficulties.max() <= 1
    are_percentages = difficulties.min() >= 0 and 10 < np.median(difficulties) <= difficulties.max() <= 100
    if (are_proportions or are_percentages) and np.abs(slopes).max() < 1 and not has_ability_scale:
        raise InputError(
            f"{table.source}: {column!r} ranges from {difficulties.min():g} to {difficulties.max():g}, like"
            " the share of correct answers in a classical item analysis, which is not an item bank. Calibrate"
            f" the responses. If these are IRT difficulties, give --bank-columns b={column}."
        )


def _require_monotone_items(table: ItemTable) -> None:
    """Reject what may be mirt's ideal point model, which has only ``a1`` and a ``d`` of at most 0."""
    if list(table.columns) != ["a1", "d"] or len(table.items) < _MIN_ITEM_COUNT:
        return
    if (table.read_numbers("d") <= 0).all():
        raise InputError(
            f"{table.source} has only a1 and d, and no d is positive, as in mirt's ideal point model, which"
            " is not supported. If it is a 2PL model, give --bank-columns intercept=d."
        )


def require_complete_items(table: ItemTable, columns: Mapping[str, str]) -> None:
    """Reject the tables that TAM saves without slopes or without guessing, unless the user supplies them.

    Parameters
    ----------
    table
        A bank table.
    columns
        The column of each role.

    Raises
    ------
    InputError
        If the table is TAM's ``$xsi`` or ``$item_irt``.
    """
    if "xsi" in columns and "a" not in columns and not get_declared_role(columns["xsi"]):
        raise InputError(
            f"{table.source} is TAM's $xsi, which omits the slopes, guessing and the variance of ability. Use"
            " TAM's $item instead. For a Rasch model, give --bank-columns a=1 and --ability-variance, from"
            " $variance."
        )
    if _is_tam_irt_table(columns):
        raise InputError(
            f"{table.source} has only alpha and beta, like TAM's $item_irt, which omits any guessing"
            " parameters. Use TAM's $item instead, or for a model without guessing add c=0 to --bank-columns."
        )


def is_mirt_table(columns: Mapping[str, str]) -> bool:
    """Recognize either of mirt's parameterizations.

    Parameters
    ----------
    columns
        The column of each role.

    Returns
    -------
    bool
        Whether the slope is named ``a1``, or the asymptotes ``g`` and ``u``.
    """
    slope, lower, upper = (normalize_bank_header(columns.get(role, "")) for role in ("a", "c", "upper"))
    return slope == "a1" or (lower, upper) == ("g", "u")


def check_default_variance(
    loaded: LoadedBankTable, columns: Mapping[str, str], slopes: Floats
) -> Iterator[str]:
    """Test whether a table that does not give the variance of ability can be read with a variance of 1.

    Parameters
    ----------
    loaded
        The table.
    columns
        The column of each role.
    slopes
        The slopes as the table has them.

    Yields
    ------
    str
        A warning, if the table may or may not come from a model that estimated the variance.

    Raises
    ------
    InputError
        If the table's tool estimated the variance.
    """
    source, is_rasch = loaded.table.source, (np.abs(slopes) == 1).all()
    remedy = None
    if is_rasch and is_mirt_table(columns):
        remedy = "Save all of mirt's coef(model, simplify = TRUE), or give its $cov as --ability-variance."
    elif is_rasch and "xsi" in columns and not get_declared_role(columns["xsi"]):
        remedy = "Give TAM's $variance as --ability-variance."
    elif loaded.omits_variance or (is_rasch and loaded.has_declared_location):
        remedy = "Give the calibration's estimate as --ability-variance."
    if remedy:
        raise InputError(
            f"{source} omits the variance of ability, which a Rasch model, or any other with fixed slopes,"
            f" estimates. {remedy}"
        )
    if "a" not in columns:
        yield (
            f"{source} has no slopes and no variance of ability, so both are taken as 1. If a Rasch"
            " calibration estimated the variance, give it as --ability-variance."
        )
    elif "xsi" in columns and "est.guess" in loaded.table:
        yield (
            f"{source} has no variance of ability, so it is taken as 1. TAM's tam.mml.3pl estimates it unless"
            " est.variance = FALSE: give $variance as --ability-variance."
        )
