"""The lattice of one test, and the conversion of rules on it to procedures and reported figures."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from cutline.mastery.design.exact.criteria import DesignProblem, build_point_functionals
from cutline.mastery.design.exact.induction import FAIL, LENGTH, PASS, build_free_limits, evaluate_rule
from cutline.mastery.design.exact.lattice import ScoreLattice, compute_hypothesis_distance, compute_latent_sd
from cutline.mastery.design.exact.plan import find_stage_order
from cutline.mastery.design.exact.search import SearchResult
from cutline.mastery.design.simulation_runs import MIN_ERROR_RATE, DesignPerformance, build_error_weights
from cutline.mastery.loss import Loss
from cutline.mastery.optimality import Optimality
from cutline.mastery.priors import Beta, Normal
from cutline.mastery.rules.boundaries import TabulatedBayesRule
from cutline.mastery.rules.minimax import Minimax
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.interpolation import build_stencils

SEARCH_ABILITY_COUNT, REPORT_ABILITY_COUNT = 61, 1_201
"""The numbers of abilities over which a maximum is taken: in the search, and for the reported figure."""
_RANGE_SDS = 4
_MAX_SD_LOGITS = 5
_EDGE_OFFSET = 1e-9
"""The loss jumps at the edges of an indifference region, so its maximum is just outside them."""
_MIN_PRIOR_PROBABILITY = 5e-5


@dataclass(frozen=True, eq=False)
class ExactModel:
    """A test that `find_exact_obstacle` accepts.

    Parameters
    ----------
    tables
        The test, with the prior over which its length and population error rates are reported.
    lattice
        Its scores. Under a minimax rule they are tabulated on a grid that does not depend on that prior.
    """

    tables: AbilityTables
    lattice: ScoreLattice

    @classmethod
    def from_tables(cls, tables: AbilityTables) -> Self:
        """Find the order of stages, and build the lattice.

        Parameters
        ----------
        tables
            The test.

        Returns
        -------
        ExactModel
            The model.
        """
        procedure, lattice_tables = tables.rules, tables
        if not procedure.stopping_rule.uses_prior:
            # A table of items on another scale states no SD, so the slopes also determine the unit.
            logit = 1 / np.median(tables.bank.a[tables.usable])
            sd = float(np.clip(tables.bank.ability_sd, logit, _MAX_SD_LOGITS * logit))
            prior = Beta(1, 1) if isinstance(procedure.prior, Beta) else Normal(procedure.loss.cuts[0], sd)
            lattice_tables = AbilityTables(
                tables.bank,
                replace(procedure, prior=prior),
                procedure.constraints.max_items,
                tables.uncertainty,
            )
        return cls(tables, ScoreLattice.from_order(lattice_tables, find_stage_order(tables)))

    @cached_property
    def population_functionals(self) -> Floats:
        """Three functionals on the lattice's grid: the mean over the prior, and the two error rates."""
        tables, grid = self.tables, self.lattice.tables.abilities
        weights = np.vstack((tables.population_weights, build_error_weights(tables))) * tables.prior
        nodes, coefficients = build_stencils(grid, np.clip(tables.abilities, grid[0], grid[-1]))
        interpolation = np.zeros((len(nodes), len(grid)))
        np.put_along_axis(interpolation, nodes, coefficients, axis=1)
        functionals = weights if tables is self.lattice.tables else weights @ interpolation
        if indifference := tables.rules.loss.indifference:
            functionals[1:] = build_point_functionals(self.lattice.tables, np.array(indifference))
        return functionals

    def list_abilities(self, count: int) -> Floats:
        """List the abilities over which a minimax rule takes its maximum.

        Parameters
        ----------
        count
            The approximate number, unless the rule names them. They are densest at the cut.

        Returns
        -------
        numpy.ndarray
            Increasing abilities on the reporting scale.
        """
        tables, rule = self.lattice.tables, self.tables.rules.stopping_rule
        if isinstance(rule, Minimax) and rule.abilities:
            return np.unique(rule.abilities)
        scale = compute_hypothesis_distance(tables, self.lattice.order)
        extent = np.arcsinh(_RANGE_SDS * compute_latent_sd(tables) / scale)
        latent = tables.grid.latent_cuts[0] + scale * np.sinh(np.linspace(-extent, extent, count))
        abilities = tables.rules.prior.to_reporting_scale(np.clip(latent, *tables.abilities[[3, -4]]))
        if indifference := tables.rules.loss.indifference:
            abilities = np.append(abilities, np.add(indifference, (-_EDGE_OFFSET, _EDGE_OFFSET)))
        return np.unique(abilities)

    def compute_characteristics(self, rule: Ints) -> Floats:
        """Evaluate a rule on the whole grid.

        Parameters
        ----------
        rule
            A rule on the lattice.

        Returns
        -------
        numpy.ndarray
            As in `evaluate_rule`.
        """
        return evaluate_rule(self.lattice.layout, rule, np.ones(len(self.lattice.tables.abilities)))[0]

    def measure_rule(
        self, problem: DesignProblem, rule: Ints, multipliers: Floats, loss: Loss
    ) -> DesignPerformance:
        """Convert a rule on the lattice to a procedure, and compute its length and error rates.

        Parameters
        ----------
        problem, rule
            A problem on the lattice, and a rule for it.
        multipliers
            The multipliers that determine the verdict of an interrupted test.
        loss
            The procedure's loss function.

        Returns
        -------
        DesignPerformance
            Exact figures, whose standard errors are 0.
        """
        thresholds = problem.find_best_response(
            multipliers, build_free_limits(self.lattice.layout)
        ).thresholds
        requested_rule = self.tables.rules.stopping_rule
        stopping_rule = replace(
            requested_rule if isinstance(requested_rule, Minimax) else TabulatedBayesRule(),
            boundaries=self.lattice.build_boundaries(rule, thresholds),
        )
        characteristics = self.compute_characteristics(rule)[[LENGTH, PASS, FAIL]]
        mean_items, *rates = np.vecdot(self.population_functionals, characteristics).tolist()
        return DesignPerformance(
            procedure=replace(self.tables.rules, rule=stopping_rule, loss=loss),
            error_rates=np.clip(rates, MIN_ERROR_RATE, 1)[:, None],
            standard_errors=np.zeros((2, 1)),
            mean_items=round(mean_items, 9),
        )

    def summarize_maximum(
        self,
        objective: Literal["largest expected length", "largest risk"],
        result: SearchResult,
        lower_bound: float,
    ) -> Optimality:
        """Locate the maximum of a minimax rule's objective, and extract the least favourable prior.

        Parameters
        ----------
        objective
            The quantity.
        result
            The search whose first criteria are that quantity at `SEARCH_ABILITY_COUNT` abilities.
        lower_bound
            The bound on the maximum.

        Returns
        -------
        Optimality
            The results.
        """
        abilities = self.list_abilities(REPORT_ABILITY_COUNT)
        functionals = build_point_functionals(self.lattice.tables, abilities)
        characteristics = self.compute_characteristics(result.rule) @ functionals.T
        values = characteristics[LENGTH]
        if objective == "largest risk":
            values = (tabulate_costs(self.tables.rules.loss, abilities) * characteristics).sum(axis=0)
        prior = tuple(
            (round(ability, 6), round(probability, 6))
            for ability, probability in zip(
                self.list_abilities(SEARCH_ABILITY_COUNT).tolist(), result.multipliers.tolist(), strict=False
            )
            if probability > _MIN_PRIOR_PROBABILITY
        )
        maximum, worst_ability = float(values.max()), round(float(abilities[values.argmax()]), 6)
        return Optimality(objective, maximum, float(np.clip(lower_bound, 0, maximum)), worst_ability, prior)


def tabulate_costs(loss: Loss, abilities: Floats) -> Floats:
    """Compute the loss of failing, of passing and of one item.

    Parameters
    ----------
    loss
        A loss function with one cut.
    abilities
        True abilities on the reporting scale.

    Returns
    -------
    numpy.ndarray
        Shape (3, abilities).
    """
    zeros = np.zeros(len(abilities), int)
    verdict_costs = [
        loss.compute_incurred_loss(abilities, zeros + verdict, zeros) for verdict in (FAIL, PASS)
    ]
    return np.array([*verdict_costs, zeros + loss.item_cost])
