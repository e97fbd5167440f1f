"""Wald tests of reduced models for each saturated item (de la Torre and Lee; Ma, Iaconangelo, de la Torre).

A reduced model confines the item's success probabilities ``p``, on the scale of its link ``g``, to the column
space of its design matrix. With the rows of ``R`` spanning the orthogonal complement of that space,

    W = d' (J V J')^+ d,        d = R g(p),        J = R diag(g'(p)),        df = rows of R,

where ``V`` is the item's block of the inverse cross-product (XPD) information over all parameters. Under a
hierarchy the restrictions involve only the cells that permitted profiles occupy. In a testlet they apply
at an effect of 0, as they do when the reduced model is fitted.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from cutline.cdm.estimation.information import compute_information_matrices, is_within_size_limit
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.item_structure import ItemStructure
from cutline.cdm.links import LINKS, apply_link, compute_inverse_link_derivative
from cutline.cdm.structure import SATURATED_MODELS, DiagnosisParameters, ModelStructure
from cutline.model_fit.moments import count_identified_parameters
from cutline.numerics.arrays import Floats
from cutline.numerics.wald import compute_chi_square_tail

REDUCED_MODELS = ("dina", "dino", "acdm", "llm", "rrum")
RIDGE = 1e-10
"""Added to the information, scaled to a unit diagonal, to give unidentified directions a large variance."""
WALD_COLUMNS = ("item", "model", "statistic", "df")


def build_wald_table(
    structure: ModelStructure,
    parameters: DiagnosisParameters,
    patterns: ResponsePatterns,
    item_names: Sequence[str],
) -> pd.DataFrame | None:
    """Test each of `REDUCED_MODELS` for each saturated item with more than two cells.

    Parameters
    ----------
    structure
        The model's permitted profiles and item cells.
    parameters
        The maximum likelihood estimates for ``patterns``.
    patterns
        The distinct response patterns and their frequencies.
    item_names
        The name of each item.

    Returns
    -------
    pandas.DataFrame or None
        `WALD_COLUMNS` and ``p``, with a row for each item and model that imposes a restriction. None if the
        information matrix exceeds its size limit, or there are no more distinct patterns than parameters.
    """
    item_indices = [
        index
        for index, item in enumerate(structure.items)
        if item.model in SATURATED_MODELS and len(item.attribute_patterns) > 2
    ]
    rows = []
    if item_indices:
        covariance = _estimate_covariance(structure, parameters, patterns)
        if covariance is None:
            return None
        for index in item_indices:
            item, block = structure.items[index], structure.parameter_slices[index]
            for model in REDUCED_MODELS:
                statistic, df = _test_item_model(
                    item, model, parameters.success[item.cells], covariance[block, block]
                )
                if df:
                    rows.append((item_names[index], model, statistic, df))
    table = pd.DataFrame(rows, columns=list(WALD_COLUMNS)).astype({"statistic": float, "df": int})
    # A statistic that rounding makes negative counts as 0, with a p-value of 1.
    return table.assign(p=compute_chi_square_tail(np.maximum(table["statistic"], 0), table["df"]))


def select_item_models(wald_table: pd.DataFrame, level: float) -> dict[str, str]:
    """Select, for each item, the reduced model with the largest p-value above ``level``.

    Parameters
    ----------
    wald_table
        The table from `build_wald_table`.
    level
        The significance level of each test.

    Returns
    -------
    dict
        Model names by item name. An item is absent if all its reduced models are rejected.
    """
    retained = wald_table[wald_table["p"] > level].sort_values("p", kind="stable")
    return dict(zip(retained["item"], retained["model"], strict=True))


def _estimate_covariance(
    structure: ModelStructure, parameters: DiagnosisParameters, patterns: ResponsePatterns
) -> Floats | None:
    """Invert the XPD information of all parameters; None if they are too many for memory or the patterns."""
    classes = np.unique(structure.equivalence_classes)
    classes = classes[np.argsort(parameters.proportions[classes], kind="stable")]
    parameter_count = count_identified_parameters(structure)
    if not is_within_size_limit(structure, len(classes)) or parameter_count >= len(patterns.counts):
        return None
    information = compute_information_matrices(structure, parameters, patterns, classes, observed=False).xpd
    scale = 1 / np.sqrt(np.diag(information) + 1e-12)
    covariance = np.linalg.inv(information * scale * scale[:, None] + RIDGE * np.eye(parameter_count))
    covariance *= scale * scale[:, None]
    return covariance


def _test_item_model(
    item: ItemStructure, model: str, success: Floats, covariance: Floats
) -> tuple[float, int]:
    """Return the Wald statistic and df of ``model``, given the item's probabilities and their covariance."""
    restrictions = null_space(_build_design_matrix(item, model).T).T
    if not len(restrictions):
        return 0.0, 0
    restriction_values = restrictions @ apply_link(LINKS[model], success)
    jacobian = restrictions / compute_inverse_link_derivative(LINKS[model], success)
    solution = np.linalg.lstsq(jacobian @ covariance @ jacobian.T, restriction_values, rcond=1e-15)[0]
    return float(restriction_values @ solution), len(restrictions)


def _build_design_matrix(item: ItemStructure, model: str) -> Floats:
    """Return the design of ``model`` over the cells of a saturated item, shape (cells, effects)."""
    if model in ("dina", "dino"):
        is_master = (
            item.attribute_patterns == item.required_attributes
            if model == "dina"
            else item.attribute_patterns > 0
        )
        return np.column_stack((is_master, ~is_master)).astype(float)
    return ItemStructure(model, item.required_attributes, item.attribute_patterns, item.cells).design_matrix
