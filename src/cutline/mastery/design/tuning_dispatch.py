"""The choice between exact evaluation and simulation, for a test that needs tuning."""

from dataclasses import replace
from itertools import count

from cutline.errors import require_fraction
from cutline.mastery.ability_design import Design
from cutline.mastery.design.assurance import require_valid_assurance
from cutline.mastery.design.exposure_control import control_exposure
from cutline.mastery.design.specification import DesignSpecification
from cutline.mastery.rules.bayes import BayesRule
from cutline.mastery.rules.boundaries import TabulatedBayesRule
from cutline.mastery.rules.minimax import Minimax
lazy from cutline.mastery.design.error_targets import tune_to_targets
lazy from cutline.mastery.design.exact.minimax import design_minimax, require_minimax_support
lazy from cutline.mastery.design.exact.plan import find_exact_obstacle
lazy from cutline.mastery.design.exact.search import MAX_ITERATIONS
lazy from cutline.mastery.design.exact.targets import design_to_targets


def tune_test(
    test: Design, specification: DesignSpecification, targets: tuple[float, float] | None
) -> Design:
    """Tune a test to its error targets and its maximum exposure, or compute its minimax rule.

    Parameters
    ----------
    test
        The untuned test.
    specification
        The arguments of `design`.
    targets
        The maximum false-pass and false-fail rates; None for a design from costs.

    Returns
    -------
    Design
        The tuned test; ``test`` itself if it needs no tuning.

    Raises
    ------
    InputError
        If a target or ``assurance`` is invalid, the bank cannot satisfy the targets or ``max_exposure``, or
        the minimax rule does not support a setting.
    """
    tables, rule = test.tables, test.rules.stopping_rule
    seed, progress, assurance = specification.seed, specification.progress, specification.targets.assurance
    iterations = count(1)

    def report_iteration() -> None:
        if progress:
            progress(min(next(iterations), MAX_ITERATIONS - 1), MAX_ITERATIONS)

    if targets is None:
        if isinstance(rule, Minimax):
            return design_minimax(test, report_iteration)
        if specification.constraints.max_exposure < 1:
            return replace(test, rules=control_exposure(tables, test.rules, seed, progress))
        return test

    require_fraction("max_false_pass", targets[0], 0.05)
    require_fraction("max_false_fail", targets[1], 0.05)
    require_valid_assurance(assurance, has_uncertainty=tables.uncertainty is not None)
    if isinstance(rule, Minimax):
        require_minimax_support(tables, has_targets=True)
    if isinstance(rule, Minimax) or _supports_tabulated_rule(test, specification):
        procedure, evidence, optimality = design_to_targets(tables, targets, assurance, report_iteration)
        return replace(test, rules=procedure, evidence=evidence, optimality=optimality)
    # This search also controls exposure.
    procedure, evidence = tune_to_targets(tables, targets, assurance, seed, progress)
    return replace(test, rules=procedure, evidence=evidence)


def _supports_tabulated_rule(test: Design, specification: DesignSpecification) -> bool:
    """Test whether the Bayes rule can be tabulated, and no argument asks for its lookahead instead."""
    algorithms = specification.algorithms
    requests_lookahead = (
        algorithms.lookahead is not None
        or algorithms.horizon is not None
        or test.rules.loss.shape == "linear"
    )
    is_bayes = isinstance(test.rules.stopping_rule, BayesRule | TabulatedBayesRule)
    return is_bayes and not requests_lookahead and find_exact_obstacle(test.tables) is None
