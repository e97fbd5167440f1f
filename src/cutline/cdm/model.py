"""A fitted diagnosis model without its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

from cutline.cdm.classification import Classification, build_examinee_table
from cutline.cdm.dataset import describe_empty_examinees
from cutline.cdm.groups import SampleDesign
from cutline.cdm.hierarchy.graph import Hierarchy
from cutline.cdm.item_structure import ItemStructure
from cutline.cdm.posterior.draws import MAX_SAVED_PROFILES, DiagnosisPosterior
from cutline.cdm.profiles import format_profiles
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.saved import (
    DiagnosisReader,
    SavedDiagnosis,
    SavedDiagnosisItem,
    SavedGroupDistribution,
    SavedParameters,
    SavedPosterior,
)
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.data import serialization
from cutline.data.item_tables import Source
from cutline.data.pipeline import KnownItems, read_responses
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.data.serialization import FilePath
from cutline.errors import emit_warnings


@dataclass(frozen=True, eq=False)
class DiagnosisModel:
    """A fitted diagnosis model, which can be saved and can classify new examinees.

    Attributes
    ----------
    q
        The Q-matrix of the fitted items.
    hierarchy
        The hierarchy that defines the permitted profiles; it may have no edges.
    structure
        The permitted profiles, and each item's model and cells.
    parameters
        The maximum likelihood estimate.
    set_aside
        The items that were excluded from the fit. Responses to them are ignored.
    cautions
        The warnings of the fit, which every classification repeats.
    posterior_source
        The posterior, or a function that samples it; None to classify by ``parameters``.
    marks
        `Responses.marks` of the fitted items, by which later files are converted to the same scores.
    design
        The groups and weights of the calibration sample. Classification uses the pooled distribution.
    """

    q: QMatrix
    hierarchy: Hierarchy
    structure: ModelStructure
    parameters: DiagnosisParameters
    set_aside: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    posterior_source: DiagnosisPosterior | Callable[[], DiagnosisPosterior] | None = field(
        default=None, repr=False
    )
    marks: Mapping[str, tuple[float, ...]] = frozendict()
    design: SampleDesign = field(default_factory=SampleDesign)

    @cached_property
    def posterior(self) -> DiagnosisPosterior | None:
        """The hierarchical posterior, sampled on first access; None if the model does not use one."""
        return self.posterior_source() if callable(self.posterior_source) else self.posterior_source

    @property
    def classifier(self) -> str:
        """``posterior`` if the model classifies by its posterior mean, and ``ml`` if by its estimate."""
        return "ml" if self.posterior_source is None else "posterior"

    @property
    def classification_parameters(self) -> DiagnosisParameters:
        """The parameters by which examinees are classified: the posterior mean, or else the estimate."""
        return self.posterior.mean if self.posterior else self.parameters

    def cell_labels(self, item: ItemStructure) -> list[str]:
        """Format the attribute pattern of each cell of an item.

        Parameters
        ----------
        item
            An element of ``structure.items``.

        Returns
        -------
        list of str
            One label for each cell, with a digit for each attribute that the item measures.
        """
        return item.format_cell_labels()

    def save(self, path: FilePath) -> None:
        """Save the model as versioned JSON.

        Parameters
        ----------
        path
            The file to write.
        """
        serialization.save_document(self.document(), path)

    def document(self) -> SavedDiagnosis:
        """Convert the model to its saved form.

        Returns
        -------
        SavedDiagnosis
            The document that `save` writes.
        """
        q, structure, parameters = self.q, self.structure, self.parameters
        steps = q.steps
        items = [
            SavedDiagnosisItem(
                item=q.items[index],
                category=int(category),
                max_score=int(steps.max_scores[index]),
                model=item.model,
                attributes=list(compress(q.attributes, row)),
                success=dict(
                    zip(self.cell_labels(item), parameters.success[item.cells].tolist(), strict=True)
                ),
                testlet=testlet,
            )
            for index, category, row, item, testlet in zip(
                steps.item_of_step,
                steps.categories,
                q.entries,
                structure.items,
                structure.testlet_names,
                strict=True,
            )
        ]
        posterior = None
        if self.posterior:
            draws = self.posterior.draws if len(structure.profiles) <= MAX_SAVED_PROFILES else ()
            mean, *saved_draws = map(SavedParameters.from_parameters, (self.posterior.mean, *draws))
            posterior = SavedPosterior(mean=mean, draws=saved_draws)
        profile_labels = format_profiles(structure.profiles, len(q.attributes))
        groups = [
            SavedGroupDistribution(
                group=name,
                proportions=dict(zip(profile_labels, group.proportions.tolist(), strict=True)),
                higher_order=group.higher_order.tolist(),
            )
            for name, group in zip(self.design.group_names, parameters.groups, strict=True)
        ]
        return SavedDiagnosis(
            attributes=list(q.attributes),
            hierarchy=list(self.hierarchy.edges),
            monotone=structure.monotone,
            items=items,
            set_aside=list(self.set_aside),
            marks=dict(self.marks),
            proportions=dict(zip(profile_labels, parameters.proportions.tolist(), strict=True)),
            structure=structure.distribution,
            higher_order=parameters.higher_order.tolist(),
            testlet_sds=dict(zip(structure.testlet_labels, parameters.testlet_sds.tolist(), strict=True)),
            groups=groups,
            groups_inferred=self.design.has_inferred_groups,
            weighted=self.design.is_weighted,
            cautions=list(self.cautions),
            posterior=posterior,
        )

    @classmethod
    def load(cls, path: FilePath) -> DiagnosisModel:
        """Load a model from a file.

        Parameters
        ----------
        path
            A file written by `save`.

        Returns
        -------
        DiagnosisModel
            The validated model.

        Raises
        ------
        InputError
            If the file cannot be read, is not a saved diagnosis model, or is inconsistent.
        """
        return cls.of(serialization.load_document(path, SavedDiagnosis), path)

    @classmethod
    def of(cls, document: SavedDiagnosis, path: FilePath) -> DiagnosisModel:
        """Build a model from its saved form.

        Parameters
        ----------
        document
            The parsed document.
        path
            The file that contained the document, for error messages.

        Returns
        -------
        DiagnosisModel
            The validated model.

        Raises
        ------
        InputError
            If the document's items, attributes, hierarchy and parameters are inconsistent.
        """
        saved = DiagnosisReader(document, path)
        set_aside, cautions = tuple(document.set_aside), tuple(document.cautions)
        return cls(
            saved.q,
            saved.hierarchy,
            saved.structure,
            saved.parameters,
            set_aside,
            cautions,
            saved.posterior,
            saved.marks,
            saved.design,
        )

    def read_responses(
        self, responses: Source, reading: Reading | None = None, *, allow_groups: bool = False
    ) -> Responses:
        """Read responses to any subset of the model's items, and drop those to the items set aside.

        Parameters
        ----------
        responses, reading
            As for `classify`.
        allow_groups
            Whether to accept a group for each examinee.

        Returns
        -------
        Responses
            The responses, over the items of ``q``.

        Raises
        ------
        InputError
            If the responses are invalid, or have no item names although items were set aside.
        """
        items = (*self.q.items, *self.set_aside)
        known_items = KnownItems(items, "the fitted model", all_required=False, is_ordered=not self.set_aside)
        scored = read_responses(
            responses,
            known_items,
            reading,
            allow_partial_credit=self.q.has_partial_credit,
            max_scores=self.q.max_scores if self.q.has_partial_credit else None,
            marks=self.marks,
            allow_groups=allow_groups,
        )
        return scored.with_items(self.q.items)

    def classify(self, responses: Source, reading: Reading | None = None) -> Classification:
        """Classify new examinees.

        Parameters
        ----------
        responses
            Scored responses to any subset of the model's items: a path, a data frame or an array.
        reading
            Options for reading the responses.

        Returns
        -------
        Classification
            Each examinee's most probable profile and probabilities of mastery.

        Raises
        ------
        InputError
            If the responses are invalid.
        """
        scored = self.read_responses(responses, reading)
        warnings = (*scored.notes, *describe_empty_examinees(scored), *self.cautions)
        emit_warnings(warnings)
        table = build_examinee_table(self.structure, self.classification_parameters, self.q, scored)
        return Classification(self.q.attributes, table, warnings)
