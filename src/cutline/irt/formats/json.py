"""The JSON format of an item bank, and `read_bank`, which dispatches on the type of its source."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from cutline.data import serialization
from cutline.data.diagnostics import MultipleInputErrors
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.readers.json_records import is_json_array
from cutline.errors import InputError, format_names, require_range
from cutline.irt.bank import Bank
from cutline.irt.dimensions import Dimensions, require_unidimensional
from cutline.irt.formats.dimension_records import DimensionsRecord
from cutline.irt.formats.sampling_records import MAX_STANDARD_ERROR, SamplingErrorRecord
from cutline.irt.formats.tables import read_bank_table
from cutline.irt.stages import ItemError
from cutline.irt.uncertainty.from_estimates import ReportedErrors, infer_sampling_errors


class ItemRecord(serialization.SavedRecord):
    """One item of a saved bank.

    Attributes
    ----------
    item
        The item name.
    a, b, c, upper
        The slope, difficulty, lower asymptote and upper asymptote. A polytomous item omits ``b``.
    thresholds, model
        The thresholds of a polytomous item, and ``"gpcm"`` or ``"graded"``. A dichotomous item omits both.
    marks
        As in `Bank`; omitted if response files hold the scores themselves.
    testlet
        The testlet name; empty for a stand-alone item.
    content
        The content area; empty if unspecified.
    dimension
        The name of the item's dimension; omitted in a unidimensional bank.
    """

    item: str
    a: float
    b: float | None = Field(default=None, exclude_if=lambda b: b is None)
    thresholds: tuple[float, ...] = Field(default=(), exclude_if=lambda thresholds: not thresholds)
    model: str = Field(default="", exclude_if=lambda model: not model)
    marks: tuple[float, ...] = Field(default=(), exclude_if=lambda marks: not marks)
    c: float = 0.0
    upper: float = 1.0
    testlet: str = ""
    content: str = ""
    dimension: str = Field(default="", exclude_if=lambda dimension: not dimension)

    @model_validator(mode="after")
    def _require_difficulty(self) -> Self:
        if (self.b is None) == (not self.thresholds):
            raise ValueError(f"item {self.item!r} must have either b or thresholds")
        return self


class TestletRecord(serialization.SavedRecord):
    """One testlet of a saved bank.

    Attributes
    ----------
    testlet
        The testlet name.
    variance
        The variance of the testlet effect, on the ability scale.
    """

    testlet: str
    variance: float


class BankRecord(serialization.SavedRecord):
    """The field ``bank`` of the formats ``cutline.bank`` and ``cutline.test``.

    A change to this record needs a new version of both `BankFile` and `DesignFileHeader`.

    Attributes
    ----------
    ability_mean, ability_sd
        The parameters of the normal ability distribution.
    items
        The items, in bank order.
    testlets
        The testlet variances.
    set_aside, withheld
        Item names, as in `Bank`. ``withheld`` is omitted from the file when it is empty.
    sampling_errors
        The precision of the estimates. It is omitted if the parameters count as known.
    is_linked
        As in `Bank`. It is omitted if false.
    dimensions
        The joint distribution of the abilities. It is omitted from a unidimensional bank.
    """

    ability_mean: float
    ability_sd: float
    items: list[ItemRecord]
    testlets: list[TestletRecord]
    set_aside: tuple[str, ...] = ()
    withheld: tuple[str, ...] = Field(default=(), exclude_if=lambda items: not items)
    sampling_errors: SamplingErrorRecord | None = Field(
        default=None, exclude_if=lambda errors: errors is None
    )
    is_linked: bool = Field(default=False, exclude_if=lambda is_linked: not is_linked)
    dimensions: DimensionsRecord | None = Field(default=None, exclude_if=lambda record: record is None)

    @classmethod
    def from_bank(cls, bank: Bank) -> BankRecord:
        """Convert a bank to its saved form.

        Parameters
        ----------
        bank
            The bank to convert.

        Returns
        -------
        BankRecord
            A record from which `to_bank` restores every parameter exactly.
        """
        dimensions = bank.dimensions
        rows = zip(bank.items, bank.a, bank.b, bank.c, bank.upper, bank.testlets, bank.content, strict=True)
        items = [
            ItemRecord(
                item=item,
                a=a,
                b=b,
                marks=bank.marks.get(item, ()),
                c=c,
                upper=upper,
                testlet=testlet,
                content=content,
                dimension=dimensions.dimension_of_item[item] if dimensions else "",
            )
            for item, a, b, c, upper, testlet, content in rows
        ]
        thresholds = bank.thresholds
        for row in np.flatnonzero(bank.max_scores > 1):
            steps = tuple(thresholds[row, : bank.max_scores[row]].tolist())
            update = {"b": None, "thresholds": steps, "model": bank.families[row]}
            items[row] = items[row].model_copy(update=update)
        testlets = [
            TestletRecord(testlet=testlet, variance=variance)
            for testlet, variance in bank.testlet_variances.items()
        ]
        return cls(
            ability_mean=bank.ability_mean,
            ability_sd=bank.ability_sd,
            items=items,
            testlets=testlets,
            set_aside=bank.set_aside,
            withheld=bank.withheld,
            is_linked=bank.is_linked,
            sampling_errors=SamplingErrorRecord.from_errors(errors)
            if (errors := bank.sampling_errors)
            else None,
            dimensions=DimensionsRecord.from_dimensions(dimensions) if dimensions else None,
        )

    def _restore_dimensions(self) -> Dimensions | None:
        """Combine the field ``dimensions`` with the dimension that each item names."""
        dimension_of_item = {record.item: record.dimension for record in self.items}
        if self.dimensions is not None:
            return self.dimensions.to_dimensions(dimension_of_item)
        if any(dimension_of_item.values()):
            raise InputError("its items name dimensions, but the field dimensions is missing. Restore it.")
        return None

    def to_bank(self, source: serialization.DocumentSource, *, allow_dimensions: bool = False) -> Bank:
        """Build and validate the bank that this record describes.

        Parameters
        ----------
        source
            Where the record was loaded from, for error messages.
        allow_dimensions
            Whether the caller supports a multidimensional bank, which is otherwise refused.

        Returns
        -------
        Bank
            The bank, with its items in the record's order.

        Raises
        ------
        InputError
            If a parameter is out of range or the item names conflict.
        """
        source_name = serialization.describe_source(source)
        if self.dimensions is not None and not allow_dimensions:
            require_unidimensional(self.dimensions.names, source_name)
        try:
            bank = Bank.of(
                a=[record.a for record in self.items],
                thresholds=[record.thresholds if record.b is None else (record.b,) for record in self.items],
                model=[record.model for record in self.items],
                c=[record.c for record in self.items],
                upper=[record.upper for record in self.items],
                items=[record.item for record in self.items],
                testlets=[record.testlet for record in self.items],
                testlet_variances={record.testlet: record.variance for record in self.testlets},
                content=[record.content for record in self.items],
                ability_mean=self.ability_mean,
                ability_sd=self.ability_sd,
                set_aside=self.set_aside,
                withheld=self.withheld,
                marks={record.item: record.marks for record in self.items if record.marks},
                dimensions=self._restore_dimensions(),
            )
        except ItemError as error:
            raise MultipleInputErrors(*(f"{source_name}: {message}" for message in error.messages)) from None
        except InputError as error:
            raise InputError(f"{source_name}: {error}") from None
        if self.is_linked:
            bank = replace(bank, is_linked=True)
        if self.sampling_errors is None:
            return bank
        recorded = self.sampling_errors.items
        orphans = [item for item in recorded if item not in bank.position]
        if orphans and (exact_items := [item for item in bank.items if item not in recorded]):
            raise InputError(
                f"{source_name}: sampling_errors lists {format_names(orphans)}, which the bank lacks, and not"
                f" {format_names(exact_items)}. Rename or delete an item in both fields."
            )
        return replace(bank, sampling_errors=self.sampling_errors.to_errors())


def _migrate_bank_to_version_2(content: serialization.JsonObject) -> None:
    """Derive ``bank.sampling_errors`` from the standard errors that the record of the calibration holds."""
    calibration = content.get("calibration") or {}
    row_by_item = {row["item"]: row for row in calibration.get("items", [])}
    if not row_by_item:
        return
    try:
        bank = BankRecord.model_validate(content["bank"]).to_bank(b"")
    except ValueError:
        return  # Validation of the migrated document reports it, with the file's name.
    se_a, se_b, se_c = (
        np.array([row_by_item.get(item, {}).get(name) for item in bank.items], float)
        for name in ("se_a", "se_b", "se_c")
    )
    variance_errors = {row["testlet"]: row["se"] for row in calibration.get("testlets", []) if row["se"]}
    standard_errors = np.concatenate([se_a, se_b, se_c, np.array(list(variance_errors.values()), float)])
    for value in standard_errors[~np.isnan(standard_errors)]:
        require_range("A standard error in the field calibration", value, 0, MAX_STANDARD_ERROR)
    # The record of an anchored calibration describes its new items only, and not the pilot of the scale.
    sample_size = None if calibration.get("link") else calibration.get("n_persons")
    if errors := infer_sampling_errors(
        bank, ReportedErrors(se_a, se_b, se_c, variance_errors, sample_size=sample_size)
    ):
        content["bank"]["sampling_errors"] = SamplingErrorRecord.from_errors(errors).model_dump()


def _migrate_test_to_version_2(content: serialization.JsonObject) -> None:
    """Leave the test without sampling errors and predictive curves, so that its decisions do not change."""


class BankFile(serialization.SavedDocument):
    """The format ``cutline.bank``.

    Attributes
    ----------
    bank
        The items and their parameters.
    calibration
        The estimation results, if the bank was calibrated. Only a later calibration that uses the bank as
        anchors reads them.
    """

    format: str = "cutline.bank"
    version: int = 2
    migrations = (_migrate_bank_to_version_2,)
    bank: BankRecord
    calibration: dict[str, Any] | None = None


class DesignFileHeader(serialization.SavedDocument):
    """The name, version and migrations of the format ``cutline.test``.

    They are declared in this layer because `read_bank` also reads that format. `cutline.mastery` subclasses
    this class to add the remaining fields.
    """

    format: str = "cutline.test"
    version: int = 2
    migrations = (_migrate_test_to_version_2,)


class _PartialDesignFile(DesignFileHeader):
    """The fields of a saved mastery test that `read_bank` needs."""

    model_config = ConfigDict(extra="ignore")
    bank: BankRecord
    rules: dict[str, Any]

    @property
    def is_beta_binomial(self) -> bool:
        """Whether the prior is a beta distribution, in which case the item parameters are placeholders."""
        prior = self.rules.get("prior")
        return isinstance(prior, dict) and "alpha" in prior


class JointDesignFileHeader(serialization.SavedDocument):
    """The name and version of the format ``cutline.joint-test``, declared here like `DesignFileHeader`."""

    format: str = "cutline.joint-test"
    version: int = 1


class PartialJointDesignFile(JointDesignFileHeader):
    """The bank of a saved multidimensional test."""

    model_config = ConfigDict(extra="ignore")
    bank: BankRecord


def save_bank(bank: Bank, path: serialization.FilePath, calibration: dict[str, Any] | None = None) -> None:
    """Save a bank as versioned JSON.

    Parameters
    ----------
    bank
        The bank to save.
    path
        The destination, which is replaced atomically. `read_bank` recognizes it by the suffix ``.json``.
    calibration
        Estimation results to store with the bank, for a later calibration that uses it as anchors.

    Raises
    ------
    InputError
        If ``path`` cannot be written.
    """
    serialization.save_document(BankFile(bank=BankRecord.from_bank(bank), calibration=calibration), path)


def read_bank(source: Source, reading: Reading | None = None, *, allow_dimensions: bool = False) -> Bank:
    """Read an item bank from an object, a saved file or a table.

    Parameters
    ----------
    source
        A `Bank`, a calibration or a mastery test; the path of a JSON file saved from one of those; or a
        table of item parameters, as a path or in memory.
    reading
        Options for reading a table. Its ``bank_dimension`` selects one dimension of any source.
    allow_dimensions
        Whether to return a multidimensional bank, which is otherwise refused.

    Returns
    -------
    Bank
        The bank. One that is already in memory is returned without a copy.

    Raises
    ------
    InputError
        If ``source`` is unreadable or invalid, or is a saved beta-binomial test.
    """
    bank = _load_bank(source, reading)
    if reading and reading.bank_dimension is not None:
        return bank.select_dimension(reading.bank_dimension)
    if bank.dimensions is not None and not allow_dimensions:
        require_unidimensional(bank.dimensions.names, "The bank")
    return bank


def _load_bank(source: Source, reading: Reading | None) -> Bank:
    """Implement `read_bank` for any number of dimensions."""
    bank = getattr(source, "bank", source)
    if isinstance(bank, Bank):
        return bank
    if not serialization.is_saved_file(source) or is_json_array(source):
        return read_bank_table(source, reading)
    if reading and (reading.bank_columns or reading.ability_variance is not None):
        raise InputError(
            f"--bank-columns and --ability-variance describe a table, but {source} is a saved file, which"
            " holds its whole model. Omit them."
        )
    document: Any = serialization.load_document(source, BankFile, _PartialDesignFile, PartialJointDesignFile)
    if isinstance(document, _PartialDesignFile) and document.is_beta_binomial:
        raise InputError(
            f"{source} is a beta-binomial test, which has no item parameters. Specify a calibrated bank."
        )
    return document.bank.to_bank(source, allow_dimensions=True)
