"""The file format of a diagnosis model, and the validation of its contents."""

from collections import Counter
from itertools import groupby, pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cutline.cdm.groups import SampleDesign
from cutline.cdm.hierarchy.graph import Hierarchy
from cutline.cdm.higher_order import DISTRIBUTIONS, SATURATED
from cutline.cdm.posterior.draws import DiagnosisPosterior
from cutline.cdm.profiles import format_profiles
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.steps import StepLayout
from cutline.cdm.structure import MODELS, DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import MAX_TESTLET_LENGTH
from cutline.data.responses import MAX_ITEM_SCORE
from cutline.data.serialization import FilePath, SavedDocument, SavedRecord
from cutline.errors import InputError, format_names, require_choice
from cutline.numerics.arrays import Floats

type _Success = Annotated[float, Field(gt=0, lt=1)]
type _Proportion = Annotated[float, Field(ge=0, le=1)]
type _Score = Annotated[int, Field(ge=1, le=MAX_ITEM_SCORE)]
type _Coefficient = Annotated[float, Field(ge=-100, le=100)]
type _TestletSd = Annotated[float, Field(ge=0, le=20)]


class SavedDiagnosisItem(SavedRecord):
    """One dichotomous item of a `SavedDiagnosis`, or one step of an item with partial credit."""

    item: str
    """The item name. The steps of an item are consecutive."""
    category: _Score = Field(default=1, exclude_if=lambda score: score == 1)
    """The lowest score that passes the step."""
    max_score: _Score = Field(default=1, exclude_if=lambda score: score == 1)
    """The item's maximum score."""
    model: str
    """One of `MODELS`."""
    attributes: list[str]
    """The attributes that the item measures, in the order of `SavedDiagnosis.attributes`."""
    success: dict[str, _Success]
    """The success probability of each cell, keyed by `DiagnosisModel.cell_labels`."""
    testlet: str = ""
    """The item's testlet; empty for a stand-alone item."""


class SavedParameters(SavedRecord):
    """A `DiagnosisParameters`, in the order of the model's cells, profiles and testlets."""

    success: list[_Success]
    """The success probability of each cell."""
    proportions: list[_Proportion]
    """The proportion of each permitted profile."""
    testlet_sds: list[_TestletSd]
    """The SD of each testlet's effect."""

    @classmethod
    def from_parameters(cls, parameters: DiagnosisParameters) -> SavedParameters:
        """Convert parameters to their saved form.

        Parameters
        ----------
        parameters
            The posterior mean or a draw.

        Returns
        -------
        SavedParameters
            The same values as lists.
        """
        return cls(**{name: getattr(parameters, name).tolist() for name in cls.model_fields})


class SavedPosterior(SavedRecord):
    """A `DiagnosisPosterior`."""

    mean: SavedParameters
    """The posterior mean."""
    draws: list[SavedParameters]
    """The joint draws."""


class SavedGroupDistribution(SavedRecord):
    """One group's distribution of profiles. It is a record of the fit, and classification never reads it."""

    group: str
    """The group's name."""
    proportions: dict[str, _Proportion]
    """As in `SavedDiagnosis`."""
    higher_order: list[_Coefficient]
    """As in `SavedDiagnosis`."""


def _migrate_version_1(content: dict[str, Any]) -> None:
    """Mark the model as one that classifies by its maximum likelihood estimate."""
    content["posterior"] = None


class SavedDiagnosis(SavedDocument):
    """The JSON document of a `DiagnosisModel`. Its named parameters are the maximum likelihood estimate."""

    format: str = "cutline.diagnosis"
    version: int = 2
    migrations = (_migrate_version_1,)
    attributes: list[str]
    """The attribute names, in the order of a profile's digits."""
    hierarchy: list[tuple[str, str]]
    """The (prerequisite, attribute) edges."""
    structure: str = SATURATED
    """One of `DISTRIBUTIONS`."""
    monotone: bool
    """Whether the fit had monotonicity constraints."""
    items: list[SavedDiagnosisItem]
    """The fitted items."""
    set_aside: list[str]
    """The items that were excluded from the fit."""
    marks: dict[str, tuple[float, ...]] = Field(default_factory=dict, exclude_if=lambda marks: not marks)
    """`DiagnosisModel.marks`."""
    proportions: dict[str, _Proportion]
    """The proportion of each permitted profile, keyed by its digits."""
    higher_order: list[_Coefficient] = Field(default_factory=list)
    """`DiagnosisParameters.higher_order`."""
    testlet_sds: dict[str, _TestletSd] = Field(default_factory=dict)
    """The SD of each testlet's effect."""
    groups: list[SavedGroupDistribution] = Field(default_factory=list, exclude_if=lambda groups: not groups)
    """The groups of the sample, beginning with the reference. ``proportions`` pools them."""
    groups_inferred: bool = Field(default=False, exclude_if=lambda is_inferred: not is_inferred)
    """`SampleDesign.has_inferred_groups`."""
    weighted: bool = Field(default=False, exclude_if=lambda is_weighted: not is_weighted)
    """`SampleDesign.is_weighted`."""
    cautions: list[str]
    """The warnings of the fit."""
    posterior: SavedPosterior | None
    """The posterior, by which the model classifies; None if it classifies by the estimate."""


class DiagnosisReader:
    """The validated contents of a `SavedDiagnosis`.

    Parameters
    ----------
    document
        The parsed document.
    path
        The file that contained the document, for error messages.

    Attributes
    ----------
    q, hierarchy, structure, parameters, posterior, marks, design
        As in `DiagnosisModel`.

    Raises
    ------
    InputError
        If the document's items, attributes, hierarchy and parameters are inconsistent.
    """

    def __init__(self, document: SavedDiagnosis, path: FilePath) -> None:
        self._document, self._path = document, path
        self.q, self.hierarchy = self._restore_qmatrix(), Hierarchy(document.hierarchy)
        require_choice(f"{path}: structure", document.structure, DISTRIBUTIONS)
        self.structure = ModelStructure.from_q_matrix(
            self.q.entries,
            self.hierarchy.profiles(self.q.attributes, str(path)),
            [item.model for item in document.items],
            document.monotone,
            self.q.step_names,
            distribution=document.structure,
            testlet_names=[item.testlet for item in document.items],
            steps=self.q.steps,
        )
        self.parameters = DiagnosisParameters(
            self._restore_success(),
            self._restore_proportions(document.proportions),
            self._restore_testlet_sds(),
            self._restore_higher_order(document.higher_order),
            np.array([self._restore_proportions(group.proportions) for group in document.groups]),
            np.array([self._restore_higher_order(group.higher_order) for group in document.groups]),
        )
        group_names = tuple(group.group for group in document.groups)
        self.design = SampleDesign(group_names, document.groups_inferred, document.weighted)
        self.marks = self._restore_marks()
        self.posterior = None
        if saved := document.posterior:
            mean, *draws = map(self._restore_posterior_point, (saved.mean, *saved.draws))
            self.posterior = DiagnosisPosterior(mean, tuple(draws))

    def _build_error(self, problem: str) -> InputError:
        """Return the error for an inconsistency in the file."""
        return InputError(f"{self._path}: {problem}. Correct the file or save the fit again.")

    def _restore_qmatrix(self) -> QMatrix:
        """Validate the document's names and item models, and return its Q-matrix."""
        document = self._document
        step_groups = [list(group) for _, group in groupby(document.items, lambda step: step.item)]
        attributes, item_names = document.attributes, [group[0].item for group in step_groups]
        group_names = [group.group for group in document.groups]
        for names in (attributes, [*item_names, *document.set_aside], group_names):
            if duplicates := [name for name, count in Counter(names).items() if count > 1]:
                raise self._build_error(f"{format_names(duplicates)} is listed twice")
        for item in document.items:
            require_choice(f"{self._path}: the model of item {item.item!r}", item.model, MODELS)
            if item.attributes != [name for name in attributes if name in item.attributes]:
                raise self._build_error(
                    f"item {item.item!r} lists {item.attributes}, but must list attributes of the fit,"
                    " in order"
                )
        entries = np.array(
            [[name in item.attributes for name in attributes] for item in document.items], bool
        )
        entries = entries.reshape(len(document.items), len(attributes))
        categories = self._restore_categories(step_groups)
        return QMatrix(str(self._path), tuple(item_names), tuple(attributes), entries, categories)

    def _restore_categories(self, step_groups: list[list[SavedDiagnosisItem]]) -> StepLayout | None:
        """Validate each item's steps, and return their layout; None if every item is dichotomous."""
        for group in step_groups:
            name, categories = group[0].item, [step.category for step in group]
            if len(set(categories)) < len(categories):
                raise self._build_error(f"{name!r} is listed twice")
            if any(lower >= upper for lower, upper in pairwise([*categories, group[0].max_score + 1])):
                raise self._build_error(
                    f"item {name!r} has the categories {categories}, which must ascend to at most its"
                    f" max_score, {group[0].max_score}"
                )
            if len({(step.max_score, step.testlet) for step in group}) > 1:
                raise self._build_error(f"the steps of item {name!r} differ in max_score or testlet")
        max_scores = np.array([group[0].max_score for group in step_groups])
        if (max_scores == 1).all():
            return None
        item_of_step = np.repeat(np.arange(len(step_groups)), list(map(len, step_groups)))
        return StepLayout(
            item_of_step, np.array([step.category for step in self._document.items]), max_scores
        )

    def _restore_marks(self) -> dict[str, tuple[float, ...]]:
        """Validate the document's marks against the maximum scores, and return them."""
        max_scores = self.q.max_scores
        for item, marks in self._document.marks.items():
            if len(marks) - 1 != max_scores.get(item) or list(marks) != sorted(set(marks)):
                raise self._build_error(
                    f"the marks of {item!r} are {list(marks)}, but must ascend, with one for each score of a"
                    " fitted item"
                )
        return self._document.marks

    def _restore_success(self) -> Floats:
        """Validate the document's success probabilities, and return one for each cell."""
        success = np.empty(self.structure.cell_count)
        for saved_item, item in zip(self._document.items, self.structure.items, strict=True):
            labels = item.format_cell_labels()
            if set(saved_item.success) != set(labels):
                raise self._build_error(
                    f"item {saved_item.item!r} needs success at exactly the patterns {format_names(labels)}"
                )
            success[item.cells] = [saved_item.success[label] for label in labels]
        return success

    def _restore_proportions(self, saved: dict[str, float]) -> Floats:
        """Validate one distribution's proportions, and return them in the order of the profiles."""
        labels = format_profiles(self.structure.profiles, self.structure.attribute_count)
        if mismatched := sorted(set(saved) ^ set(labels)):
            raise self._build_error(
                "proportions must list each permitted profile and no other, but differ at"
                f" {format_names(mismatched)}"
            )
        return self._require_unit_sum([saved[label] for label in labels])

    def _require_unit_sum(self, proportions: list[float]) -> Floats:
        """Return ``proportions`` as an array, or raise an error if they do not add up to 1."""
        if not abs(sum(proportions) - 1) < 1e-3:
            raise self._build_error(f"proportions must add up to 1, not {sum(proportions):g}")
        return np.array(proportions)

    def _restore_testlet_sds(self) -> Floats:
        """Validate the document's testlets, and return their SDs in the model's order."""
        saved, labels = self._document.testlet_sds, self.structure.testlet_labels
        if mismatched := sorted(set(saved) ^ set(labels)):
            raise self._build_error(
                "testlet_sds must list each testlet of two or more items and no other, but differ at"
                f" {format_names(mismatched)}"
            )
        if any(len(testlet.items) > MAX_TESTLET_LENGTH for testlet in self.structure.testlets):
            raise self._build_error(f"a testlet has more than {MAX_TESTLET_LENGTH} items")
        return np.array([saved[label] for label in labels])

    def _restore_higher_order(self, values: list[float]) -> Floats:
        """Validate the number of one distribution's higher-order parameters, and return them."""
        distribution = self.structure.higher_order
        expected_count = distribution.parameter_count if distribution else 0
        if len(values) != expected_count:
            raise self._build_error(f"higher_order must have {expected_count} values, not {len(values)}")
        return np.array(values)

    def _restore_posterior_point(self, saved: SavedParameters) -> DiagnosisParameters:
        """Validate the posterior mean or one draw against the estimate, and return it."""
        for name, values in saved:
            if len(values) != (expected_count := len(getattr(self.parameters, name))):
                raise self._build_error(
                    f"the posterior's {name} must have {expected_count} values, not {len(values)}"
                )
        return DiagnosisParameters(
            np.array(saved.success), self._require_unit_sum(saved.proportions), np.array(saved.testlet_sds)
        )
