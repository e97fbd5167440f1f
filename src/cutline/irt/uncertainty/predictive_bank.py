"""The predictive bank of a calibrated bank, and its saved form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from cutline.data.serialization import SavedRecord
from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.thresholds import split_thresholds
from cutline.numerics.arrays import Floats


def build_predictive_bank(
    bank: Bank,
    parameters: tuple[ArrayLike, Floats | Sequence[Sequence[float]], ArrayLike],
    testlet_variances: Mapping[str, float],
) -> Bank:
    """Replace the parameters of a bank by those of its expected response functions.

    Parameters
    ----------
    bank
        The calibrated bank.
    parameters
        The new ``a``, ``thresholds`` and ``c``.
    testlet_variances
        The new variances.

    Returns
    -------
    Bank
        A bank without sampling errors. It withholds every item that ``bank`` does not let a test administer.

    Raises
    ------
    InputError
        If the parameters are out of range, or their number is not that of the items and their steps.
    """
    a, thresholds, c = parameters
    b, steps = split_thresholds(thresholds, bank.families)
    withheld = tuple(bank.items[index] for index in np.flatnonzero(~bank.usable))
    predictive_bank = replace(
        bank,
        a=np.array(a, float),
        b=b,
        c=np.array(c, float),
        steps=steps,
        testlet_variances=testlet_variances,
        withheld=withheld,
        sampling_errors=None,
    )
    if not np.array_equal(predictive_bank.max_scores, bank.max_scores):
        raise InputError("the predictive thresholds do not match the bank's scores. Design the test again.")
    return predictive_bank


class PredictiveRecord(SavedRecord):
    """The field ``predictive`` of a saved test: the curves on which it decides.

    Attributes
    ----------
    a, b, c
        One value for each item of the test's bank.
    testlet_variances
        By testlet name.
    thresholds
        If any item is polytomous, each item's thresholds, of which ``b`` is the mean. Otherwise omitted.
    """

    a: list[float]
    b: list[float]
    c: list[float]
    testlet_variances: dict[str, float]
    thresholds: list[list[float]] = Field(default=[], exclude_if=lambda rows: not rows)

    @classmethod
    def from_bank(cls, predictive_bank: Bank) -> Self:
        """Convert a predictive bank to its saved form.

        Parameters
        ----------
        predictive_bank
            The result of `build_predictive_bank`.

        Returns
        -------
        PredictiveRecord
            Its parameters.
        """
        a, b, c = (values.tolist() for values in (predictive_bank.a, predictive_bank.b, predictive_bank.c))
        thresholds = []
        if not predictive_bank.is_dichotomous:
            thresholds = [row[~np.isnan(row)].tolist() for row in predictive_bank.thresholds]
        variances = dict(predictive_bank.testlet_variances)
        return cls(a=a, b=b, c=c, testlet_variances=variances, thresholds=thresholds)

    def to_bank(self, bank: Bank) -> Bank:
        """Restore the predictive bank.

        Parameters
        ----------
        bank
            The calibrated bank of the saved test.

        Returns
        -------
        Bank
            The result of `build_predictive_bank`.
        """
        thresholds = self.thresholds or np.array(self.b)[:, None]
        return build_predictive_bank(bank, (self.a, thresholds, self.c), self.testlet_variances)
