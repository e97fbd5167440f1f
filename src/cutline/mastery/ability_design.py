"""A designed mastery test, its saved form, and the reader of saved tests."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd
from pydantic import Field

from cutline.data import serialization
from cutline.errors import InputError, format_names
from cutline.irt.bank import Bank
from cutline.irt.formats.json import BankRecord, DesignFileHeader
from cutline.irt.scoring import resolve_prior
from cutline.irt.uncertainty.predictive_bank import PredictiveRecord
from cutline.mastery.base import JOINT_FORMAT, SKILL_FORMAT, Test
from cutline.mastery.engine.constraint_matrix import require_feasible
from cutline.mastery.engine.tables import list_offered_items
from cutline.mastery.optimality import Optimality
from cutline.mastery.priors import Beta
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.summaries import (
    describe_evidence,
    describe_procedure,
    describe_unused_items,
    get_setting_name,
)
from cutline.mastery.uncertainty import DesignUncertainty
from cutline.mastery.validation_results import ValidationResults
lazy from cutline.mastery.diagnostic.design import SkillDesign, SkillDesignFile
lazy from cutline.mastery.forecast import DesignForecast
lazy from cutline.mastery.joint_design import JointDesignFile


class DesignFile(DesignFileHeader):
    """The saved form of a `Design`.

    Attributes
    ----------
    rules, cut_basis, evidence, optimality, bank
        The fields of the same names in `Design`.
    predictive, cut_items
        The predictive bank and the ``cut_items`` of its ``uncertainty``. Omitted for known parameters.
    """

    rules: MasteryProcedure
    cut_basis: tuple[str, ...] = ()
    evidence: ValidationResults | None = None
    optimality: Optimality | None = Field(default=None, exclude_if=lambda results: results is None)
    bank: BankRecord
    predictive: PredictiveRecord | None = Field(default=None, exclude_if=lambda record: record is None)
    cut_items: tuple[str, ...] = Field(default=(), exclude_if=lambda items: not items)

    def build_design(self, source: serialization.DocumentSource) -> Design:
        """Build and validate the test that this document describes.

        Parameters
        ----------
        source
            Where the document was loaded from, for error messages.

        Returns
        -------
        Design
            The test, which decides on the saved curves.

        Raises
        ------
        InputError
            If the fields are invalid or inconsistent.
        """
        bank, uncertainty = self.bank.to_bank(source), None
        if record := self.predictive:
            if bank.sampling_errors is None or not set(self.cut_items) <= set(bank.items):
                raise InputError("the field predictive does not match the field bank. Design the test again.")
            uncertainty = DesignUncertainty(bank, record.to_bank(bank), self.cut_items)
        return Design(bank, self.rules, self.cut_basis, self.evidence, uncertainty, self.optimality)


@dataclass(frozen=True, eq=False, repr=False)
class Design(Test):
    """A mastery test, as returned by `design` and `read_test`.

    Parameters
    ----------
    bank
        The calibrated items.
    rules
        The cuts, costs, prior, selection criterion, stopping rule and constraints.
    cut_basis
        A sentence on the derivation of each cut that was stated as a percent correct or by Angoff ratings.
    evidence
        The length and error rates of a design from error targets; otherwise None.
    uncertainty
        The posterior of the item parameters, with the predictive curves on which the test decides. None if
        the parameters count as known, and the test decides on ``bank``.
    optimality
        The minimized quantity and its lower bound, for a design by exact evaluation; otherwise None.

    Raises
    ------
    InputError
        If the prior is invalid, the bank cannot satisfy the constraints, or a cut is outside the range of
        abilities that responses can support.
    """

    bank: Bank
    rules: MasteryProcedure
    cut_basis: tuple[str, ...] = ()
    evidence: ValidationResults | None = None
    uncertainty: DesignUncertainty | None = None
    optimality: Optimality | None = None

    def __post_init__(self) -> None:
        self._validate_prior()
        self._validate_constraints()
        self._validate_cuts()

    @cached_property
    def tables(self) -> AbilityTables:
        """The precomputed tables from which every decision is made."""
        bank = self.uncertainty.predictive_bank if self.uncertainty else self.bank
        return AbilityTables(bank, self.rules, self.rules.constraints.max_items, self.uncertainty)

    @cached_property
    def forecast(self) -> DesignForecast:
        """The pass rate at the cut, the error rates of other cohorts, and intervals, from a simulation."""
        return DesignForecast.from_tables(self.tables, self.evidence)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Messages on items that are never administered, and on costs at which testing is not worthwhile."""
        return tuple(self._iterate_warnings())

    def document(self) -> DesignFile:
        uncertainty = self.uncertainty
        return DesignFile(
            rules=self.rules,
            cut_basis=self.cut_basis,
            evidence=self.evidence,
            optimality=self.optimality,
            bank=BankRecord.from_bank(self.bank),
            predictive=PredictiveRecord.from_bank(uncertainty.predictive_bank) if uncertainty else None,
            cut_items=uncertainty.cut_items if uncertainty else (),
        )

    def to_dict(self) -> dict[str, Any]:
        procedure, loss = self.rules, self.rules.loss
        first_step = self.start(0).step
        per_cut = {"cut": loss.cuts, "false_pass": loss.false_pass, "false_fail": loss.false_fail}
        return {
            **{name: values[0] if len(values) == 1 else list(values) for name, values in per_cut.items()},
            "item_cost": loss.item_cost,
            "loss": loss.shape,
            "targets_at": loss.indifference,
            "levels": list(procedure.levels),
            "scale": procedure.scale and asdict(procedure.scale),
            "rule": procedure.stopping_rule.name,
            "rule_settings": procedure.stopping_rule.get_settings(),
            "select": get_setting_name(procedure.select),
            "lookahead": procedure.lookahead,
            "horizon": procedure.horizon,
            "prior": asdict(procedure.prior),
            **asdict(procedure.constraints),
            "n_items": len(self.bank),
            "n_stages": len(self.bank.stages),
            "p_master": first_step.p_master,
            "first": None if procedure.is_randomized else first_step.next,
            "cut_basis": list(self.cut_basis),
            "evidence": asdict(self.evidence) if self.evidence else None,
            **(self.optimality.to_dict() if self.optimality else {}),
            **self.forecast.to_dict(),
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        overview, *details = describe_procedure(self.bank, self.rules, self.start(0).step)
        if self.rules.scale:
            details.insert(0, self.rules.scale.describe_scale(self.rules.levels))
        forecast = self.forecast.describe_forecast()
        optimality = self.describe_optimality()
        if self.evidence is None:
            return [overview, *optimality, *self.cut_basis, *details, *forecast]
        confirmation, *curve = describe_evidence(self.evidence, self.rules)
        return [overview, confirmation, *optimality, *forecast, *self.cut_basis, *details, *curve]

    def describe_optimality(self) -> list[str | pd.DataFrame]:
        """Describe the lower bound and any least favourable prior.

        Returns
        -------
        list of str or pandas.DataFrame
            Paragraphs and tables; empty unless the test was designed by exact evaluation.
        """
        if self.optimality is None:
            return []
        has_assurance = self.evidence is not None and self.evidence.assurance is not None
        return list(self.optimality.describe_optimality(has_assurance=has_assurance))

    def _list_loss_edges(self) -> list[tuple[str, float]]:
        """List each ability at which the loss is not smooth, with the parameter that set it."""
        loss = self.rules.loss
        cuts = [("cut", cut) for cut in loss.cuts]
        return cuts + [("targets_at", edge) for edge in loss.indifference or ()]

    def _validate_prior(self) -> None:
        """Check a normal prior's parameters, or that the cuts are proportions under a beta prior."""
        prior = self.rules.prior
        if not isinstance(prior, Beta):
            resolve_prior(self.bank, prior.mean, prior.sd)
            return
        for parameter, value in self._list_loss_edges():
            if not 0.001 <= value <= 0.999:
                raise InputError(
                    f"{parameter} is {value:g}; under the beta-binomial model give a proportion correct from"
                    " 0.001 to 0.999, such as 0.7."
                )

    def _validate_constraints(self) -> None:
        """Check that the usable items can satisfy the constraints, and name any withheld items if not."""
        offered_items = list_offered_items(self.bank, self.bank.usable)
        try:
            require_feasible(self.rules.constraints, self.bank, offered_items)
        except InputError as error:
            if not self.bank.withheld:
                raise
            raise InputError(
                f"{error} The bank withholds {format_names(self.bank.withheld)}; to release an item, set the"
                " column withheld to 0 in the bank's table."
            ) from None

    def _validate_cuts(self) -> None:
        """Check that the cuts lie in the interior of the grid, where interpolation is defined."""
        lower, upper = self.tables.grid.reported_abilities[[3, -4]]
        for parameter, value in self._list_loss_edges():
            if not lower < value < upper:
                raise InputError(
                    f"{parameter} is {value:g}, but every posterior lies between {lower:.1f} and {upper:.1f}."
                    " Give an ability on the scale of the bank's difficulties, or state the cut as a percent"
                    " correct."
                )
        self.rules.stopping_rule.validate_cuts(self.rules.loss.cuts, (lower, upper))

    def _iterate_warnings(self) -> Iterator[str]:
        """Yield the messages of `warnings`."""
        yield from describe_unused_items(self.bank, self.tables)
        if not self.evidence:
            yield from self.not_worth_testing()


def read_test(source: Test | serialization.FilePath | bytes) -> Test:
    """Read a saved mastery test or diagnostic test.

    Parameters
    ----------
    source
        The path or the bytes of a file that `Test.save` wrote. A `Test` is returned unchanged.

    Returns
    -------
    Test
        A `Design`, a `JointDesign` or a `SkillDesign`.

    Raises
    ------
    InputError
        If ``source`` is not a readable and valid test file.
    """
    if isinstance(source, Test):
        return source
    if not isinstance(source, str | os.PathLike | bytes):
        raise InputError(
            f"test has type {type(source).__name__}; give the result of design, or the path of a saved test."
        )
    name = serialization.describe_source(source)
    build_test: Callable[[], Test]
    format_name = serialization.read_format(source, "a cutline.test file is needed here")
    if format_name in ("cutline.bank", "cutline.diagnosis"):
        raise InputError(
            f"{name} is a {format_name} file; a cutline.test file is needed here. Make one from it with"
            f" design."
        )
    if format_name == SKILL_FORMAT:
        build_test = partial(SkillDesign.of, serialization.load_document(source, SkillDesignFile), name)
    elif format_name == JOINT_FORMAT:
        build_test = partial(serialization.load_document(source, JointDesignFile).build_design, source)
    else:
        build_test = partial(serialization.load_document(source, DesignFile).build_design, source)
    try:
        return build_test()
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
