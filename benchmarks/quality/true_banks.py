"""True item banks and their responses. They use NumPy alone, and share no code with the models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

TESTLET_SIZE = 5
STEP = 0.1


@dataclass(frozen=True)
class TrueBank:
    """P(correct) = c + (1 - c) logistic(a (theta + testlet effect - b))."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    testlet_sds: np.ndarray

    @classmethod
    def draw_bank(cls, kind, item_count, generator):
        """Draw a bank of the kind rasch, 2pl, 3pl, testlet (2PL) or non-normal (2PL)."""
        a = np.exp(generator.normal(0, 0.3, item_count))
        b = generator.normal(0, 1, item_count)
        c, testlet_sds = np.zeros(item_count), np.empty(0)
        if kind == "rasch":
            a = np.ones(item_count)
        elif kind == "3pl":
            a, c = 1.2 * a, generator.uniform(0.1, 0.3, item_count)
        elif kind == "testlet":
            testlet_sds = generator.uniform(0.2, 1.0, item_count // TESTLET_SIZE)
        elif kind == "non-normal":  # Two clusters of slopes, and skewed difficulties.
            a = np.where(generator.random(item_count) < 0.6, 0.6, 1.6) + generator.uniform(
                -0.15, 0.15, item_count
            )
            b = generator.gamma(2, 0.7, item_count) - 1.4
        return cls(a, b, c, testlet_sds)

    @property
    def items(self):
        return [f"q{index}" for index in range(len(self.a))]

    @property
    def testlets(self):
        """The ``testlets`` argument of calibrate."""
        if not len(self.testlet_sds):
            return None
        return {item: f"t{index // TESTLET_SIZE}" for index, item in enumerate(self.items)}

    def draw_scores(self, abilities, generator):
        """Draw every examinee's score on every item, as a data frame."""
        xi = abilities[:, None]
        if len(self.testlet_sds):
            effects = generator.normal(0, self.testlet_sds, (len(abilities), len(self.testlet_sds)))
            xi = xi + np.repeat(effects, TESTLET_SIZE, axis=1)
        return pd.DataFrame(self.draw_item_scores(xi, generator).astype(np.int8), columns=self.items)

    def draw_item_scores(self, xi, generator):
        """Draw scores at ``xi``, which has a row for each examinee and is broadcast over the items."""
        probabilities = self.c + (1 - self.c) / (1 + np.exp(-self.a * (xi - self.b)))
        return generator.random(probabilities.shape) < probabilities

    def compute_log_likelihoods(self, scores, items, xi):
        """Return (examinees, xi) log-likelihoods of the scores on the slice ``items``; -1 is no response."""
        a, b, c = (values[items, None] for values in (self.a, self.b, self.c))
        probabilities = np.clip(c + (1 - c) / (1 + np.exp(-a * (xi - b))), 1e-12, 1 - 1e-12)
        return (scores == 1) @ np.log(probabilities) + (scores == 0) @ np.log1p(-probabilities)

    def compute_mastery_probabilities(self, scores, is_administered, cut):
        """Return P(theta >= cut | administered responses) on the true parameters, for theta ~ N(0, 1)."""
        offsets = STEP * (np.arange(-40, 40) + 0.5)  # The midpoint rule, with a cell edge at the cut.
        thetas = cut + offsets
        scores = np.where(is_administered, scores, -1)
        log_posteriors = np.tile(-(thetas**2) / 2, (len(scores), 1))
        if not len(self.testlet_sds):
            log_posteriors += self.compute_log_likelihoods(scores, slice(None), thetas)
        nodes, weights = np.polynomial.hermite_e.hermegauss(11)
        for index, sd in enumerate(self.testlet_sds):
            items = slice(index * TESTLET_SIZE, (index + 1) * TESTLET_SIZE)
            rows = is_administered[:, items].any(axis=1)
            xi = (thetas[:, None] + sd * nodes).ravel()
            likelihoods = np.exp(self.compute_log_likelihoods(scores[rows, items], items, xi))
            log_posteriors[rows] += np.log(likelihoods.reshape(-1, len(thetas), len(nodes)) @ weights)
        posteriors = np.exp(log_posteriors - log_posteriors.max(axis=1, keepdims=True))
        return posteriors[:, offsets > 0].sum(axis=1) / posteriors.sum(axis=1)


@dataclass(frozen=True)
class TrueMixedBank(TrueBank):
    """Every other item has 2 to 4 steps with the logits a (xi - b_k); the others are dichotomous.

    ``b`` has a column for each step, and is infinite where an item lacks it. The logits are cumulative if
    ``is_graded``, and otherwise those of adjacent categories.
    """

    is_graded: bool

    @classmethod
    def draw_bank(cls, kind, item_count, generator):
        """Draw a bank of the kind pcm, gpcm, graded, gpcm testlet or gpcm 3pl."""
        is_polytomous = np.arange(item_count) % 2 == 1
        max_scores = np.where(is_polytomous, generator.integers(2, 5, item_count), 1)
        a = np.exp(generator.normal(0, 0.3, item_count))
        # Some adjacent-category steps are out of order, and some graded categories are rare.
        gaps = generator.normal(0.6, 0.7, (item_count, 3))
        if kind == "graded":
            a, gaps = np.where(is_polytomous, 1.2 * a, a), generator.gamma(4, 0.22, (item_count, 3))
        else:
            a = np.ones(item_count) if kind == "pcm" else np.where(is_polytomous, 0.7 * a, a)
        b = np.cumulative_sum(gaps, axis=1, include_initial=True)
        has_step = np.arange(4) < max_scores[:, None]
        b += (generator.normal(0, 1, item_count) - b.mean(axis=1, where=has_step))[:, None]
        c, testlet_sds = np.zeros(item_count), np.empty(0)
        if kind == "gpcm 3pl":
            a, c = (
                np.where(is_polytomous, a, 1.2 * a),
                generator.uniform(0.1, 0.3, item_count) * ~is_polytomous,
            )
        elif kind == "gpcm testlet":
            testlet_sds = generator.uniform(0.2, 1.0, item_count // TESTLET_SIZE)
        return cls(a, np.where(has_step, b, np.inf), c, testlet_sds, kind == "graded")

    def compute_probabilities(self, item, xi):
        """Return the probability of each score of an item, shape (scores, abilities)."""
        logits = self.a[item] * (xi - self.b[item, np.isfinite(self.b[item]), None])
        if self.is_graded or len(logits) == 1:
            reached = self.c[item] + (1 - self.c[item]) / (1 + np.exp(-logits))
            return -np.diff(reached, axis=0, prepend=1, append=0)
        odds = np.exp(np.cumulative_sum(logits, axis=0, include_initial=True))
        return odds / odds.sum(axis=0)

    def draw_item_scores(self, xi, generator):
        xi = np.broadcast_to(xi, (len(xi), len(self.a)))
        cumulative = (
            self.compute_probabilities(item, xi[:, item]).cumsum(axis=0) for item in range(len(self.a))
        )
        return np.column_stack([(generator.random(len(xi)) > table[:-1]).sum(axis=0) for table in cumulative])

    def compute_log_likelihoods(self, scores, items, xi):
        log_likelihoods = np.zeros((len(scores), len(xi)))
        for item, item_scores in zip(range(len(self.a))[items], scores.T, strict=True):
            rows = np.flatnonzero(item_scores >= 0)
            log_probabilities = np.log(np.maximum(self.compute_probabilities(item, xi), 1e-12))
            log_likelihoods[rows] += log_probabilities[item_scores[rows]]
        return log_likelihoods
