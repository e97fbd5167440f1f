"""The public function `discover`, which selects a hierarchy and measures its stability by resampling."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from cutline.cdm.cohorts import separate_cohorts
from cutline.cdm.dataset import load_dataset
from cutline.cdm.estimation.multistart import require_search_options, run_multistart
from cutline.cdm.estimation.optimizer import MAX_ITERATIONS, TOLERANCE, DiagnosisEstimator
from cutline.cdm.fit import build_diagnosis
from cutline.cdm.hierarchy.graph import Hierarchy
from cutline.cdm.hierarchy.testing import (
    MAX_DRAWS,
    check_hierarchy,
)
from cutline.cdm.identification import check_identification
from cutline.cdm.qmatrix import QMatrix, read_qmatrix
from cutline.cdm.structure import ModelStructure
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.discovery.criteria import CRITERIA
from cutline.discovery.local_search import LocalSearch, ScoredOrder, build_start
from cutline.discovery.partial_orders import (
    EMPTY_ORDER,
    Preorder,
    convert_to_hierarchy,
    format_difference,
    format_order,
    list_permitted_profiles,
    list_tied_groups,
    remove_ties,
)
from cutline.discovery.pruning import MIN_ADVANTAGE, OrderPruner, RelationComparison, select_resampled_order
from cutline.discovery.result import Discovery
from cutline.discovery.unidimensional import compare_with_one_ability, is_one_ability_preferred
from cutline.errors import InputError, emit_warnings, require_choice, require_count, require_fraction
from cutline.numerics.arrays import Ints
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.replication import MAX_WORKERS, ProgressCallback, run_replications

MAX_SEARCH_ATTRIBUTES = 10
MAX_ALTERNATIVES = 4
"""The number of candidates that are reported besides the selected one."""
MIN_SPLIT_EXAMINEES = 50
"""The minimum size of each part of a split sample."""
RELATION_RANKS = {"direct": 0, "tied": 1, "implied": 2, "no": 3}
"""The sort order of the column ``found`` of `Discovery.support`."""


def discover(
    responses: Source,
    q: Source,
    *,
    model: Any = "gdina",
    monotone: bool = False,
    sequential: bool = False,
    testlets: Source = None,
    criterion: str = "evidence",
    draws: int = 100,
    split: float | None = None,
    test_draws: int = 999,
    starts: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
    reading: Reading | None = None,
    progress: ProgressCallback | None = None,
) -> Discovery:
    """Estimate which attributes are prerequisites of which.

    An edge or a tie is reported only if the data prefer it to correlated attributes without it, and none is
    reported if one continuous ability fits better than the attributes.

    Parameters
    ----------
    responses, q, model, monotone, sequential, testlets
        As for `diagnose`. The Q-matrix must have 2 to 10 attributes.
    criterion
        ``evidence`` (an approximate marginal likelihood), ``bic`` or ``aic``.
    draws
        The number of resamples of the examinees, at most 100,000. Each is searched anew, to measure each
        edge's support.
    split
        The proportion of examinees to hold out of the search. The selected hierarchy is tested on them.
    test_draws
        The number of bootstrap samples of that test, at most 100,000.
    starts
        The number of starts of the saturated fit and of that test, as for `diagnose`; at most 1,000.
    seed
        The seed of the starts, the split and the draws, below 2**63.
    workers
        The number of processes for the draws, at most 1,024; by default, one for each core. It does not
        affect the result.
    max_iterations
        The maximum number of E-steps for each start, at most 1,000,000.
    reading
        Options for reading the input tables.
    progress
        Called with the number of completed draws and their total.

    Returns
    -------
    Discovery
        The selected hierarchy, the support of its edges, and the closest alternatives.

    Raises
    ------
    InputError
        If an option or input is invalid, or ``split`` leaves fewer than 50 examinees in either part.
    """
    require_choice("criterion", criterion, CRITERIA)
    require_count("draws", draws, 0, MAX_DRAWS)
    require_count("test_draws", test_draws, 0, MAX_DRAWS)
    require_search_options(starts, seed, max_iterations)
    require_count("workers", workers, 1, MAX_WORKERS, optional=True)
    if split is not None:
        require_fraction("split", split, 0.5)
    q_matrix = read_qmatrix(q, reading)
    _validate_attribute_count(q_matrix)
    dataset, saturated = load_dataset(
        responses, q_matrix, Hierarchy(), model, monotone, reading, testlets=testlets, sequential=sequential
    )
    q_matrix, item_models, names = dataset.q, saturated.item_models, q_matrix.attributes
    testlet_of_item = q_matrix.select_item_values(saturated.testlet_names)
    held_out = None
    if split is not None:
        searched, held_out = _split_examinees(dataset.responses, split, seed)
        full_sample_warnings = dataset.warnings
        dataset, saturated = load_dataset(
            searched, q_matrix, Hierarchy(), item_models, monotone, None, testlets=testlet_of_item
        )
        dataset = replace(dataset, warnings=(*full_sample_warnings, *dataset.warnings))
    if separate_cohorts(dataset, saturated).design.has_inferred_groups:
        warning = (
            "Cohorts that were given different items differ in their attributes, and the search treats them"
            " as one population, which can hide prerequisites. Confirm the result in each cohort's responses."
        )
        dataset = replace(dataset, warnings=(*dataset.warnings, warning))
    identification, patterns = check_identification(dataset.q, saturated), dataset.patterns
    input_warnings = (*dataset.warnings, *identification.problems)
    emit_warnings(input_warnings)

    with limit_blas_threads():
        estimator, rng = DiagnosisEstimator(saturated, patterns), np.random.default_rng(seed)
        saturated_fit = run_multistart(estimator, rng, starts, max_iterations=max_iterations)
        search = LocalSearch(saturated, saturated_fit.best.parameters, patterns, criterion, max_iterations)
        searched_orders = search.search_orders(patterns)
        pruner = OrderPruner(search, patterns, searched_orders)
        order, comparisons = pruner.prune_order()
        candidates = _select_candidates(search, searched_orders, order)
        best = candidates[0]
        diagnosis_fits = {"attributes": best, "attributes, higher-order": pruner.fit_order(order, best)}
        step_responses = dataset.q.split_responses(dataset.responses)
        models = compare_with_one_ability(diagnosis_fits, step_responses, saturated.testlet_names)
    diagnosis = build_diagnosis(
        dataset, Hierarchy(), saturated, saturated_fit, identification, seed, name="The saturated fit"
    )
    warnings = list(diagnosis.warnings)
    if not best.estimate.convergence.converged:
        warnings.append(
            f"The best candidate reached the iteration limit ({max_iterations:,}). Increase max_iterations"
            " (--max-iterations)."
        )
    emit_warnings(warnings[len(input_warnings) :])
    search_resample = partial(select_resampled_order, search)
    resampled_orders = run_replications(search_resample, draws, seed, workers, progress) if draws else []

    unidimensional_preferred = is_one_ability_preferred(models)
    reported_order = EMPTY_ORDER if unidimensional_preferred else order
    hierarchy, confirmation = convert_to_hierarchy(reported_order, names), None
    if held_out is not None and hierarchy.edges:
        confirmation = check_hierarchy(
            held_out,
            hierarchy,
            q=q_matrix,
            model=item_models,
            monotone=monotone,
            testlets=testlet_of_item,
            draws=test_draws,
            starts=starts,
            seed=seed,
            workers=workers,
            max_iterations=max_iterations,
            progress=progress,
        )
        warnings += [message for message in confirmation.warnings if message not in warnings]
    return Discovery(
        hierarchy=hierarchy,
        indistinguishable=list_tied_groups(reported_order, names),
        unidimensional_preferred=unidimensional_preferred,
        models=models,
        conditional_hierarchy=convert_to_hierarchy(order, names),
        comparisons=_tabulate_comparisons(comparisons, names),
        undetermined=_find_undetermined_edges(saturated, best.order, names),
        support=_tabulate_support(best.order, resampled_orders, names),
        candidates=_tabulate_candidates(candidates, resampled_orders, names),
        criterion=criterion,
        people=int(patterns.examinee_count),
        draws=draws,
        held_out=() if held_out is None else tuple(held_out.persons),
        confirmation=confirmation,
        seed=seed,
        warnings=tuple(warnings),
    )


def _validate_attribute_count(q: QMatrix) -> None:
    """Raise `InputError` unless ``q`` has from 2 to `MAX_SEARCH_ATTRIBUTES` attributes."""
    count = len(q.attributes)
    if not 2 <= count <= MAX_SEARCH_ATTRIBUTES:
        remedy = "Search a subset of them, with its items." if count > 1 else "Add an attribute."
        raise InputError(
            f"Discovery requires 2 to {MAX_SEARCH_ATTRIBUTES} attributes, and {q.source} has {count}."
            f" {remedy}"
        )


def _split_examinees(responses: Responses, proportion: float, seed: int) -> tuple[Responses, Responses]:
    """Divide the examinees who have a response at random into a search part and a held-out part."""
    indices = np.random.default_rng([seed, 2]).permutation(np.flatnonzero(responses.answered))
    held_out_count = round(proportion * len(indices))
    searched_count = len(indices) - held_out_count
    if min(held_out_count, searched_count) < MIN_SPLIT_EXAMINEES:
        raise InputError(
            f"split {proportion:g} leaves {searched_count:,} examinees for the search and {held_out_count:,}"
            f" for the test, but each part needs at least {MIN_SPLIT_EXAMINEES}. Change or omit split."
        )

    def select_part(part_indices: Ints, label: str) -> Responses:
        """Select examinees in their original order, without repeating the reader's warnings."""
        part = responses.select_examinees(np.sort(part_indices))
        return replace(part, source=f"the {label} part of {responses.source}", notes=())

    return select_part(indices[held_out_count:], "searched"), select_part(
        indices[:held_out_count], "held-out"
    )


def _select_candidates(
    search: LocalSearch, searched: list[ScoredOrder], order: Preorder
) -> list[ScoredOrder]:
    """Return the fit of the pruned ``order`` and then the best other ``searched`` ones, at full precision."""
    fit_of_order = {scored.order: scored for scored in searched}
    selected = fit_of_order.pop(order, None)
    if selected is None:
        start = build_start(search.get_structure(order), searched[0], fit_of_order[EMPTY_ORDER])
        selected = search.fit_order(order, start, search.patterns)
    distinct = _deduplicate_models([selected, *fit_of_order.values()], search.saturated)
    # Refitting can change the ranking, so it includes twice as many alternatives as are reported.
    best, *alternatives = (
        search.fit_order(scored.order, scored.estimate.parameters, search.patterns, tolerance=TOLERANCE)
        for scored in distinct[: 2 * MAX_ALTERNATIVES + 1]
    )
    alternatives.sort(key=lambda scored: scored.criterion)
    return [best, *alternatives[:MAX_ALTERNATIVES]]


def _deduplicate_models(ranked: Sequence[ScoredOrder], saturated: ModelStructure) -> list[ScoredOrder]:
    """Of orders that define the same model, retain ``ranked[0]`` or else the one with the fewest pairs."""
    retained: dict[tuple[frozenset[int], int], ScoredOrder] = {}
    for scored in (ranked[0], *sorted(ranked[1:], key=lambda scored: len(scored.order))):
        classes = frozenset(saturated.equivalence_classes[scored.structure.profiles])
        retained.setdefault((classes, scored.parameter_count), scored)
    return [scored for scored in ranked if scored in retained.values()]


def _find_undetermined_edges(
    saturated: ModelStructure, order: Preorder, names: Sequence[str]
) -> list[tuple[str, str]]:
    """Return the edges outside ``order`` that forbid only profiles equivalent to permitted ones."""
    classes, edges = saturated.equivalence_classes, []
    for source, target in permutations(range(len(names)), 2):
        if (source, target) not in order:
            permitted = list_permitted_profiles(frozenset({(source, target)}), len(names))
            if set(classes[permitted]) == set(classes):
                edges.append((names[source], names[target]))
    return edges


def _tabulate_comparisons(comparisons: Sequence[RelationComparison], names: Sequence[str]) -> pd.DataFrame:
    """Return the table `Discovery.comparisons`, by descending advantage."""
    rows = [
        ((" = " if is_tie else " -> ").join(names[index] for index in pair), advantage)
        for pair, is_tie, advantage, _ in comparisons
    ]
    table = pd.DataFrame(rows, columns=["relation", "advantage"]).astype({"advantage": float})
    table["supported"] = table["advantage"] >= MIN_ADVANTAGE
    return table.sort_values("advantage", ascending=False, kind="stable", ignore_index=True)


def _tabulate_support(
    order: Preorder, resampled_orders: Sequence[Preorder], names: Sequence[str]
) -> pd.DataFrame:
    """Return the table `Discovery.support` for the selected ``order``."""
    edge_counts = Counter(pair for resampled in resampled_orders for pair in remove_ties(resampled))
    tie_counts = Counter(
        pair for resampled in resampled_orders for pair in resampled - remove_ties(resampled)
    )
    strict_pairs, direct_edges = remove_ties(order), convert_to_hierarchy(order, names).edges
    rows = []
    for pair in permutations(range(len(names)), 2):
        edge = names[pair[0]], names[pair[1]]
        if pair in strict_pairs:
            rows.append((*edge, "direct" if edge in direct_edges else "implied", edge_counts[pair]))
        elif pair in order and pair[0] < pair[1]:
            rows.append((*edge, "tied", tie_counts[pair]))
        elif edge_counts[pair] and pair not in order:
            rows.append((*edge, "no", edge_counts[pair]))
    table = pd.DataFrame(rows, columns=["prerequisite", "attribute", "found", "support"])
    table["support"] = table["support"].astype(float) / (len(resampled_orders) or math.nan)
    table = table.sort_values("support", ascending=False, kind="stable")
    return table.sort_values(
        "found", key=lambda relations: relations.map(RELATION_RANKS), kind="stable", ignore_index=True
    )


def _tabulate_candidates(
    candidates: Sequence[ScoredOrder], resampled_orders: Sequence[Preorder], names: Sequence[str]
) -> pd.DataFrame:
    """Return the table `Discovery.candidates`; ``candidates[0]`` is the selected order."""
    best = candidates[0]
    return pd.DataFrame(
        {
            "hierarchy": format_order(scored.order, names),
            "difference": format_difference(scored.order, best.order, names) or "(selected)",
            "log_likelihood": scored.estimate.log_likelihood,
            "n_parameters": scored.parameter_count,
            "criterion": scored.criterion,
            "behind": scored.criterion - best.criterion,
            "chosen": resampled_orders.count(scored.order) / (len(resampled_orders) or math.nan),
        }
        for scored in candidates
    )
