"""The result of fitting a diagnosis model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import pandas as pd

from cutline.cdm.classification import Classification, build_examinee_table
from cutline.cdm.dataset import DiagnosisDataset
from cutline.cdm.diagnosis_summary import STEP_LEGEND as STEP_LEGEND
from cutline.cdm.diagnosis_summary import summarize_diagnosis
from cutline.cdm.estimation.multistart import MultistartResult
from cutline.cdm.estimation.standard_errors import (
    StandardErrors,
    compute_standard_errors,
    resolve_error_method,
)
from cutline.cdm.group_tables import GroupTables, tabulate_higher_order
from cutline.cdm.identification import Identification
from cutline.cdm.links import IDENTITY, LINKS, LOG, LOGIT, apply_link
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.posterior.accuracy import ClassifierSimulation
from cutline.cdm.posterior.sampler import sample_posterior
from cutline.cdm.profiles import format_profiles, unpack_profiles
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.numerics.convergence import Convergence
from cutline.numerics.information_criteria import InformationCriteria

LINK_NAMES = {IDENTITY: "identity", LOGIT: "logit", LOG: "log"}


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(InformationCriteria, Result):
    """A diagnosis model with the data to which it was fitted. Tables are computed on first access.

    Attributes
    ----------
    model
        The fitted model, without the data.
    sample
        The Q-matrix and responses that were fitted.
    search
        The best estimate, and the log-likelihood that each start reached.
    identification
        The identifiability ``status`` of the model, and its ``problems``.
    errors
        The method of the standard errors: ``xpd``, ``observed``, ``sandwich`` or ``none``.
    seed
        The seed of the random starts.
    warnings
        Warnings about the data and the fit.
    """

    model: DiagnosisModel
    sample: DiagnosisDataset
    search: MultistartResult
    identification: Identification
    errors: str
    seed: int
    warnings: tuple[str, ...]

    @property
    def log_likelihood(self) -> float:
        """The marginal log-likelihood at the best estimate, given any groups and with any weights."""
        return self.search.best.log_likelihood

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, including those on a boundary or not identified."""
        return self.model.structure.count_parameters(len(self.sample.patterns.groups))

    @property
    def aic(self) -> float:
        """Akaike's information criterion; lower is better. NaN with sampling weights."""
        return math.nan if self.model.design.is_weighted else super().aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion; lower is better. NaN with sampling weights."""
        return math.nan if self.model.design.is_weighted else super().bic

    @property
    def convergence(self) -> Convergence:
        """The iteration count and convergence criterion of the best start."""
        return self.search.best.convergence

    @property
    def converged(self) -> bool:
        """Whether the best start met the tolerance within the iteration limit."""
        return self.convergence.converged

    @property
    def starts(self) -> int:
        """The number of starting points from which EM was run."""
        return len(self.search.log_likelihoods)

    @property
    def starts_agreed(self) -> int:
        """The number of starts that ended within 0.01 of `log_likelihood`."""
        return self.search.agreeing_start_count

    @property
    def _sample_size(self) -> float:
        """The number of examinees with at least one response."""
        return len(self.sample.patterns.pattern_of_examinee)

    @property
    def attributes(self) -> tuple[str, ...]:
        """The attribute names, in the order of a profile's digits."""
        return self.model.q.attributes

    @cached_property
    def standard_errors(self) -> StandardErrors:
        """The standard errors by the method ``errors``, with the status of the information matrix."""
        model = self.model
        return compute_standard_errors(model.structure, model.parameters, self.sample.patterns, self.errors)

    def with_errors(self, errors: str) -> Self:
        """Change the method of the standard errors, without refitting.

        Parameters
        ----------
        errors
            ``xpd``, ``observed``, ``sandwich`` or ``none``.

        Returns
        -------
        Diagnosis
            A copy whose tables use that method.

        Raises
        ------
        InputError
            If ``errors`` is not one of these methods, or is not valid with the sample's weights.
        """
        return replace(self, errors=resolve_error_method(errors, self.model.design.is_weighted))

    @cached_property
    def persons(self) -> pd.DataFrame:
        """Each examinee's most probable profile and probabilities of mastery, as in `Classification`."""
        model = self.model
        return build_examinee_table(
            model.structure, model.classification_parameters, model.q, self.sample.responses
        )

    @cached_property
    def items(self) -> pd.DataFrame:
        """Each item's success ``probability`` and its ``se``, for each ``pattern`` of its attributes.

        An item with partial credit has rows for each step, named ``item:category``. The probability is then
        that of passing the step once it is reached.
        """
        model, names = self.model, self.model.q.step_names
        rows = [
            (name, item.model, ", ".join(compress(self.attributes, q_row)), pattern)
            for name, q_row, item in zip(names, model.q.entries, model.structure.items, strict=True)
            for pattern in model.cell_labels(item)
        ]
        table = pd.DataFrame(rows, columns=["item", "model", "attributes", "pattern"])
        return table.assign(probability=model.parameters.success, se=self.standard_errors.success)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each item's intercept, main effects and interactions, on the link scale of its model."""
        model, rows = self.model, []
        for name, item in zip(model.q.step_names, model.structure.items, strict=True):
            link = LINKS[item.model]
            separator = " or " if item.model == "dino" else ":"
            estimates = item.solve_effects(apply_link(link, model.parameters.success[item.cells]))
            terms = unpack_profiles(item.effect_masks, len(self.attributes))
            for term, estimate in zip(terms, estimates, strict=True):
                effect = separator.join(compress(self.attributes, term)) or "intercept"
                rows.append((name, item.model, LINK_NAMES[link], effect, estimate))
        table = pd.DataFrame(rows, columns=["item", "model", "scale", "effect", "estimate"])
        return table.assign(se=self.standard_errors.effects)

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """The population ``proportion`` of each permitted ``profile``, with its ``se``."""
        return pd.DataFrame(
            {
                "profile": format_profiles(self.model.structure.profiles, len(self.attributes)),
                "proportion": self.model.parameters.proportions,
                "se": self.standard_errors.proportions,
            }
        )

    @cached_property
    def prevalence(self) -> pd.DataFrame:
        """Each ``attribute``, its number of ``items``, and the proportion of ``masters`` with its ``se``."""
        return pd.DataFrame(
            {
                "attribute": self.attributes,
                "items": self.model.q.item_entries.sum(axis=0),
                "masters": self.model.parameters.proportions @ self.model.structure.mastery_indicators,
                "se": self.standard_errors.prevalence,
            }
        )

    @cached_property
    def higher_order(self) -> pd.DataFrame | None:
        """Each ``attribute``'s ``slope`` and ``intercept``, with ``se_`` of both; None if saturated.

        With groups, it has the rows of each ``group``.
        """
        if self.model.structure.higher_order is None:
            return None
        if self._group_tables:
            return self._group_tables.higher_order
        values = self.model.parameters.higher_order
        return tabulate_higher_order(self.model, values, self.standard_errors.higher_order)

    @cached_property
    def _group_tables(self) -> GroupTables | None:
        """The tables of the groups; None for a single population."""
        if not self.model.design.group_names:
            return None
        return GroupTables.from_fit(self.model, self.sample.patterns, self.standard_errors)

    @property
    def groups(self) -> pd.DataFrame | None:
        """Each ``group``, its ``people`` and ``share``, with the reference first; None without groups."""
        return self._group_tables.sizes if self._group_tables else None

    @property
    def group_prevalence(self) -> pd.DataFrame | None:
        """`prevalence` by ``group``, with the ``difference`` from the reference and ``se_difference``."""
        return self._group_tables.prevalence if self._group_tables else None

    @property
    def group_profiles(self) -> pd.DataFrame | None:
        """`profiles` by ``group``; None without groups."""
        return self._group_tables.profiles if self._group_tables else None

    @cached_property
    def testlets(self) -> pd.DataFrame:
        """Each ``testlet``, its number of ``items``, and the ``variance`` of its effect with its ``se``."""
        structure = self.model.structure
        return pd.DataFrame(
            {
                "testlet": structure.testlet_labels,
                "items": [
                    int((structure.steps.depths[testlet.items] == 0).sum()) for testlet in structure.testlets
                ],
                "variance": self.model.parameters.testlet_sds**2,
                "se": self.standard_errors.testlet_variances,
            }
        )

    @cached_property
    def new_examinees(self) -> ClassifierSimulation:
        """This model's classification of examinees who are simulated from the posterior."""
        model, patterns = self.model, self.sample.patterns
        posterior = model.posterior or sample_posterior(model.q, model.structure, model.parameters, patterns)
        return ClassifierSimulation(
            model.structure, model.classification_parameters, posterior.draws, patterns
        )

    @property
    def accuracy(self) -> float:
        """The proportion of new examinees whose whole profile will be correct, on the true parameters."""
        return float(self.new_examinees.accuracy.estimates[0])

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 90% interval of `accuracy`."""
        lower, upper = self.new_examinees.accuracy.intervals[0].tolist()
        return lower, upper

    @property
    def attribute_accuracy(self) -> pd.DataFrame:
        """Each ``attribute``'s ``accuracy``, with 90% limits ``accuracy_lower`` and ``accuracy_upper``."""
        return self.new_examinees.accuracy.tabulate_attributes("accuracy", self.attributes)

    def classify(self, responses: Source, reading: Reading | None = None) -> Classification:
        """Classify new examinees with the fitted model.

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
        return self.model.classify(responses, reading)

    def save(self, path: FilePath) -> None:
        """Save the model as versioned JSON, without any examinee's responses or profile.

        Parameters
        ----------
        path
            The file to write.
        """
        self.model.save(path)

    def summary(self) -> list[str | pd.DataFrame]:
        return summarize_diagnosis(self)

    def to_dict(self) -> dict[str, Any]:
        errors, has_posterior = self.standard_errors, self.model.classifier == "posterior"
        design = self.model.design
        return {
            "log_likelihood": self.log_likelihood,
            "n_parameters": self.n_parameters,
            "aic": None if design.is_weighted else self.aic,
            "bic": None if design.is_weighted else self.bic,
            "converged": self.converged,
            "iterations": self.convergence.iterations,
            "starts": self.starts,
            "starts_agreed": self.starts_agreed,
            "seed": self.seed,
            "attributes": list(self.attributes),
            "hierarchy": [list(edge) for edge in self.model.hierarchy.edges],
            "structure": self.model.structure.distribution,
            "classifier": self.model.classifier,
            "accuracy": self.accuracy if has_posterior else None,
            "accuracy_interval": self.accuracy_interval if has_posterior else None,
            "attribute_accuracy": convert_to_records(self.attribute_accuracy) if has_posterior else None,
            "monotone": self.model.structure.monotone,
            "identification": {
                "status": self.identification.status,
                "problems": list(self.identification.problems),
            },
            "standard_errors": {"method": errors.method, "status": errors.status, "note": errors.note},
            "max_scores": self.model.q.max_scores,
            "set_aside": list(self.model.set_aside),
            "prevalence": convert_to_records(self.prevalence),
            "profiles": convert_to_records(self.profiles),
            "groups": self._group_tables.build_records() if self._group_tables else [],
            "groups_inferred": design.has_inferred_groups,
            "weighted": design.is_weighted,
            "items": convert_to_records(self.items),
            "effects": convert_to_records(self.effects),
            "higher_order": None if self.higher_order is None else convert_to_records(self.higher_order),
            "testlets": convert_to_records(self.testlets),
            "persons": convert_to_records(self.persons),
            "warnings": list(self.warnings),
        }
