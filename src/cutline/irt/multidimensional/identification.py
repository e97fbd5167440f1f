"""The assignment of items to dimensions, and the conditions that identify a multidimensional model."""

from collections.abc import Mapping
from itertools import combinations

from pandas.api.types import is_list_like

from cutline.data.item_tables import Source, convert_mapping_to_table, read_item_table
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names
from cutline.irt.dimensions import MAX_DIMENSIONS
from cutline.irt.formats.dimension_columns import read_dimension_column
from cutline.irt.models.base import ItemModel

MAX_PARAMETERS = 6_000
"""The information matrix is inverted whole, so its size is limited."""
_DIMENSION_HEADERS = ("dimension", "dimensions", "dim", "factor", "subscale", "scale", "domain")


def read_dimensions(source: Source, reading: Reading | None = None) -> tuple[dict[str, str], str]:
    """Read the assignment of items to dimensions.

    Parameters
    ----------
    source
        A table with the columns ``item`` and ``dimension``, or ``{item: dimension}``.
    reading
        The file options.

    Returns
    -------
    dimension_of_item : dict
        The name of each item's dimension.
    source_name : str
        The name of the list in messages.

    Raises
    ------
    InputError
        If the table is invalid, an item has no dimension, or there are more than `MAX_DIMENSIONS`.
    """
    if isinstance(source, Mapping) and "item" not in source and any(map(is_list_like, source.values())):
        raise InputError("dimensions has a list as a value. Pass {item: dimension}, with one entry per item.")
    table = read_item_table(convert_mapping_to_table(source, "dimension"), "the dimension list", reading)
    column = next(
        (match for header in _DIMENSION_HEADERS for match in table.find_columns((header,))), "dimension"
    )
    table.require_item_names(name for name in table.columns if name != column)
    names = read_dimension_column(table, column)
    if (count := len(set(names))) > MAX_DIMENSIONS:
        raise InputError(
            f"{table.source} has {count} dimensions ({format_names(list(dict.fromkeys(names)))}), and the"
            f" limit"
            f" is {MAX_DIMENSIONS}. Merge some, or calibrate them separately."
        )
    return dict(zip(table.items, names, strict=True)), table.source


def validate_dimensions(responses: Mapping[str, Responses], model: ItemModel) -> None:
    """Check that the responses identify each dimension and each correlation.

    Parameters
    ----------
    responses
        The responses to the estimable items of each dimension, by its name.
    model
        The model to be fitted.

    Raises
    ------
    InputError
        If a dimension has too few items, no examinee links two of its items or two dimensions, or the
        number of parameters exceeds `MAX_PARAMETERS`.
    """
    for name, part in responses.items():
        if len(part.items) < model.min_item_count:
            raise InputError(
                f"model={model.name!r} requires at least {model.min_item_count} estimable items in each"
                f" dimension, and {name!r} has {len(part.items)}. Add items, or merge it with another"
                f" dimension."
            )
        if part.answered.max() < 2:
            raise InputError(
                f"No examinee responded to two items of dimension {name!r}, so its ability is not identified."
                " Administer at least two of them together."
            )
    for first, second in combinations(responses, 2):
        if not (responses[first].answered * responses[second].answered).any():
            raise InputError(
                f"No examinee responded to items of both {first!r} and {second!r}, so their correlation is"
                f" not"
                " identified. Administer both to some examinees, or calibrate them separately."
            )
    parameter_count = sum(model.build_layout(part.codes).size for part in responses.values())
    if parameter_count > MAX_PARAMETERS:
        raise InputError(
            f"The items have {parameter_count:,} parameters, and the limit with dimensions is"
            f" {MAX_PARAMETERS:,}. Calibrate the dimensions separately."
        )
