"""A bank's sampling errors as columns with one row per item, from which they are restored exactly.

``d`` is the intercept, and ``g2``, ``g3``, ... are the gaps.
The names follow `ItemErrors`, `VarianceError` and `SamplingErrors`.
"""

from itertools import chain, combinations_with_replacement

import numpy as np
import pandas as pd

from cutline.irt.bank import Bank
from cutline.irt.uncertainty.sampling_errors import (
    ItemErrors,
    SamplingErrors,
    VarianceError,
    compute_matrix_roots,
)

_VECTOR_FIELDS = ("offsets", "prior_gradients", "prior_curvatures")
_TESTLET_COLUMNS = ["offset_testlet_variance", "se_testlet_variance"]


def _name_item_columns(max_score: int) -> tuple[list[str], dict[str, list[str]]]:
    """Return the columns of the covariances' upper triangle, and those of each of `_VECTOR_FIELDS`."""
    parameters = [*"dac", *(f"g{step}" for step in range(2, max_score + 1))]
    pairs = combinations_with_replacement(parameters, 2)
    covariance_columns = [f"var_{row}" if row == column else f"cov_{row}{column}" for row, column in pairs]
    vector_columns = {
        field: [f"{field.removesuffix('s')}_{name}" for name in parameters] for field in _VECTOR_FIELDS
    }
    return covariance_columns, vector_columns


def list_error_columns(max_score: int) -> list[str]:
    """List the columns that hold the sampling errors of a bank.

    Parameters
    ----------
    max_score
        The largest maximum score of its items.

    Returns
    -------
    list of str
        The column names.
    """
    covariance_columns, vector_columns = _name_item_columns(max_score)
    item_columns = [*covariance_columns, *chain.from_iterable(vector_columns.values())]
    return [*item_columns, *_TESTLET_COLUMNS, "pilot_size", "pilot_sd_ratio"]


def tabulate_sampling_errors(bank: Bank) -> pd.DataFrame:
    """Convert a bank's sampling errors to columns.

    Parameters
    ----------
    bank
        The bank.

    Returns
    -------
    pandas.DataFrame
        One row per item, with `list_error_columns`. Zeros are NaN, so that an export omits unused columns.
    """
    max_score = int(bank.max_scores.max())
    covariance_columns, vector_columns = _name_item_columns(max_score)
    table = pd.DataFrame(0.0, range(len(bank)), list_error_columns(max_score))
    if errors := bank.sampling_errors:
        item_errors = errors.select_items(bank.items, max_score + 2)
        table[covariance_columns] = item_errors.covariances[:, *np.triu_indices(max_score + 2)]
        for field, columns in vector_columns.items():
            table[columns] = getattr(item_errors, field)
        table[_TESTLET_COLUMNS] = np.array(
            [errors.variance_errors.get(name, (0, 0)) for name in bank.testlets]
        )
        table["pilot_size"] = errors.sample_size or 0
        table["pilot_sd_ratio"] = errors.pilot_sd_ratio
    return table.where(table != 0)


def restore_sampling_errors(bank: Bank, table: pd.DataFrame) -> SamplingErrors | None:
    """Invert `tabulate_sampling_errors`.

    Parameters
    ----------
    bank
        The bank, without sampling errors.
    table
        One row per item of ``bank``. An absent column or a NaN means 0.

    Returns
    -------
    SamplingErrors or None
        None if every item is exact.
    """
    max_score = int(bank.max_scores.max())
    covariance_columns, vector_columns = _name_item_columns(max_score)
    table = table.reindex(columns=list_error_columns(max_score)).fillna(0.0)
    covariances = np.zeros((len(bank), max_score + 2, max_score + 2))
    triangle = np.triu_indices(max_score + 2)
    covariances[:, *triangle] = covariances.mT[:, *triangle] = table[covariance_columns]
    if not covariances.any():
        return None
    roots = compute_matrix_roots(covariances)  # Rounding can make a matrix indefinite.
    vectors = {field: table[columns].to_numpy() for field, columns in vector_columns.items()}
    testlet_rows = zip(bank.testlets, table[_TESTLET_COLUMNS].to_numpy().tolist(), strict=True)
    return SamplingErrors(
        bank.items,
        ItemErrors(covariances=roots @ roots, **vectors),
        {
            name: VarianceError(offset, abs(se))
            for name, (offset, se) in testlet_rows
            if name and (offset or se)
        },
        max(int(table["pilot_size"].max()), 0) or None,
        float(table["pilot_sd_ratio"].abs().max()) or 1.0,
    )
