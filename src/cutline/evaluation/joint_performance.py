"""The simulation of a multidimensional mastery test."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.display import convert_to_records
from cutline.errors import InputError, format_names
from cutline.evaluation.performance import Performance
from cutline.evaluation.populations import require_test_items
from cutline.irt.bank import Bank
from cutline.irt.formats.json import read_bank
from cutline.mastery.base import reject_dimension_selection
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.joint_design import JointDesign, extract_dimension_banks
from cutline.mastery.rate_draws import KNOWN_PARAMETERS_NOTE


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointPerformance(Performance):
    """The `Performance` of a multidimensional test, which has no intervals and no retest.

    ``by_ability`` and the column ``margin`` of ``outcomes`` refer to the signed distance of the true
    abilities from the boundary of the pass region.

    Attributes
    ----------
    by_dimension
        Columns ``dimension, mean_items, untested``: the last is the proportion who received no item of it.
    uncertainty_note
        The estimates on which the figures are conditional.
    """

    by_dimension: pd.DataFrame
    uncertainty_note: str

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"by_dimension": convert_to_records(self.by_dimension)}

    def summary(self) -> list[str | pd.DataFrame]:
        *parts, _, by_margin = super().summary()
        return [
            *(self.uncertainty_note if part is KNOWN_PARAMETERS_NOTE else part for part in parts),
            "The items on each dimension, and the share of candidates who received none:",
            self.by_dimension,
            "By true distance above the standard, with Monte Carlo errors:",
            by_margin,
        ]


def simulate_joint_test(
    test: JointDesign,
    candidate_count: int,
    seed: int,
    truth: Source | None,
    moments: tuple[float | None, float | None],
    reading: Reading | None,
) -> JointPerformance:
    """Implement `simulate` for a multidimensional test.

    Parameters
    ----------
    test, candidate_count, seed, truth, reading
        As for `simulate`.
    moments
        Its ``ability_mean`` and ``ability_sd``, which apply to every dimension.

    Returns
    -------
    JointPerformance
        The metrics and tables.

    Raises
    ------
    InputError
        If ``truth`` lacks an item of the test, or assigns one to another dimension.
    """
    reject_dimension_selection(test, reading)
    tables, (mean, sd) = test.tables, moments
    true_banks, means, dimensions = tables.response_banks, np.array(test.rules.prior_means), tables.dimensions
    if truth is not None:
        true_bank = read_bank(truth, reading, allow_dimensions=True)
        _require_same_dimensions(test, true_bank)
        assert true_bank.dimensions is not None
        true_banks, dimensions = extract_dimension_banks(true_bank), true_bank.dimensions
        means[:] = true_bank.ability_mean
    if mean is not None:
        means[:] = mean
    covariance = dimensions.covariance if sd is None else sd**2 * dimensions.correlations
    candidates = tables.draw_candidates(true_banks, means, covariance, candidate_count, seed)
    # The last columns of a posterior are the item counts of the dimensions.
    count_selectors = np.eye(len(tables.states))[-len(dimensions) :]
    record = administer_test(tables, candidates, posterior_weights=count_selectors)
    performance = Performance.of(test, candidates.abilities, record, seed)
    performance = replace(performance, outcomes=performance.outcomes.rename(columns={"theta": "margin"}))
    by_dimension = {
        "dimension": dimensions.names,
        "mean_items": record.posterior_projections.mean(axis=0),
        "untested": (record.posterior_projections == 0).mean(axis=0),
    }
    return JointPerformance(
        **vars(performance),
        by_dimension=pd.DataFrame(by_dimension),
        uncertainty_note=test.describe_uncertainty() if truth is None else KNOWN_PARAMETERS_NOTE,
    )


def _require_same_dimensions(test: JointDesign, true_bank: Bank) -> None:
    """Raise `InputError` unless ``true_bank`` has the test's items, on the same dimensions in order."""
    require_test_items(test, true_bank)
    names, rows = test.tables.dimension_names, [true_bank.position[item] for item in test.bank.items]
    has_same_names = true_bank.dimensions is not None and true_bank.dimensions.names == names
    if not has_same_names or (true_bank.dimension_indices[rows] != test.bank.dimension_indices).any():
        raise InputError(
            f"truth must have the test's dimensions {format_names(names, len(names))} in that order, with"
            f" each"
            " item on the same dimension. Pass such a bank as truth (--truth)."
        )
