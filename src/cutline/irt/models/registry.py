"""The item models by name, and the choice of model for items with known parameters."""

from typing import Literal

import numpy as np

from cutline.errors import InputError, format_names, require_choice
from cutline.irt.bank import Bank
from cutline.irt.models.base import ItemModel
from cutline.irt.models.dichotomous import RaschModel, ThreeParameterModel, TwoParameterModel
from cutline.irt.models.graded import GradedItems
from cutline.irt.models.items import ItemSet
from cutline.irt.models.logistic import LogisticItems
from cutline.irt.models.mixed import combine_items
from cutline.irt.models.partial_credit import PartialCreditItems
from cutline.irt.models.polytomous import (
    GeneralizedPartialCreditModel,
    GradedModel,
    PartialCreditModel,
    PolytomousModel,
)
from cutline.irt.thresholds import FIRST_GAP
from cutline.numerics.arrays import Floats, Ints

_RASCH, _TWO_PARAMETER, _THREE_PARAMETER = RaschModel(), TwoParameterModel(), ThreeParameterModel()
ITEM_MODELS: tuple[ItemModel, ...] = (
    _RASCH,
    _TWO_PARAMETER,
    _THREE_PARAMETER,
    PartialCreditModel(_RASCH),
    GeneralizedPartialCreditModel(_TWO_PARAMETER),
    GeneralizedPartialCreditModel(_THREE_PARAMETER),
    GradedModel(_TWO_PARAMETER),
    GradedModel(_THREE_PARAMETER),
)
"""Every model precedes the models that generalize it. The first with a given name is that name's default."""
DichotomousModelName = Literal["rasch", "2pl", "3pl"]
ModelName = Literal["rasch", "2pl", "3pl", "pcm", "gpcm", "graded"]
"""The names of `ITEM_MODELS`, for annotations."""
DEFAULT_MODEL_NAME = TwoParameterModel.name


def get_item_model(name: str, dichotomous_model: str | None = None) -> ItemModel:
    """Look up an item model.

    Parameters
    ----------
    name
        The name of one of `ITEM_MODELS`.
    dichotomous_model
        The model of the items that are scored 0 or 1. The default is the two-category case of ``name``.

    Returns
    -------
    ItemModel
        The model.

    Raises
    ------
    InputError
        If no model has that name, or it cannot be combined with ``dichotomous_model``.
    """
    require_choice("model", name, tuple(dict.fromkeys(model.name for model in ITEM_MODELS)))
    variants = {model.dichotomous_model.name: model for model in ITEM_MODELS if model.name == name}
    if dichotomous_model is None:
        return next(iter(variants.values()))
    if dichotomous_model not in variants:
        raise InputError(
            f"dichotomous_model={dichotomous_model!r} (--dichotomous-model) cannot be combined with"
            f" model={name!r}, which allows {format_names(list(variants))}. Omit it, or use model='gpcm' or"
            " 'graded' with '2pl' or '3pl'."
        )
    return variants[dichotomous_model]


def get_guessing_model(model: ItemModel) -> ItemModel:
    """Look up the model that adds guessing to the dichotomous items of another.

    Parameters
    ----------
    model
        A model that has a ``guessing_alternative``.

    Returns
    -------
    ItemModel
        The more general model.
    """
    assert model.guessing_alternative is not None
    if model.is_polytomous:
        return get_item_model(model.name, model.guessing_alternative)
    return get_item_model(model.guessing_alternative)


def build_bank_items(bank: Bank) -> ItemSet:
    """Build the response functions of the items of a bank.

    Parameters
    ----------
    bank
        The item parameters.

    Returns
    -------
    ItemSet
        The items, in the bank's order.
    """
    if bank.is_dichotomous:
        return LogisticItems.from_bank(bank)
    return build_table_items(bank, bank.slope_intercept_table)


def build_table_items(bank: Bank, table: Floats, item_indices: Ints | None = None) -> ItemSet:
    """Build the response functions of a bank's items under other parameter values, without validation.

    Parameters
    ----------
    bank
        The source of each item's family, maximum score and upper asymptote.
    table
        Parameter values in the layout of `Bank.slope_intercept_table`. Graded items need positive gaps.
    item_indices
        The bank index of each row of ``table``; an index may repeat. By default, every item in order.

    Returns
    -------
    ItemSet
        One item for each row of ``table``.
    """
    if item_indices is None:
        item_indices = np.arange(len(bank))
    families = np.array(bank.families)[item_indices]
    groups: list[tuple[Ints, ItemSet]] = []
    for family in np.unique(families):
        rows = np.flatnonzero(families == family)
        values, indices = table[rows], item_indices[rows]
        intercept, slope, lower = values[:, :1], values[:, 1:2], values[:, 2:3]
        if family == "logistic":
            groups.append((rows, LogisticItems(slope, intercept, lower, bank.upper[indices, None])))
        else:
            item_class = GradedItems if family == "graded" else PartialCreditItems
            gaps = values[:, FIRST_GAP:]
            groups.append((rows, item_class(slope, intercept, gaps, bank.max_scores[indices])))
    return combine_items(groups)


def infer_item_model(bank: Bank) -> ItemModel:
    """Find the most restrictive model that represents every item of a bank.

    Parameters
    ----------
    bank
        The item parameters.

    Returns
    -------
    ItemModel
        The first such model in `ITEM_MODELS`.

    Raises
    ------
    InputError
        If the bank has both partial credit and graded items.
    """
    items = build_bank_items(bank)
    for model in ITEM_MODELS:
        if model.can_represent(items):
            return model
    raise InputError(
        "The bank has both 'gpcm' and 'graded' items. It can be scored and administered, but estimation"
        " requires one polytomous model. Calibrate the items again with one model."
    )


def resolve_item_model(
    name: str | None, anchor_bank: Bank | None, dichotomous_model: str | None = None
) -> ItemModel:
    """Choose the model of a calibration.

    Parameters
    ----------
    name
        The requested model, or None for the default.
    anchor_bank
        The bank to be extended, if any.
    dichotomous_model
        As in `get_item_model`.

    Returns
    -------
    ItemModel
        The requested model, otherwise that of ``anchor_bank``, otherwise `DEFAULT_MODEL_NAME`.

    Raises
    ------
    InputError
        If no model has that name.
    """
    if name is not None or anchor_bank is None:
        return get_item_model(DEFAULT_MODEL_NAME if name is None else name, dichotomous_model)
    model = infer_item_model(anchor_bank)
    return model if dichotomous_model is None else get_item_model(model.name, dichotomous_model)


def find_joint_model(new_item_model: ItemModel, anchor_items: ItemSet) -> ItemModel:
    """Find the most restrictive free-slope model that represents both new items and anchors.

    Parameters
    ----------
    new_item_model
        The model of the new items.
    anchor_items
        The anchors, with their bank's parameter values.

    Returns
    -------
    ItemModel
        ``new_item_model``, or a generalization of it.

    Raises
    ------
    InputError
        If the new items and the anchors have different polytomous families.
    """
    for model in ITEM_MODELS:
        is_general = len(model.parameter_names) >= len(new_item_model.parameter_names)
        if isinstance(new_item_model, PolytomousModel):
            is_general &= isinstance(model, PolytomousModel) and model.item_class is new_item_model.item_class
        if is_general and not model.has_common_slope and model.can_represent(anchor_items):
            return model
    raise InputError(
        f"model={new_item_model.name!r} is not the model of the polytomous anchors, and one calibration"
        " cannot mix partial credit and graded items. Omit model (--model) to use the bank's."
    )
