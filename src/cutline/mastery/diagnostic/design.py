"""A designed diagnostic test and its saved form."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import pandas as pd

from cutline.cdm.model import DiagnosisModel
from cutline.cdm.saved import SavedDiagnosis
from cutline.data import serialization
from cutline.display import convert_to_records
from cutline.errors import InputError, format_names
from cutline.mastery.base import SKILL_FORMAT, Test
from cutline.mastery.diagnostic.field_names import add_column_synonyms, add_field_synonyms
from cutline.mastery.engine.constraint_matrix import require_feasible
from cutline.mastery.engine.tables import list_offered_items
from cutline.mastery.state_spaces.profile_bank import SkillBank
from cutline.mastery.state_spaces.profiles import DiagnosticProcedure, ProfileTables
from cutline.mastery.summaries import describe_constraints, get_setting_name
lazy from cutline.mastery.diagnostic.descriptions import (
    ERROR_DEFINITION,
    describe_parameter_uncertainty,
    describe_profile_accuracy,
    format_accuracy_table,
)
lazy from cutline.mastery.diagnostic.simulation import DiagnosticSimulation

_FORECAST_SEED = 1
_MIN_FORECAST_CANDIDATES, _MAX_FORECAST_CANDIDATES = 200, 2_000
_MAX_FORECAST_COST = 32_000
"""The limit on the forecast's candidates times profiles, with which the cost of a decision grows."""


class SkillDesignFile(serialization.SavedDocument):
    """The saved form of a `SkillDesign`.

    Attributes
    ----------
    format, version
        The name and current version of the file format.
    rules
        The test's settings.
    content
        Each item's content area.
    fit
        The diagnosis model.
    """

    format: str = SKILL_FORMAT
    version: int = 2
    migrations = (lambda content: None,)  # Only ``fit`` differs, and it has its own migrations.
    rules: DiagnosticProcedure
    content: tuple[str, ...]
    fit: SavedDiagnosis


@dataclass(frozen=True, eq=False, repr=False)
class SkillDesign(Test):
    """An adaptive diagnostic test, whose verdicts are attribute profiles.

    Parameters
    ----------
    bank
        The diagnosis model and the content areas of its items.
    rules
        The costs, selection criterion, stopping rule and constraints.

    Raises
    ------
    InputError
        If ``rules.levels`` differs from the model's profiles, or the bank cannot satisfy the constraints.
    """

    bank: SkillBank
    rules: DiagnosticProcedure

    def __post_init__(self) -> None:
        if self.rules.levels != self.bank.profiles:
            raise InputError(
                f"rules.levels is {format_names(self.rules.levels)}, but the fit permits the profiles"
                f" {format_names(self.bank.profiles)}. Design the test again from the fit."
            )
        require_feasible(self.rules.constraints, self.bank, list_offered_items(self.bank, self.bank.usable))

    @classmethod
    def of(cls, file: SkillDesignFile, path: serialization.FilePath) -> SkillDesign:
        """Build a test from its saved form.

        Parameters
        ----------
        file
            The parsed document.
        path
            The document's path, for error messages.

        Returns
        -------
        SkillDesign
            The saved test.

        Raises
        ------
        InputError
            If the fit or the settings are invalid.
        """
        return cls(SkillBank(DiagnosisModel.of(file.fit, path), file.content), file.rules)

    @cached_property
    def tables(self) -> ProfileTables:
        """The precomputed tables from which every decision is made."""
        return ProfileTables(self.bank, self.rules)

    @cached_property
    def forecast(self) -> DiagnosticSimulation:
        """The accuracy, length and consistency to expect, from a simulation with a fixed seed."""
        affordable_count = _MAX_FORECAST_COST // len(self.bank.profiles)
        count = min(max(affordable_count, _MIN_FORECAST_CANDIDATES), _MAX_FORECAST_CANDIDATES)
        return DiagnosticSimulation(self.tables, self.bank, count, _FORECAST_SEED)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The fit's warnings, and messages on unusable items and on costs that make testing pointless."""
        messages = list(self.bank.model.cautions)
        if unusable_items := list(compress(self.bank.items, ~self.bank.usable)):
            messages.append(
                "Never given, because mastery does not make a right answer likelier:"
                f" {format_names(unusable_items)}."
            )
        return (*messages, *self.not_worth_testing())

    def document(self) -> SkillDesignFile:
        return SkillDesignFile(rules=self.rules, content=self.bank.content, fit=self.bank.model.document())

    def attributes(self) -> pd.DataFrame:
        """Tabulate the coverage, prior and costs of each attribute.

        Returns
        -------
        pandas.DataFrame
            The columns ``attribute``, ``items`` (the usable items that require it), ``prior`` (the
            probability of mastery), and the costs ``false_positive`` and ``false_negative``, which are
            also named ``false_pass`` and ``false_fail``.
        """
        table = pd.DataFrame(
            {
                "attribute": self.bank.attributes,
                "items": self.bank.model.q.item_entries[self.bank.usable].sum(axis=0),
                "prior": self.tables.tail_weights @ self.tables.prior,
                "false_pass": self.rules.false_pass,
                "false_fail": self.rules.false_fail,
            }
        )
        return add_column_synonyms(table)

    def to_dict(self) -> dict[str, Any]:
        procedure, forecast = self.rules, self.forecast
        fields = {
            "attributes": list(self.bank.attributes),
            "hierarchy": str(self.bank.model.hierarchy),
            "profiles": list(procedure.levels),
            "item_cost": procedure.item_cost,
            "false_pass": list(procedure.false_pass),
            "false_fail": list(procedure.false_fail),
            "rule": procedure.stopping_rule.name,
            "select": get_setting_name(procedure.select),
            **asdict(procedure.constraints),
            "n_items": len(self.bank),
            "first": None if procedure.is_randomized else self.start(0).next,
            **forecast.estimates,
            "consistency": forecast.consistency[0],
            "standard_errors": add_field_synonyms(forecast.standard_errors),
            "intervals": forecast.intervals,
            "conditional_on_parameters": forecast.intervals is None,
            "by_attribute": convert_to_records(forecast.by_attribute.replace({math.nan: None})),
            "warnings": list(self.warnings),
        }
        return add_field_synonyms(fields)

    def summary(self) -> list[str | pd.DataFrame]:
        overview, *settings = self.describe_settings()
        forecast = self.forecast
        accuracy = describe_profile_accuracy(
            forecast.estimates["accuracy"],
            forecast.estimates["mean_items"],
            forecast.intervals,
            f"{len(forecast.true_profiles):,} simulated candidates",
        )
        return [
            overview,
            f"{accuracy}. That accuracy has a Monte Carlo SE of {forecast.standard_errors['accuracy']:.1%}."
            f" On a retest, {forecast.consistency[0]:.1%} get the same profile.",
            describe_parameter_uncertainty(forecast.intervals is not None),
            f"{ERROR_DEFINITION} By attribute:",
            format_accuracy_table(forecast.by_attribute),
            *settings,
        ]

    def describe_settings(self) -> list[str | pd.DataFrame]:
        """Describe the test without simulating it.

        Returns
        -------
        list
            An overview, a paragraph on stopping, the table of attributes, and a sentence for each constraint.
        """
        procedure, constraints = self.rules, self.rules.constraints
        qualifier = " that the hierarchy permits" if self.bank.model.hierarchy.edges else ""
        first_stage = "" if procedure.is_randomized else f" It opens with {self.start(0).next}."
        testlet_count = len(self.bank.model.structure.testlets)
        testlets = f" Testlets, each given whole: {testlet_count:,}." if testlet_count else ""
        return [
            f"A diagnostic test of {constraints.min_items} to {constraints.max_items} items from a bank of"
            f" {len(self.bank):,}. It gives one of {len(procedure.levels):,} profiles{qualifier}. A profile"
            " has a digit for each attribute, as numbered below; 1 is mastery.",
            f"An item costs {procedure.item_cost:g}. {procedure.stopping_rule.describe()}{first_stage}"
            + testlets,
            self._format_attribute_table(),
            *describe_constraints(constraints, "common profile"),
        ]

    def _format_attribute_table(self) -> pd.DataFrame:
        """Extend `attributes` with each attribute's digit in a profile, and those of its prerequisites."""
        digits = {attribute: digit for digit, attribute in enumerate(self.bank.attributes, 1)}
        table = self.attributes().drop(columns=["false_pass", "false_fail"])
        table = table.rename(
            columns=lambda name: f"{name.replace('_', ' ')} cost" if "false" in name else name
        )
        table.insert(0, "digit", list(digits.values()))
        if edges := self.bank.model.hierarchy.edges:
            prerequisites = (
                sorted(digits[source] for source, target in edges if target == attribute)
                for attribute in digits
            )
            table.insert(2, "after", [", ".join(map(str, row)) or "none" for row in prerequisites])
        return table
