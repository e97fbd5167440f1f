"""True diagnosis models and their responses. They share no code with the fitted models."""

from dataclasses import dataclass
from itertools import combinations, cycle, islice

import numpy as np
import pandas as pd
from scipy.special import expit, logit

THRESHOLDS = (-0.5, -0.2, 0.2, 0.5)
TESTLET_SIZE = 5


@dataclass(frozen=True)
class TrueDiagnosis:
    """P(correct) = low + (high - low) * share, where the share depends on the item's mastered attributes."""

    q: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_conjunctive: bool
    population: str
    thresholds: np.ndarray
    testlet_sd: float = 0.0

    @classmethod
    def draw_model(cls, items, population, generator, item_count=30, thresholds=THRESHOLDS, testlet_sd=0.0):
        """Draw weak, uneven or dina items, for a correlated, uncorrelated or hierarchical population.

        The Q-matrix has two identity blocks, and then cycles through the pairs of attributes.
        """
        identity = np.eye(len(thresholds), dtype=int)
        pairs = [first + second for first, second in combinations(identity, 2)]
        q = np.vstack([identity, identity, *islice(cycle(pairs), item_count - 2 * len(identity))])
        if items == "weak":
            low = generator.uniform(0.25, 0.7, item_count)
            high = np.minimum(low + generator.uniform(0.15, 0.45, item_count), 0.97)
        else:
            low, slip = generator.uniform(0.05, 0.4, (2, item_count))
            high = 1 - slip
        return cls(q, low, high, items == "dina", population, np.array(thresholds), testlet_sd)

    @property
    def item_names(self):
        return [f"item{number}" for number in range(1, len(self.q) + 1)]

    @property
    def q_table(self):
        columns = [f"a{number}" for number in range(1, self.q.shape[1] + 1)]
        return pd.DataFrame(self.q, pd.Index(self.item_names, name="item"), columns).reset_index()

    @property
    def testlets(self):
        """The last 20 items, in four testlets."""
        return {item: f"t{index // TESTLET_SIZE}" for index, item in enumerate(self.item_names[-20:])}

    def draw_profiles(self, count, generator):
        """Dichotomize normals that correlate 0.6, or 0. In a hierarchical population they form a chain."""
        correlation = 0 if self.population == "uncorrelated" else 0.6
        common, unique = (
            generator.normal(size=(count, 1)),
            generator.normal(size=(count, len(self.thresholds))),
        )
        mastered = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * unique > self.thresholds
        return np.logical_and.accumulate(mastered, axis=1) if self.population == "hierarchical" else mastered

    def draw_responses(self, profiles, generator):
        share = profiles @ self.q.T / self.q.sum(axis=1)
        success = self.low + (self.high - self.low) * (share == 1 if self.is_conjunctive else share)
        if self.testlet_sd:
            effects = generator.normal(0, self.testlet_sd, (len(profiles), 20 // TESTLET_SIZE))
            success[:, -20:] = expit(logit(success[:, -20:]) + effects.repeat(TESTLET_SIZE, axis=1))
        return pd.DataFrame(generator.random(success.shape) < success, columns=self.item_names).astype(int)


class TrueSequentialDiagnosis(TrueDiagnosis):
    """The same rows as the steps of items with 1, 2 and 3 points in turn. Their number must divide by 6."""

    @property
    def step_keys(self):
        """The item and category of each row. Consecutive rows go to different items, in three passes."""
        item_count = len(self.q) // 2
        keys = [
            (item, category)
            for category in (1, 2, 3)
            for item in range(item_count)
            if item % 3 + 1 >= category
        ]
        return pd.DataFrame(
            [(f"item{item + 1}", category) for item, category in keys], columns=["item", "category"]
        )

    @property
    def q_table(self):
        table = self.step_keys.join(super().q_table.drop(columns="item"))
        return table.iloc[np.argsort(pd.factorize(table["item"])[0], kind="stable")].reset_index(drop=True)

    def draw_responses(self, profiles, generator):
        """Score each item by the number of its steps that are passed before the first failure."""
        passes = super().draw_responses(profiles, generator).to_numpy()
        rows_of_item = self.step_keys.groupby("item", sort=False).groups
        return pd.DataFrame(
            {item: passes[:, rows].cumprod(axis=1).sum(axis=1) for item, rows in rows_of_item.items()}
        )
