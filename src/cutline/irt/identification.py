"""Identification of testlet variances from the administration design of a pilot.

A *stage* is a testlet or a stand-alone item. Two stages are adjacent in the co-administration graph if some
examinee responded to both. With free slopes, an edge identifies only the product of the two stages'
correlations with ability. These products identify the individual correlations only in a connected component
with a cycle of odd length, such as the triangle from an examinee who took three stages. With a common slope,
one edge suffices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.sparse import coo_array, csr_array
lazy from scipy.sparse.csgraph import connected_components

from cutline.data.responses import Responses
from cutline.errors import format_names
from cutline.irt.stages import group_stages
from cutline.numerics.arrays import Bools, Ints


@dataclass(frozen=True, eq=False)
class CoadministrationGraph:
    """A graph whose vertices are sets of items, adjacent if some examinee responded to both sets.

    Parameters
    ----------
    component_labels
        The label of each vertex's connected component.
    has_odd_cycle
        Whether the vertex's component contains a cycle of odd length.
    side_labels
        In a component without such a cycle, which is bipartite, a label of the vertex's side.
    has_item_pair
        Whether some examinee responded to two items of the vertex's set.
    """

    component_labels: Ints
    has_odd_cycle: Bools
    side_labels: Ints
    has_item_pair: Bools

    @classmethod
    def from_responses(cls, responses: Responses, item_sets: Sequence[Sequence[int]]) -> Self:
        """Analyze the pattern of missing responses.

        Parameters
        ----------
        responses
            The responses. Their scores are ignored.
        item_sets
            A partition of the item indices.

        Returns
        -------
        CoadministrationGraph
            The graph with one vertex per set.
        """
        set_count = len(item_sets)
        set_sizes = np.array([len(item_indices) for item_indices in item_sets])
        examinee_count, item_count = len(responses.persons), len(responses.items)
        if responses.answered.max() == item_count:  # The graph is complete, and SciPy need not be imported.
            has_odd_cycle = np.full(set_count, set_count > 2)
            side_labels = np.where(has_odd_cycle, 0, np.arange(set_count))
            return cls(np.zeros(set_count, int), has_odd_cycle, side_labels, set_sizes > 1)

        item_of_response = responses.codes.item_of_code.take(responses.answers)
        is_administered = csr_array(
            (np.ones(len(item_of_response), np.int32), item_of_response, responses.starts),
            (examinee_count, item_count),
        )
        membership = (np.concatenate(item_sets), np.repeat(np.arange(set_count), set_sizes))
        response_counts = is_administered @ csr_array((np.ones(item_count, np.int32), membership))
        has_item_pair = (
            np.bincount(response_counts.indices[response_counts.data > 1], minlength=set_count) > 0
        )

        # In the bipartite double cover, each vertex has two copies and every edge joins unlike copies. The
        # copies of a vertex are connected exactly if its component has an odd cycle.
        sources, targets = _list_spanning_edges(response_counts.indptr, response_counts.indices)
        cover_edges = (np.concatenate((sources, targets)), np.concatenate((targets, sources)) + set_count)
        cover = coo_array((np.ones(2 * len(sources), bool), cover_edges), (2 * set_count, 2 * set_count))
        labels, copy_labels = connected_components(cover, directed=False)[1].reshape(2, set_count)
        return cls(np.minimum(labels, copy_labels), labels == copy_labels, labels, has_item_pair)

    @cached_property
    def components(self) -> list[Ints]:
        """The vertices of each connected component, in order of decreasing size."""
        order = np.argsort(self.component_labels, kind="stable")
        boundaries = np.flatnonzero(np.diff(self.component_labels[order])) + 1
        return sorted(np.split(order, boundaries), key=len, reverse=True)


def _list_spanning_edges(starts: Ints, vertices: Ints) -> tuple[Ints, Ints]:
    """Return edges that have the connectivity and odd cycles of the cliques ``vertices[starts[i]:...]``.

    Each clique is replaced by a path through its vertices, plus one edge that closes a triangle.
    """
    clique_sizes = np.diff(starts)
    has_successor = np.ones(len(vertices), bool)
    has_successor[starts[1:][clique_sizes > 0] - 1] = False
    triangle_starts = starts[:-1][clique_sizes > 2]
    sources = np.concatenate((vertices[has_successor], vertices[triangle_starts]))
    targets = np.concatenate((vertices[1:][has_successor[:-1]], vertices[triangle_starts + 2]))
    return sources, targets


def generate_connectivity_warnings(responses: Responses) -> Iterator[str]:
    """Warn if some items share a scale with the others only under the assumption of equivalent groups.

    Parameters
    ----------
    responses
        The responses to be calibrated.

    Yields
    ------
    str
        One message if the co-administration graph of the items is disconnected.
    """
    item_sets = [[item] for item in range(len(responses.items))]
    components = CoadministrationGraph.from_responses(responses, item_sets).components
    if len(components) > 1:
        smallest_names = [responses.items[item] for item in components[-1]]
        yield (
            f"The items fall into {len(components):,} sets with no person in common; the smallest is"
            f" {format_names(smallest_names)}. Their difficulties are on one scale only if the sets were"
            " given out at random, to equally able groups. Otherwise add items that link them."
        )


def find_estimable_testlets(
    responses: Responses,
    item_testlets: list[str],
    has_free_slopes: bool,
    common_variance: bool,
    warnings: list[str],
) -> tuple[dict[str, Ints], Ints]:
    """Determine which testlet variances are identified, and which must be constrained to be equal.

    Parameters
    ----------
    responses
        The responses to be calibrated.
    item_testlets
        The testlet name of each item; empty for a stand-alone item.
    has_free_slopes
        Whether each item has its own slope.
    common_variance
        Whether all testlets are to share one variance.
    warnings
        A list to which a message is appended for each kind of constraint that is imposed.

    Returns
    -------
    testlets : dict
        The item indices of each testlet whose variance is estimated. The other variances are fixed at 0.
    variance_groups : numpy.ndarray
        A stage index for each of those testlets. Testlets with equal values share a variance.
    """
    stages = group_stages(responses.items, item_testlets)
    testlets = [name for name, item_indices in stages.items() if len(item_indices) > 1]
    if not testlets:
        return {}, np.empty(0, int)
    if len(stages) == 1:
        warnings.append(
            "All items are in one testlet, so its effect cannot be told from ability. Its variance is fixed"
            " at 0, and ability means ability on this testlet."
        )
        return {}, np.empty(0, int)

    graph = CoadministrationGraph.from_responses(responses, list(stages.values()))
    stage_names = list(stages)
    group_of_testlet = {stage_names[stage]: int(stage) for stage in np.flatnonzero(graph.has_item_pair)}
    unpaired = [name for name in testlets if name not in group_of_testlet]
    confounded: list[str] = []
    tied: list[str] = []
    is_identified_by_common_slope = not has_free_slopes and len(graph.components[0]) > 1
    for component in graph.components:
        if graph.has_odd_cycle[component[0]] or is_identified_by_common_slope:
            continue
        testlet_stages = component[graph.has_item_pair[component]]
        names = [stage_names[stage] for stage in testlet_stages]
        if len(set(graph.side_labels[testlet_stages])) == 2:
            tied += names
            group_of_testlet |= dict.fromkeys(names, int(testlet_stages[0]))
        else:
            confounded += names
    if common_variance and len(confounded) < len(group_of_testlet):
        # One testlet that identifies the common variance suffices.
        return {name: np.array(stages[name]) for name in testlets}, np.zeros(len(testlets), int)

    warnings += _describe_constraints(unpaired, confounded, tied, len(stages), has_free_slopes)
    for name in confounded:
        del group_of_testlet[name]
    variance_groups = np.array(list(group_of_testlet.values()), int)
    return {name: np.array(stages[name]) for name in group_of_testlet}, variance_groups


def _describe_constraints(
    unpaired: list[str], confounded: list[str], tied: list[str], stage_count: int, has_free_slopes: bool
) -> Iterator[str]:
    """Yield the warnings for testlets whose variances are fixed at 0 or constrained to be equal."""
    if unpaired:
        yield (
            f"Nobody answered two items of testlet {format_names(unpaired)}, so its variance is fixed at 0."
            " Give testlets whole in the pilot."
        )
    if confounded:
        required_stages = "two other testlets" if has_free_slopes else "another testlet"
        yield (
            f"The effect of testlet {format_names(confounded)} cannot be told from ability, so its variance"
            " is fixed at 0 and a test will overrate its evidence. Have some people answer it with"
            f" {required_stages} or stand-alone items."
        )
    if tied and stage_count == 2:
        yield (
            "With only two testlets and free slopes, separate variances cannot be told apart, so one"
            " common variance is estimated. It fits exactly as well."
        )
    elif tied:
        yield (
            f"Testlets {format_names(tied)} were given only in pairs that cannot tell their variances apart,"
            " so linked ones share a variance. Have some people answer three, or use the Rasch model."
        )
