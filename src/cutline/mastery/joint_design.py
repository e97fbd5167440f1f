"""A designed multidimensional mastery test, and its saved form."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cutline.data import serialization
from cutline.display import convert_to_records
from cutline.errors import InputError, format_names
from cutline.irt.bank import Bank
from cutline.irt.formats.json import BankRecord, JointDesignFileHeader
from cutline.irt.uncertainty.predictive_bank import PredictiveRecord
from cutline.mastery.base import Test
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.constraint_matrix import require_feasible
from cutline.mastery.engine.feasibility import is_feasible
from cutline.mastery.joint_procedure import JointProcedure
from cutline.mastery.metric_samples import compute_metric_samples, estimate_mean
from cutline.mastery.state_spaces.joint_abilities import GRID_SDS, JointTables
from cutline.mastery.summaries import describe_constraints, describe_unused_items

FORECAST_CANDIDATES, FORECAST_SEED = 500, 1
_ERROR_VARIANCE = 0.25
"""The error variance of a standardized ability whose own items measure it with a reliability of 0.8."""
_MIN_REGRESSION_COEFFICIENT = -0.03
"""A smaller negative effect of one dimension's estimate is within the sampling error of a usual pilot."""


class JointDesignFile(JointDesignFileHeader):
    """The saved form of a `JointDesign`.

    Attributes
    ----------
    rules, cut_basis, bank
        The fields of the same names in `JointDesign`.
    predictive
        Each dimension's predictive bank; empty if the item parameters count as known.
    """

    rules: JointProcedure
    cut_basis: tuple[str, ...] = ()
    bank: BankRecord
    predictive: tuple[PredictiveRecord, ...] = ()

    def build_design(self, source: serialization.DocumentSource) -> JointDesign:
        """Build and validate the test that this document describes.

        Parameters
        ----------
        source
            Where the document was loaded from, for error messages.

        Returns
        -------
        JointDesign
            The test, which decides on the saved curves.

        Raises
        ------
        InputError
            If the fields are invalid or inconsistent.
        """
        bank = self.bank.to_bank(source, allow_dimensions=True)
        dimension_banks = extract_dimension_banks(bank)
        if self.predictive and len(self.predictive) != len(dimension_banks):
            raise InputError("the field predictive does not match the field bank. Design the test again.")
        predictive_banks = tuple(
            map(PredictiveRecord.to_bank, self.predictive, dimension_banks, strict=False)
        )
        return JointDesign(bank, self.rules, self.cut_basis, predictive_banks)


@dataclass(frozen=True, eq=False, repr=False)
class JointDesign(Test):
    """A mastery test of several abilities, as `design` returns it with ``combine``.

    Parameters
    ----------
    bank
        The multidimensional bank.
    rules
        The pass region, costs and constraints.
    cut_basis
        A sentence on the derivation of each cut that was not stated as an ability.
    predictive_banks
        For each dimension, the expected response functions on which the test decides; empty if the item
        parameters count as known.

    Raises
    ------
    InputError
        If a cut is out of range, or the bank cannot satisfy the constraints.
    """

    bank: Bank
    rules: JointProcedure
    cut_basis: tuple[str, ...] = ()
    predictive_banks: tuple[Bank, ...] = ()

    def __post_init__(self) -> None:
        if self.bank.dimensions is None or len(self.bank.dimensions) != len(self.rules.cuts):
            raise InputError(f"cuts is {self.rules.cuts}; give one for each dimension of the bank.")
        tables, rules = self.tables, self.rules
        for name, grid, cut in zip(tables.dimension_names, tables.grids, rules.cuts, strict=True):
            lower, upper = np.interp([2 - GRID_SDS, GRID_SDS - 2], [-GRID_SDS, GRID_SDS], grid[[0, -1]])
            if not lower < cut < upper:
                raise InputError(
                    f"cut is {cut:g}, but the abilities on dimension {name!r} lie between {lower:.1f} and"
                    f" {upper:.1f}. Give an ability on the bank's scale, or state the cut as a percent"
                    f" correct."
                )
        require_feasible(rules.constraints, self.bank, tables.offered_items)
        self._validate_dimension_minimums()

    @cached_property
    def tables(self) -> JointTables:
        """The precomputed tables from which every decision is made."""
        return JointTables(self.bank, self.rules, self.predictive_banks or extract_dimension_banks(self.bank))

    @cached_property
    def forecast(self) -> dict[str, tuple[float, float]]:
        """Each metric of `simulate` and its Monte Carlo SE, from a simulation with a fixed seed."""
        tables = self.tables
        candidates = tables.simulate_candidates(FORECAST_CANDIDATES, FORECAST_SEED)
        record = administer_test(tables, candidates)
        classifications = tables.verdict_classifications[record.action]
        true_classifications, losses = tables.evaluate_outcomes(
            candidates.abilities, classifications, record.item_counts
        )
        samples = compute_metric_samples(true_classifications, classifications, record.item_counts, losses)
        return {name: estimate_mean(values) for name, values in samples.items()}

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Messages on unused items, on paradoxical scoring, and on costs that make testing pointless."""
        return (
            *describe_unused_items(self.bank, self.tables),
            *self._describe_paradoxical_scoring(),
            *self.not_worth_testing(),
        )

    def document(self) -> JointDesignFile:
        return JointDesignFile(
            rules=self.rules,
            cut_basis=self.cut_basis,
            bank=BankRecord.from_bank(self.bank),
            predictive=tuple(map(PredictiveRecord.from_bank, self.predictive_banks)),
        )

    def tabulate_dimensions(self) -> pd.DataFrame:
        """Tabulate the settings of each dimension.

        Returns
        -------
        pandas.DataFrame
            The columns ``dimension``, ``items`` (the usable ones), ``min_items``, ``cut``, and for a
            compensatory test ``weight``.
        """
        rules = self.rules
        columns = {
            "dimension": self.tables.dimension_names,
            "items": self.tables.constraint_matrix.content[:, -len(rules.cuts) :].sum(axis=0),
            "min_items": rules.min_per_dimension,
            "cut": rules.cuts,
        }
        return pd.DataFrame(columns | ({"weight": rules.weights} if rules.weights else {}))

    def to_dict(self) -> dict[str, Any]:
        rules, loss = self.rules, self.rules.loss
        return {
            "combine": rules.combine,
            "cut": rules.composite_cut if rules.weights else list(rules.cuts),
            "dimensions": convert_to_records(self.tabulate_dimensions()),
            "item_cost": loss.item_cost,
            "false_pass": loss.false_pass[0],
            "false_fail": loss.false_fail[0],
            "loss": loss.shape,
            "levels": list(rules.levels),
            "rule": rules.stopping_rule.name,
            "horizon": rules.horizon,
            **asdict(rules.constraints),
            "n_items": len(self.bank),
            "first": None if rules.is_randomized else self.start(0).next,
            "cut_basis": list(self.cut_basis),
            **{name: None if np.isnan(mean) else mean for name, (mean, _) in self.forecast.items()},
            "standard_errors": {
                name: None if np.isnan(error) else error for name, (_, error) in self.forecast.items()
            },
            "conditional_on_parameters": True,
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        overview, *settings = self.describe_settings()
        accuracy, accuracy_error = self.forecast["accuracy"]
        length, length_error = self.forecast["mean_items"]
        forecast = (
            f"The verdict is right for {accuracy:.1%} of {FORECAST_CANDIDATES:,} simulated candidates (Monte"
            f" Carlo SE {accuracy_error:.1%}), after {length:.1f} items on average (SE {length_error:.1f})."
            " Use simulate for the error rates, and for more precision."
        )
        return [overview, forecast, self.describe_uncertainty(), self.tabulate_dimensions(), *settings]

    def describe_settings(self) -> list[str]:
        """Describe the test without simulating it.

        Returns
        -------
        list of str
            An overview, then the derivation of the cuts, the costs, and each constraint.
        """
        rules, constraints, loss = self.rules, self.rules.constraints, self.rules.loss
        unit = " per unit of distance from the standard" if loss.shape == "linear" else ""
        return [
            f"A {rules.combine} test of {max(constraints.min_items, sum(rules.min_per_dimension))} to"
            f" {constraints.max_items} items from a bank of {len(self.bank):,}. {self.describe_standard()}",
            *self.cut_basis,
            f"An item costs {loss.item_cost:g}. A false pass costs {loss.false_pass[0]:g} and a false fail"
            f" {loss.false_fail[0]:g}{unit}. {rules.stopping_rule.describe()} It looks up to {rules.horizon}"
            " items ahead to choose the dimension.",
            *describe_constraints(constraints),
        ]

    def describe_standard(self) -> str:
        """Return a sentence that defines mastery."""
        names, rules = self.tables.dimension_names, self.rules
        if rules.weights:
            terms = (f"{weight:.3g} * {name}" for name, weight in zip(names, rules.weights, strict=True))
            return f"Mastery means that {' + '.join(terms)} is at least {rules.composite_cut:.3g}."
        terms = (f"{name} {cut:.3g}" for name, cut in zip(names, rules.cuts, strict=True))
        return f"Mastery means that every ability reaches its cut: {', '.join(terms)}."

    def describe_uncertainty(self) -> str:
        """Return the label of simulated figures, which states the estimates that they take as known."""
        if self.predictive_banks:
            return (
                "These figures allow for the sampling error of each item, but are conditional on the"
                " estimated correlations and on the origin and unit of each scale. The true error rates may"
                " be higher."
            )
        return (
            "These figures are conditional on known item parameters and correlations. If those are estimates,"
            " the true error rates are likely to be higher."
        )

    def _describe_paradoxical_scoring(self) -> Iterator[str]:
        """Yield a warning if a wrong answer on some dimension can raise the probability of mastery."""
        dimensions = self.tables.dimensions
        correlations = dimensions.correlations
        # Row i is the regression of ability i on every dimension's own estimate.
        coefficients = np.linalg.solve(correlations + _ERROR_VARIANCE * np.eye(len(dimensions)), correlations)
        if self.rules.weights:
            effects = np.average(coefficients, axis=0, weights=self.rules.weights * dimensions.sds)
        else:
            effects = coefficients.min(axis=0)
        if names := list(compress(dimensions.names, effects < _MIN_REGRESSION_COEFFICIENT)):
            yield (
                f"A wrong answer on {format_names(names)} can raise the probability of mastery, because some"
                " abilities correlate negatively, given the others. If that is unacceptable, test each"
                " dimension separately with --bank-dimension NAME."
            )

    def _validate_dimension_minimums(self) -> None:
        """Check that a test can meet ``min_per_dimension`` together with the other constraints."""
        constraints, matrix = self.rules.constraints, self.tables.constraint_matrix
        for name, supply, minimum in self.tabulate_dimensions().iloc[:, :3].to_numpy():
            if supply * constraints.max_exposure < minimum:
                limit = f" at max_exposure {constraints.max_exposure:g}" if supply >= minimum else ""
                raise InputError(
                    f"min_per_dimension is {minimum} for {name!r}, which its {supply} usable items cannot"
                    f" supply{limit}. Lower min_per_dimension, or add items."
                )
        if not is_feasible(matrix, np.ones(len(matrix.content), bool)):
            raise InputError(
                f"min_per_dimension is {list(self.rules.min_per_dimension)}, and no test of at most"
                f" max_items={constraints.max_items} has room for those items in addition to its other"
                " constraints. Raise max_items, or lower min_per_dimension (--min-per-dimension)."
            )


def extract_dimension_banks(bank: Bank) -> tuple[Bank, ...]:
    """Extract every dimension of a bank.

    Parameters
    ----------
    bank
        Any bank.

    Returns
    -------
    tuple of Bank
        One unidimensional bank for each dimension; empty if ``bank`` is unidimensional.

    Raises
    ------
    InputError
        If a dimension has no items.
    """
    names = bank.dimensions.names if bank.dimensions else ()
    for index, name in enumerate(names):
        if index not in bank.dimension_indices:
            raise InputError(f"Dimension {name!r} has no items. Add items, or remove the dimension.")
    return tuple(map(bank.select_dimension, names))
