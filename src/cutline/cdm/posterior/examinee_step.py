"""The update of every examinee's profile and testlet effects, given the model's parameters.

An examinee gets three kinds of Metropolis proposal: another profile drawn from the proportions, which can
cross profiles that nobody has; the reversal of each attribute in turn; and for each testlet, another node of
its effect drawn from the prior. The cost is linear in the responses and the attributes, not in the profiles.
"""

import math
from typing import NamedTuple

import numpy as np

from cutline.cdm.estimation.binary_codes import CORRECT, INCORRECT, decode_item, encode_score, stack_by_code
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.profiles import build_attribute_masks
from cutline.cdm.structure import ModelStructure
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import kernel


class _SampleTables(NamedTuple):
    """The responses and the model, as the kernel reads them."""

    pattern_of_examinee: Ints
    starts: Ints
    """Shape (1 + attributes, patterns + 1): rows of ``codes`` with all responses, then by attribute."""
    codes: Ints
    offsets: Ints
    """Shape (profiles, codes): the flat index of the code's cell and score, at node 0, in a table by cell."""
    neighbors: Ints
    """Shape (profiles, attributes): the profile with the attribute reversed, or -1 if it is forbidden."""
    testlet_of_code: Ints
    """The column of the nodes; a stand-alone item has the last, which is always 0."""


class ExamineeStep:
    """The current profiles and testlet effects of a chain.

    Parameters
    ----------
    structure
        The model.
    patterns
        The calibration sample.

    Attributes
    ----------
    response_counts
        The responses by cell, score and node of the testlet effect; node 0 for a stand-alone item.
    profile_counts
        The number of examinees with each profile. In both, an examinee has the mean weight of their pattern.
    """

    def __init__(self, structure: ModelStructure, patterns: ResponsePatterns) -> None:
        starts, codes = [patterns.starts.astype(np.int64)], [patterns.codes]
        for column in structure.q.T:
            is_relevant = column[decode_item(patterns.codes)]
            starts.append(
                starts[-1][-1] + np.cumulative_sum(is_relevant, include_initial=True)[patterns.starts]
            )
            codes.append(patterns.codes[is_relevant])
        reversed_profiles = structure.profiles[:, None] ^ build_attribute_masks(structure.attribute_count)
        is_permitted = np.isin(reversed_profiles, structure.profiles)
        column_count = len(structure.testlets) + 1
        self._node_weights = structure.effect_grid.weights
        cell_scores = stack_by_code(
            *(encode_score(structure.cell_indices, score) for score in (INCORRECT, CORRECT))
        )
        self._tables = _SampleTables(
            pattern_of_examinee=patterns.pattern_of_examinee.astype(np.uint32),
            starts=np.array(starts, np.uint64),
            codes=np.concatenate(codes).astype(np.uint32),
            offsets=np.ascontiguousarray(len(self._node_weights) * cell_scores.T, np.uint32),
            neighbors=np.where(is_permitted, structure.profiles.searchsorted(reversed_profiles), -1),
            testlet_of_code=(structure.testlet_of_item % column_count)[
                patterns.response_codes.item_of_code
            ].astype(np.uint32),
        )
        examinee_count = len(patterns.pattern_of_examinee)
        mean_weights = patterns.counts / np.bincount(patterns.pattern_of_examinee)
        self._weights = mean_weights[patterns.pattern_of_examinee]
        self._profiles = np.zeros(examinee_count, np.int64)
        self._nodes = np.zeros((examinee_count, column_count), np.uint32)
        self._nodes[:, :-1] = len(self._node_weights) // 2
        self._node_ratios = np.empty(column_count)
        self.response_counts = np.zeros((structure.cell_count, 2, len(self._node_weights)))
        self.profile_counts = np.zeros(len(structure.profiles))

    def update_examinees(self, probabilities: Floats, proportions: Floats, rng: np.random.Generator) -> None:
        """Update every examinee once, and count their profiles and responses.

        Parameters
        ----------
        probabilities
            The result of `tabulate_effect_probabilities`.
        proportions
            The proportion of each profile.
        rng
            The source of the proposals and the acceptance thresholds.
        """
        examinee_count, testlet_count = len(self._nodes), self._nodes.shape[1] - 1
        log_probabilities = np.log(probabilities).ravel()
        proposals = _draw_categories(proportions, (examinee_count,), rng)
        tolerances = rng.standard_exponential((examinee_count, len(self._tables.starts)))
        _update_profiles(
            self._tables,
            log_probabilities,
            np.log(proportions),
            proposals,
            tolerances,
            self._nodes,
            self._profiles,
        )
        if testlet_count:
            proposals = _draw_categories(self._node_weights, (examinee_count, testlet_count), rng)
            tolerances = rng.standard_exponential(proposals.shape)
            _update_nodes(
                self._tables,
                log_probabilities,
                proposals,
                tolerances,
                self._profiles,
                self._nodes,
                self._node_ratios,
            )
        self.response_counts[:] = self.profile_counts[:] = 0
        _count_responses(
            self._tables,
            self._weights,
            self._profiles,
            self._nodes,
            self.response_counts.ravel(),
            self.profile_counts,
        )


def _draw_categories(probabilities: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Ints:
    """Draw independent indices. Shuffling multinomial counts is faster than `Generator.choice`."""
    indices = np.arange(len(probabilities)).repeat(rng.multinomial(math.prod(shape), probabilities))
    rng.shuffle(indices)
    return indices.reshape(shape)


@kernel
def _update_profiles(
    tables: _SampleTables,
    log_probabilities: Floats,
    log_proportions: Floats,
    proposals: Ints,
    tolerances: Floats,
    nodes: Ints,
    profiles: Ints,
) -> None:
    """Update ``profiles``. A log ratio above ``-tolerance`` is accepted."""
    starts, codes, has_testlets = tables.starts, tables.codes, nodes.shape[1] > 1
    for examinee in range(len(profiles)):
        pattern, profile = tables.pattern_of_examinee[examinee], profiles[examinee]
        for row in range(len(starts)):
            proposal = tables.neighbors[profile, row - 1] if row else proposals[examinee]
            if proposal < 0:
                continue
            ratio = log_proportions[proposal] - log_proportions[profile] if row else 0.0
            new_offsets, old_offsets = tables.offsets[proposal], tables.offsets[profile]
            index, stop = starts[row, pattern], starts[row, pattern + 1]
            while index < stop:
                code = codes[index]
                node = nodes[examinee, tables.testlet_of_code[code]] if has_testlets else np.uint32(0)
                ratio += (
                    log_probabilities[new_offsets[code] + node] - log_probabilities[old_offsets[code] + node]
                )
                index += np.uint64(1)
            profile = proposal if ratio > -tolerances[examinee, row] else profile
        profiles[examinee] = profile


@kernel
def _update_nodes(
    tables: _SampleTables,
    log_probabilities: Floats,
    proposals: Ints,
    tolerances: Floats,
    profiles: Ints,
    nodes: Ints,
    ratios: Floats,
) -> None:
    """Update ``nodes`` as `_update_profiles` does profiles. ``ratios`` is scratch space for one examinee."""
    testlet_count = proposals.shape[1]
    for examinee in range(len(profiles)):
        pattern, offsets = tables.pattern_of_examinee[examinee], tables.offsets[profiles[examinee]]
        for column in range(testlet_count):
            ratios[column] = tolerances[examinee, column]
        for index in range(tables.starts[0, pattern], tables.starts[0, pattern + 1]):
            code = tables.codes[index]
            testlet = tables.testlet_of_code[code]
            if testlet < testlet_count:
                ratios[testlet] += log_probabilities[offsets[code] + proposals[examinee, testlet]]
                ratios[testlet] -= log_probabilities[offsets[code] + nodes[examinee, testlet]]
        for column in range(testlet_count):
            if ratios[column] > 0:
                nodes[examinee, column] = proposals[examinee, column]


@kernel
def _count_responses(
    tables: _SampleTables,
    weights: Floats,
    profiles: Ints,
    nodes: Ints,
    response_counts: Floats,
    profile_counts: Floats,
) -> None:
    """Add every examinee to ``profile_counts``, and their responses to the flat ``response_counts``."""
    has_testlets = nodes.shape[1] > 1
    for examinee in range(len(profiles)):
        pattern, offsets = tables.pattern_of_examinee[examinee], tables.offsets[profiles[examinee]]
        weight = weights[examinee]
        profile_counts[profiles[examinee]] += weight
        for index in range(tables.starts[0, pattern], tables.starts[0, pattern + 1]):
            code = tables.codes[index]
            node = nodes[examinee, tables.testlet_of_code[code]] if has_testlets else np.uint32(0)
            response_counts[offsets[code] + node] += weight
