"""The public function `check_hierarchy`, which tests a hierarchy against the saturated model.

`comparison` defines the statistics. A true hierarchy puts the forbidden proportions on the boundary of the
parameter space, where none of them has its chi-square distribution, so the decision uses `bootstrap`. It is
withheld if the testlets that `dependence` suggests could account for a rejection.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.estimation.multistart import (
    MAX_REQUESTED_STARTS,
    FitOptions,
    require_search_options,
    run_multistart,
    transfer_parameters,
)
from cutline.cdm.estimation.optimizer import MAX_ITERATIONS, TOLERANCE, DiagnosisEstimator
from cutline.cdm.fit import build_diagnosis
from cutline.cdm.hierarchy.bootstrap import BOOTSTRAP_TOLERANCE, ParametricBootstrap
from cutline.cdm.hierarchy.cohort_check import compute_cohort_likelihood_ratio
from cutline.cdm.hierarchy.comparison import (
    STATISTIC_KEYS,
    TRANSFER_UNIFORM_MASS,
    NestedModelFits,
    compare_nested_models,
    compute_likelihood_ratio,
    find_forbidden_profiles,
)
from cutline.cdm.hierarchy.dependence import find_local_dependence
from cutline.cdm.hierarchy.graph import Hierarchy
from cutline.cdm.hierarchy.problem import HierarchyProblem, describe_untestable_edges, prepare_problem
from cutline.cdm.hierarchy.result import HierarchyCheck, HierarchyStatistic, compute_bootstrap_p_value
from cutline.cdm.identification import check_identification
from cutline.cdm.profiles import format_profiles
from cutline.cdm.structure import ModelStructure
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.errors import emit_warnings, require_count, require_fraction
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.replication import MAX_WORKERS, ProgressCallback, run_replications
from cutline.numerics.wald import compute_chi_square_p_value

MAX_DRAWS = 100_000


def check_hierarchy(
    fit: Diagnosis | Source,
    hierarchy: Any = None,
    *,
    q: Source = None,
    model: Any = None,
    monotone: bool | None = None,
    sequential: bool = False,
    testlets: Source = None,
    draws: int = 999,
    level: float = 0.05,
    starts: int | None = None,
    draw_starts: int = 1,
    seed: int = 0,
    workers: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
    reading: Reading | None = None,
    progress: ProgressCallback | None = None,
) -> HierarchyCheck:
    """Test a hierarchy against the model that permits every profile.

    Parameters
    ----------
    fit
        The result of `diagnose`, whose data, item models and testlets are used; or scored responses, with
        ``q``. Both models have free proportions, whatever the ``structure`` of the fit.
    hierarchy
        Text, edges, a file or a `Hierarchy`; by default, the hierarchy of ``fit``.
    q, model, monotone, sequential
        As for `diagnose`, and only if ``fit`` is responses. The default is G-DINA without monotonicity.
    testlets
        As for `diagnose`. They replace those of ``fit``.
    draws
        The number of bootstrap samples, at most 100,000. With 0, the result has statistics but no decision.
    level
        The significance level: the accepted probability of rejecting a true hierarchy.
    starts
        The number of starts of the reported fits, as for `diagnose`; at most 1,000.
    draw_starts
        The number of starts of each model in the bootstrap, besides one from the other model's solution; at
        most 1,000.
    seed
        The seed of the starts and the draws.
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
    HierarchyCheck
        The decision, the three statistics and both fits.

    Raises
    ------
    InputError
        If an option or input is invalid, there are more than 14 attributes, or no responses to these items
        could contradict the hierarchy.
    """
    require_count("draws", draws, 0, MAX_DRAWS)
    require_count("draw_starts", draw_starts, 1, MAX_REQUESTED_STARTS)
    require_search_options(starts, seed, max_iterations)
    require_count("workers", workers, 1, MAX_WORKERS, optional=True)
    require_fraction("level", level, 0.05)

    problem = prepare_problem(fit, hierarchy, q, model, monotone, testlets, reading, sequential)
    graph, dataset = problem.hierarchy, problem.dataset
    saturated, hierarchical, patterns = problem.saturated, problem.hierarchical, dataset.patterns
    saturated_identification = check_identification(dataset.q, saturated)
    null_identification = check_identification(dataset.q, hierarchical)
    edge_warnings = describe_untestable_edges(graph, dataset.q, saturated, hierarchical)
    input_warnings = dict.fromkeys(
        (*dataset.warnings, *saturated_identification.problems, *null_identification.problems, *edge_warnings)
    )
    emit_warnings(input_warnings)

    with limit_blas_threads():
        options, rng = FitOptions(starts, TOLERANCE, max_iterations), np.random.default_rng(seed)
        fits = compare_nested_models(
            saturated, hierarchical, patterns, rng, options, extra_start=problem.extra_start
        )
        prerequisites = _rank_prerequisites(problem, fits, max_iterations)
        reference_fits, outcomes = fits, []
        if draws:
            # The draws are compared with a fit of the data by the same procedure as theirs.
            options = FitOptions(draw_starts, BOOTSTRAP_TOLERANCE, max_iterations)
            rng = np.random.default_rng([seed, 1])
            reference_fits = compare_nested_models(saturated, hierarchical, patterns, rng, options)
            null_parameters = reference_fits.hierarchical.best.parameters
            bootstrap = ParametricBootstrap.from_fit(
                null_parameters, saturated, hierarchical, patterns, draw_starts, max_iterations
            )
    if draws:
        outcomes = run_replications(bootstrap, draws, seed, workers, progress)
    draw_table = pd.DataFrame(np.reshape(outcomes, (draws, 4)), columns=[*STATISTIC_KEYS, "converged"])
    draw_table = draw_table.astype({"converged": bool})
    tests, dependence = _summarize_statistics(problem, fits, reference_fits, draw_table), None
    cohort_likelihood_ratio = None
    if (p_value := tests["lr"].p_bootstrap) is not None and p_value <= level:
        with limit_blas_threads():
            dependence = find_local_dependence(problem, fits, rng, options)
            cohort_likelihood_ratio = compute_cohort_likelihood_ratio(problem, fits)

    saturated_fit = build_diagnosis(
        dataset,
        Hierarchy(),
        saturated,
        fits.saturated,
        saturated_identification,
        seed,
        name="The saturated fit",
    )
    null_fit = build_diagnosis(
        dataset,
        graph,
        hierarchical,
        fits.hierarchical,
        null_identification,
        seed,
        name="The hierarchical fit",
    )
    warnings = list(dict.fromkeys((*saturated_fit.warnings, *null_fit.warnings, *edge_warnings)))
    if unconverged_count := int((~draw_table["converged"]).sum()):
        warnings.append(
            f"{unconverged_count:,} of {draws:,} draws reached the iteration limit, and are included with"
            " their last estimates. Increase max_iterations (--max-iterations)."
        )
    emit_warnings(message for message in warnings if message not in input_warnings)
    return HierarchyCheck(
        hierarchy=graph,
        level=level,
        tests=tests,
        forbidden=_tabulate_forbidden_profiles(hierarchical, fits),
        prerequisites=prerequisites,
        bootstrap=draw_table,
        saturated=saturated_fit,
        hierarchical=null_fit,
        seed=seed,
        warnings=tuple(warnings),
        dependence=dependence,
        cohort_likelihood_ratio=cohort_likelihood_ratio,
    )


def _summarize_statistics(
    problem: HierarchyProblem,
    fits: NestedModelFits,
    reference_fits: NestedModelFits,
    draw_table: pd.DataFrame,
) -> dict[str, HierarchyStatistic]:
    """Return the statistics of ``fits``, with bootstrap p-values for those of ``reference_fits``."""
    wald_df = len(problem.saturated.profiles) - len(problem.hierarchical.profiles)
    dfs = wald_df, wald_df, problem.saturated.parameter_count - problem.hierarchical.parameter_count
    matrix_states = fits.xpd.matrix_status, fits.observed.matrix_status, None
    tests = {}
    for key, value, compared, df, matrix_state in zip(
        STATISTIC_KEYS, fits.statistics, reference_fits.statistics, dfs, matrix_states, strict=True
    ):
        draws = draw_table[key].to_numpy()
        p_bootstrap, interval = compute_bootstrap_p_value(compared, draws) if value >= 0 else (None, None)
        tests[key] = HierarchyStatistic(
            statistic=None if math.isnan(value) else value,
            df=df,
            p_chi_square=compute_chi_square_p_value(value, df),
            p_bootstrap=p_bootstrap,
            interval=interval,
            compared=None if math.isnan(compared) else compared,
            valid_draws=int(np.count_nonzero(draws >= 0)),
            matrix=matrix_state,
        )
    return tests


def _tabulate_forbidden_profiles(hierarchical: ModelStructure, fits: NestedModelFits) -> pd.DataFrame:
    """Return the table `HierarchyCheck.forbidden`."""
    profiles = find_forbidden_profiles(hierarchical)
    proportions = fits.saturated.best.parameters.proportions[profiles]
    table = pd.DataFrame(
        {"profile": format_profiles(profiles, hierarchical.attribute_count), "proportion": proportions}
    )
    for suffix, test in (("xpd", fits.xpd), ("obs", fits.observed)):
        variances = np.zeros(len(profiles)) if test.covariance is None else np.diag(test.covariance)
        standard_errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        table[f"se_{suffix}"] = standard_errors
        table[f"z_{suffix}"] = proportions / standard_errors
    return table


def _rank_prerequisites(
    problem: HierarchyProblem, fits: NestedModelFits, max_iterations: int
) -> pd.DataFrame:
    """Rank the edges by the likelihood ratio of imposing each alone, which needs no matrix inverse."""
    edges, dataset, saturated = problem.hierarchy.edges, problem.dataset, problem.saturated
    saturated_parameters, null_parameters = fits.saturated.best.parameters, fits.hierarchical.best.parameters
    rows = []
    for edge in edges:
        edge_model = saturated.with_profiles(Hierarchy([edge]).profiles(dataset.q.attributes))
        edge_fit = fits.hierarchical
        if len(edges) > 1:
            starts = [
                transfer_parameters(saturated_parameters, saturated, edge_model, TRANSFER_UNIFORM_MASS),
                transfer_parameters(null_parameters, problem.hierarchical, edge_model, TRANSFER_UNIFORM_MASS),
            ]
            estimator, rng = DiagnosisEstimator(edge_model, dataset.patterns), np.random.default_rng(0)
            edge_fit = run_multistart(estimator, rng, 1, starts, max_iterations=max_iterations)
        violators = float(saturated_parameters.proportions[find_forbidden_profiles(edge_model)].sum())
        likelihood_ratio = min(compute_likelihood_ratio(fits.saturated, edge_fit), fits.likelihood_ratio)
        rows.append((*edge, violators, likelihood_ratio))
    table = pd.DataFrame(rows, columns=["prerequisite", "attribute", "violators", "lr"])
    return table.sort_values(["lr", "violators"], ascending=False, ignore_index=True)
