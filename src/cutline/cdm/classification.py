"""Classification of examinees: the posterior mode over profiles, and each attribute's marginal posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.posterior_blocks import iterate_posterior_blocks
from cutline.cdm.profiles import format_profiles
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.data.responses import Responses
from cutline.display import Result, convert_to_records
from cutline.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Result):
    """The attribute profiles of examinees under a fitted diagnosis model.

    Attributes
    ----------
    attributes
        The attribute names, in the order of a profile's digits.
    persons
        One row for each examinee: the id (``person``), the most probable ``profile``, its posterior
        ``probability``, the attributes ``mastered`` in it, the number of items ``answered``, and each
        attribute's posterior probability of mastery (``p_<attribute>``). An examinee with no response has
        no profile or probabilities.
    warnings
        Warnings about the responses and about the fit.
    """

    attributes: tuple[str, ...]
    persons: pd.DataFrame
    warnings: tuple[str, ...]

    def summary(self) -> list[str | pd.DataFrame]:
        classified_count = self.persons["profile"].count()
        return [
            f"Profiles of {classified_count:,} people. {format_profile_legend(self.attributes)}",
            self.persons.drop(columns="mastered").fillna({"profile": "-"}),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "attributes": list(self.attributes),
            "persons": convert_to_records(self.persons),
            "warnings": list(self.warnings),
        }


def format_profile_legend(attributes: Sequence[str]) -> str:
    """Explain the digits of a profile label.

    Parameters
    ----------
    attributes
        The attribute names, in the order of the digits.

    Returns
    -------
    str
        One sentence for a summary or report.
    """
    return f"A profile's digits are {', '.join(attributes)}; 1 is mastery."


def _find_class_representatives(structure: ModelStructure, parameters: DiagnosisParameters) -> Ints:
    """For each profile, return the equivalent one with the largest proportion; of equal ones, the first.

    The first claims the least mastery. Reporting it makes the choice independent of rounding error.
    """
    classes = structure.equivalence_classes
    order = np.argsort(-parameters.proportions, kind="stable")
    _, first_positions, class_indices = np.unique(classes[order], return_index=True, return_inverse=True)
    return order[first_positions][class_indices][np.argsort(order)]


def classify_patterns(
    structure: ModelStructure, parameters: DiagnosisParameters, patterns: ResponsePatterns
) -> tuple[Ints, Floats]:
    """Find each response pattern's most probable profile.

    Parameters
    ----------
    structure, parameters
        The model.
    patterns
        The response patterns.

    Returns
    -------
    modes : numpy.ndarray
        Each pattern's index into ``structure.profiles``.
    probabilities : numpy.ndarray
        Shape (patterns, 1 + attributes): the posterior probability of the mode, then of each attribute.
    """
    modes = np.empty(len(patterns.counts), np.intp)
    probabilities = np.empty((len(modes), 1 + structure.attribute_count))
    mastered = structure.mastery_indicators.astype(float)
    representatives = _find_class_representatives(structure, parameters)
    for indices, _, posterior, _ in iterate_posterior_blocks(structure, parameters, patterns):
        modes[indices] = representatives[posterior.argmax(axis=1)]
        probabilities[indices, 0] = posterior[np.arange(len(indices)), modes[indices]]
        probabilities[indices, 1:] = np.minimum(posterior @ mastered, 1)
    return modes, probabilities


def build_examinee_table(
    structure: ModelStructure,
    parameters: DiagnosisParameters,
    q: QMatrix,
    responses: Responses,
) -> pd.DataFrame:
    """Classify each examinee by the posterior mode.

    Parameters
    ----------
    structure, parameters
        The model.
    q
        The model's Q-matrix.
    responses
        Responses over the model's items, in the model's order.

    Returns
    -------
    pandas.DataFrame
        The table described in `Classification.persons`.
    """
    attributes, patterns = q.attributes, ResponsePatterns.from_responses(q.split_responses(responses))
    modes, probabilities = classify_patterns(structure, parameters, patterns)
    distinct_modes, label_indices = np.unique(modes, return_inverse=True)
    empty_mask = np.diff(patterns.starts) == 0
    label_indices[empty_mask] = -1  # Selects the None that ends each list of labels.
    probabilities[empty_mask] = np.nan
    label_indices = label_indices[patterns.pattern_of_examinee]
    probabilities = probabilities[patterns.pattern_of_examinee]
    profile_labels = [*format_profiles(structure.profiles[distinct_modes], len(attributes)), None]
    mastery_rows = structure.mastery_indicators[distinct_modes].tolist()
    mastery_labels = [*(", ".join(compress(attributes, row)) for row in mastery_rows), None]
    return pd.DataFrame(
        {
            "person": responses.persons,
            "profile": pd.Series(np.array(profile_labels, object)[label_indices], dtype=object),
            "probability": probabilities[:, 0],
            "mastered": pd.Series(np.array(mastery_labels, object)[label_indices], dtype=object),
            "answered": responses.answered,
            **{f"p_{name}": probabilities[:, column] for column, name in enumerate(attributes, start=1)},
        }
    )
