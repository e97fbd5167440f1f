"""The groups and sampling weights of a diagnosis model's sample."""

from dataclasses import dataclass, replace

import numpy as np

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.structure import ModelStructure
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names

MAX_GROUPS = 200
MAX_GROUPS_BY_PROFILES = 2**18
MAX_RESPONSE_RATE_RANGE = 0.2
"""Groups were given the same items if no item's response rate differs between them by more than this."""
POOLED_COHORT_WARNING = (
    "The groups of the fit were given different items, and these tests treat them as one population. If their"
    " attributes differ, that alone can cause a rejection. Confirm one in each group's responses."
)


@dataclass(frozen=True)
class SampleDesign:
    """How a calibration sample departs from one unweighted population."""

    group_names: tuple[str, ...] = ()
    """The groups that have their own distribution of profiles, beginning with the reference."""
    has_inferred_groups: bool = False
    """Whether the groups are cohorts that were found from the items that examinees were given."""
    is_weighted: bool = False
    """Whether the sample has sampling weights."""

    @property
    def has_declared_groups(self) -> bool:
        """Whether the groups come from a column of the responses."""
        return bool(self.group_names) and not self.has_inferred_groups


def read_sample_design(responses: Responses, patterns: ResponsePatterns, profile_count: int) -> SampleDesign:
    """Validate the groups of a sample, and describe its design.

    Parameters
    ----------
    responses
        The responses of all examinees.
    patterns
        The patterns of those who have a response and a positive weight.
    profile_count
        The number of permitted profiles.

    Returns
    -------
    SampleDesign
        The declared groups and weights.

    Raises
    ------
    InputError
        If a group has no pattern, or there are too many groups.
    """
    is_weighted = responses.weights is not None
    if responses.groups is None or patterns.group_of_pattern is None:
        return SampleDesign(is_weighted=is_weighted)
    names = tuple(map(str, responses.groups.categories))
    if len(names) > (max_groups := count_max_groups(profile_count)):
        raise InputError(
            f"--group-column has {len(names):,} groups in {responses.source}, and the limit with"
            f" {profile_count:,} profiles is {max_groups:,}. Merge groups, or use fewer profiles."
        )
    pattern_counts = np.bincount(patterns.group_of_pattern, minlength=len(names))
    if empty_groups := [name for name, count in zip(names, pattern_counts, strict=True) if not count]:
        raise InputError(
            f"In {responses.source}, nobody in group {format_names(empty_groups)} has a usable response"
            f"{' and a weight above 0' if is_weighted else ''}. Remove those rows, or merge the group."
        )
    return SampleDesign(names, is_weighted=is_weighted)


def count_max_groups(profile_count: int) -> int:
    """Compute the limit on the number of groups.

    Parameters
    ----------
    profile_count
        The number of permitted profiles.

    Returns
    -------
    int
        The largest number within `MAX_GROUPS` and `MAX_GROUPS_BY_PROFILES`.
    """
    return min(MAX_GROUPS, MAX_GROUPS_BY_PROFILES // profile_count)


def describe_group_problems(
    design: SampleDesign, structure: ModelStructure, patterns: ResponsePatterns, attributes: tuple[str, ...]
) -> list[str]:
    """Describe the groups whose data do not determine their distribution.

    Parameters
    ----------
    design, structure, patterns
        The sample and the model.
    attributes
        The attribute names.

    Returns
    -------
    list of str
        Warnings about small groups, and about attributes that a group's items do not measure.
    """
    warnings, small_groups = [], []
    for name, part in zip(design.group_names, patterns.groups, strict=False):
        if len(part.pattern_of_examinee) < structure.population_parameter_count:
            small_groups.append(name)
        is_measured = structure.q[part.response_rates > 0].any(axis=0)
        if unmeasured := [attributes[index] for index in np.flatnonzero(~is_measured)]:
            warnings.append(
                f"Nobody in group {name!r} answered an item that measures {format_names(unmeasured)}, so the"
                " data do not determine that group's proportion of masters."
            )
    if small_groups:
        warnings.append(
            f"These groups have fewer examinees than the {structure.population_parameter_count:,} parameters"
            f" of a distribution of profiles, so their proportions are unreliable:"
            f" {format_names(small_groups)}. Merge groups, or use a structure with fewer parameters."
        )
    return warnings


def have_different_items(structure: ModelStructure, patterns: ResponsePatterns) -> bool:
    """Return whether the groups were given different items. If not, a pooled sample is one population.

    Parameters
    ----------
    structure, patterns
        The model and its sample.

    Returns
    -------
    bool
        False without groups, or if their response rates are within `MAX_RESPONSE_RATE_RANGE`.
    """
    if patterns.group_of_pattern is None:
        return False
    rates = np.array([part.response_rates for part in patterns.groups])[:, structure.steps.depths == 0]
    return bool(np.ptp(rates, axis=0).max() > MAX_RESPONSE_RATE_RANGE)


def pool_patterns(patterns: ResponsePatterns) -> ResponsePatterns:
    """Merge the groups of a sample into one population.

    Parameters
    ----------
    patterns
        The sample.

    Returns
    -------
    ResponsePatterns
        The patterns that the same examinees would have without groups.
    """
    if patterns.group_of_pattern is None:
        return patterns
    pooled = ResponsePatterns.from_ragged(patterns.starts, patterns.codes, patterns.item_count)
    new_indices, squared = pooled.pattern_of_examinee, patterns.squared_weights
    return replace(
        pooled,
        counts=np.bincount(new_indices, patterns.counts).astype(float),
        pattern_of_examinee=new_indices[patterns.pattern_of_examinee],
        squared_weights=None if squared is None else np.bincount(new_indices, squared).astype(float),
    )


def require_unweighted(design: SampleDesign, subject: str, analysis: str) -> None:
    """Refuse an analysis whose reference distributions assume a simple random sample.

    Parameters
    ----------
    design
        The design of a fit's sample.
    subject
        The fit's name in the message.
    analysis
        What is not valid, as a plural noun phrase.

    Raises
    ------
    InputError
        If the sample has sampling weights.
    """
    if design.is_weighted:
        raise InputError(
            f"{subject} was fitted with sampling weights (--weight-column), under which {analysis} are not"
            " valid. Fit it again without weights."
        )
