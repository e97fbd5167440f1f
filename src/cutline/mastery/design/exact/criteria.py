"""A design problem whose criteria are linear in a rule's characteristics.

A *functional* is a weighted sum over the ability grid, such as the mean over the nonmasters or the value at
one ability. A *criterion* is a weighted sum of functionals of the fail probability, the pass probability and
the expected length. The problem is to minimize the largest *objective* criterion, subject to limits on the
others.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cutline.mastery.design.exact.induction import InducedRule, evaluate_rule, induce_rule
from cutline.mastery.design.exact.lattice import MIN_PROBABILITY, CellTable, ScoreLattice
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.interpolation import build_stencils


@dataclass(frozen=True, eq=False)
class DesignProblem:
    """The criteria of a design.

    Parameters
    ----------
    lattice
        The scores of the test.
    functionals
        Shape (functionals, abilities).
    criteria
        Shape (criteria, 3, functionals), with the axes of `FAIL`, `PASS` and `LENGTH`. The criteria that have
        limits come last.
    cells
        The functionals of each cell's probability.
    """

    lattice: ScoreLattice
    functionals: Floats
    criteria: Floats
    cells: CellTable

    @classmethod
    def from_criteria(cls, lattice: ScoreLattice, functionals: Floats, criteria: Floats) -> Self:
        """Tabulate the cells.

        Parameters
        ----------
        lattice, functionals, criteria
            The fields of the same names.

        Returns
        -------
        DesignProblem
            The problem.
        """
        return cls(lattice, functionals, criteria, lattice.tabulate_cells(functionals))

    @cached_property
    def reference(self) -> Floats:
        """A distribution over the abilities that any functional reads."""
        weights = np.abs(self.functionals).sum(axis=0)
        return np.where(weights > MIN_PROBABILITY, weights / weights.sum(), 0)

    def combine_criteria(self, multipliers: Floats) -> Floats:
        """Add the criteria.

        Parameters
        ----------
        multipliers
            The weight of each criterion.

        Returns
        -------
        numpy.ndarray
            Shape (3, functionals).
        """
        return np.tensordot(multipliers, self.criteria, 1)

    def find_best_response(self, multipliers: Floats, limits: Ints) -> InducedRule:
        """Find the rule that minimizes a weighted sum of the criteria.

        Parameters
        ----------
        multipliers
            The weight of each criterion.
        limits
            As for `induce_rule`.

        Returns
        -------
        InducedRule
            The rule.
        """
        return induce_rule(self.lattice.layout, self.cells, self.combine_criteria(multipliers), limits)

    def evaluate_criteria(self, rule: Ints) -> Floats:
        """Compute every criterion of a rule exactly.

        Parameters
        ----------
        rule
            A rule on the lattice.

        Returns
        -------
        numpy.ndarray
            Shape (criteria,).
        """
        characteristics, _ = evaluate_rule(self.lattice.layout, rule, self.reference)
        return np.tensordot(self.criteria, characteristics @ self.functionals.T, 2)


def build_point_functionals(tables: AbilityTables, abilities: Floats) -> Floats:
    """Build the functionals that give a function's value at true abilities.

    Parameters
    ----------
    tables
        The test. With parameter uncertainty, a value is the expectation over the error of the scale.
    abilities
        True abilities on the reporting scale.

    Returns
    -------
    numpy.ndarray
        Shape (abilities, nodes).
    """
    points = tables.rules.prior.to_latent_scale(abilities)
    functionals = np.zeros((len(points), len(tables.abilities)))
    for probability, true_abilities, _ in tables.scale_scenarios:
        nodes, weights = build_stencils(true_abilities, np.clip(points, *true_abilities[[3, -4]]))
        functionals[np.arange(len(points))[:, None], nodes] += probability * weights
    return functionals
