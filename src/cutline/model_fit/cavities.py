"""Each examinee's posterior with one item's factor divided out: the cavity distribution of that item.

Let ``xi`` be ability plus the effect of the item's testlet. As a function of that item's curves ``P`` alone,
an examinee's full likelihood is proportional to the sum over nodes of ``cavity(xi) P(x | xi)``. Adaptive
selection and stopping multiply the likelihood by a factor that involves no parameter, so scores and estimates
from this function are valid for an adaptive test, although the cavity is not the distribution of ``xi`` given
the examinee's other responses there.

A short test leaves much of each posterior to the prior, so the ability distribution is not assumed normal. It
is a mixture of fixed normal components, whose weights are estimated by EM.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.bank import Bank
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature, build_ability_grid
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.mixture import normalize_log_weights, sum_rows

# In SDs of the normal distribution that was fitted to the examinees.
_COMPONENT_MEANS = np.linspace(-4, 4, 17)
_COMPONENT_SD = 0.4
_GRID_LIMIT = 6.0
_MIXTURE_ITERATIONS = 40
_MIN_SD_RATIO = 0.8
"""A miskeyed item shrinks the fitted SD, so at least this multiple of the bank's SD positions the mixture."""


class ItemCavities(NamedTuple):
    """The cavity distributions of the examinees who responded to one item.

    Attributes
    ----------
    nodes
        Values of ``xi``, shape (nodes,).
    by_score
        For each score, the unnormalized distributions, shape (examinees with that score, nodes).
    """

    nodes: Floats
    by_score: tuple[Floats, ...]


class _Testlet(NamedTuple):
    """A testlet's items and quadrature rule, and the sorted indices of the examinees who responded to it."""

    members: Ints
    quadrature: TestletQuadrature
    examinees: Ints


class CohortPosteriors:
    """The ability posteriors of all examinees, under item curves that can be replaced.

    Parameters
    ----------
    bank
        The initial curves and the testlet variances.
    responses
        Responses to the bank's items, in the bank's order. Every item has at least one.
    mean, sd
        The normal ability distribution that fits the examinees, which positions the mixture's components.
    """

    def __init__(self, bank: Bank, responses: Responses, mean: float, sd: float) -> None:
        self._responses = responses
        sd = max(sd, _MIN_SD_RATIO * bank.ability_sd)
        self._mean, self._sd = mean, sd
        items = build_bank_items(bank)
        grid = build_ability_grid(
            items,
            bank.effects,
            int(responses.answered.max()),
            (mean, sd),
            spacing=1.0,
            anchor=mean,
            max_spacing=_COMPONENT_SD * sd,
        )
        self._grid = grid[np.abs(grid - mean) <= _GRID_LIMIT * sd]

        examinees = responses.person_of_answer()[np.argsort(responses.answers, kind="stable")]
        code_counts = responses.tally()[bank.codes.item_of_code, bank.codes.score_of_code]
        examinees_by_code = np.split(examinees, np.cumsum(code_counts)[:-1])
        offsets = bank.codes.category_offsets
        self._examinees_by_item = [examinees_by_code[offsets[j] : offsets[j + 1]] for j in range(len(bank))]
        self._testlets = [
            _Testlet(
                members,
                TestletQuadrature.from_items(self._grid, variance, items[members]),
                np.unique(np.concatenate([*self._examinees_by_item[item] for item in members])),
            )
            for members, variance in bank.effects
        ]
        self._is_standalone = bank.variances == 0
        self.update_curves(bank)

    def update_curves(self, bank: Bank) -> None:
        """Re-estimate the ability distribution, and recompute the posteriors.

        Parameters
        ----------
        bank
            The same items, with new parameters.
        """
        self._items = build_bank_items(bank)
        is_standalone_code = self._is_standalone[bank.codes.item_of_code]
        table = self._items.compute_curves(self._grid).log_probabilities * is_standalone_code[:, None]
        log_likelihoods = sum_rows(self._responses.starts, self._responses.answers, table)
        for testlet in self._testlets:
            log_likelihoods[testlet.examinees] += np.log(self._compute_testlet_likelihoods(testlet)[1])
        likelihoods = normalize_log_weights(log_likelihoods)

        component_likelihoods = likelihoods @ self._evaluate_components(self._grid)
        self._weights = normalize_log_weights(-0.5 * _COMPONENT_MEANS**2 / (1 - _COMPONENT_SD**2))
        for _ in range(_MIXTURE_ITERATIONS):
            ratios = (1 / (component_likelihoods @ self._weights)) @ component_likelihoods
            self._weights = np.maximum(self._weights * ratios / len(likelihoods), 1e-9)
        likelihoods *= np.exp(self.compute_log_density(self._grid))
        likelihoods /= likelihoods.sum(axis=1, keepdims=True)
        self._posteriors = likelihoods

    def compute_log_density(self, abilities: Floats) -> Floats:
        """Evaluate the estimated ability distribution.

        Parameters
        ----------
        abilities
            Values of theta.

        Returns
        -------
        numpy.ndarray
            The log density, up to an additive constant.
        """
        return np.log(self._evaluate_components(abilities) @ self._weights + 1e-300)

    def iterate_cavities(self, is_selected: Bools) -> Iterator[tuple[int, ItemCavities]]:
        """Compute the cavity distributions of one item at a time.

        Parameters
        ----------
        is_selected
            The mask of the items.

        Yields
        ------
        item : int
            The index of a selected item.
        cavities : ItemCavities
            Its distributions.
        """
        for item in np.flatnonzero(is_selected & self._is_standalone).tolist():
            posteriors = [self._posteriors[examinees] for examinees in self._examinees_by_item[item]]
            yield item, self._divide_by_curve(item, self._grid, posteriors)
        for testlet in self._testlets:
            if not is_selected[testlet.members].any():
                continue
            conditional, marginal = self._compute_testlet_likelihoods(testlet)
            weights = (self._posteriors[testlet.examinees] / marginal) @ testlet.quadrature.weights
            weights *= conditional
            for item in testlet.members[is_selected[testlet.members]].tolist():
                posteriors = [weights[rows] for rows in self._find_testlet_rows(testlet, item)]
                yield item, self._divide_by_curve(item, testlet.quadrature.nodes, posteriors)

    def _evaluate_components(self, abilities: Floats) -> Floats:
        """Return the unnormalized density of each mixture component, shape (abilities, components)."""
        standardized = (abilities[:, None] - self._mean) / self._sd
        return np.exp(-0.5 * ((standardized - _COMPONENT_MEANS) / _COMPONENT_SD) ** 2)

    def _find_testlet_rows(self, testlet: _Testlet, item: int) -> list[Ints]:
        """Return, for each score on ``item``, the indices in ``testlet.examinees`` of those who have it."""
        return [np.searchsorted(testlet.examinees, examinees) for examinees in self._examinees_by_item[item]]

    def _compute_testlet_likelihoods(self, testlet: _Testlet) -> tuple[Floats, Floats]:
        """Return the scaled likelihoods of a testlet's responses, given ``xi`` and given theta."""
        nodes = testlet.quadrature.nodes
        log_likelihoods = np.zeros((len(testlet.examinees), len(nodes)))
        for item in testlet.members.tolist():
            table = self._items[np.array([item])].compute_curves(nodes).log_probabilities
            for score, rows in enumerate(self._find_testlet_rows(testlet, item)):
                log_likelihoods[rows] += table[score]
        conditional = normalize_log_weights(log_likelihoods)
        return conditional, conditional @ testlet.quadrature.weights.T + 1e-300

    def _divide_by_curve(self, item: int, nodes: Floats, posteriors: list[Floats]) -> ItemCavities:
        """Divide the posteriors for each score, in place, by the current probability of that score."""
        probabilities = self._items[np.array([item])].compute_curves(nodes).probabilities
        for score, posterior in enumerate(posteriors):
            posterior /= probabilities[score]
        return ItemCavities(nodes, tuple(posteriors))
