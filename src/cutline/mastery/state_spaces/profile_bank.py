"""A fitted cognitive diagnosis model, adapted to the `ItemPool` protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cutline.cdm.cumulative_success import compute_cumulative_success
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.posterior.predictive import LatentStates, PredictiveDistribution
from cutline.cdm.profiles import format_profiles
from cutline.cdm.structure import DiagnosisParameters
from cutline.cdm.testlets import tabulate_effect_probabilities
from cutline.data.response_codes import ResponseCodes
from cutline.errors import InputError
from cutline.irt.stages import Stage, group_stages
from cutline.mastery.engine.candidates import Candidates
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.counter_rng import Keys, derive_keys, draw_uniform

MAX_PROFILES = 1_024
# Divided by the number of profiles, the floor on a prior probability. A profile that is absent from the
# calibration sample must remain a possible verdict.
_MIN_RELATIVE_PROPORTION = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class SkillBank:
    """The bank of a diagnostic test: dichotomous or partial-credit items, in testlets or alone.

    Parameters
    ----------
    model
        The fitted model.
    content
        The content area of each item; an empty string for none.

    Raises
    ------
    InputError
        If the model permits more than `MAX_PROFILES` profiles, or ``content`` has the wrong length, or a
        stand-alone item has the name of a testlet.
    """

    model: DiagnosisModel
    content: tuple[str, ...]

    def __post_init__(self) -> None:
        profile_count = len(self.model.structure.profiles)
        if profile_count > MAX_PROFILES:
            raise InputError(
                f"The fit has {profile_count:,} profiles, and an adaptive test supports at most"
                f" {MAX_PROFILES:,}. Fit the model under a hierarchy, or with fewer attributes."
            )
        if len(self.content) != len(self.items):
            raise InputError(
                f"content has {len(self.content)} entries, and the test has {len(self.items)} items. Provide"
                " one entry per item."
            )
        _ = self.stages

    @property
    def items(self) -> tuple[str, ...]:
        """The item names, in the order of the Q-matrix."""
        return self.model.q.items

    @property
    def attributes(self) -> tuple[str, ...]:
        """The attribute names, in the order of the Q-matrix."""
        return self.model.q.attributes

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The names of the items that were excluded from the fit."""
        return self.model.set_aside

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The testlets and stand-alone items, in order of first appearance."""
        structure = self.model.structure
        testlet_names = list(self.model.q.select_item_values(structure.testlet_names).values())
        sds = dict(zip(structure.testlet_labels, self.parameters.testlet_sds.tolist(), strict=True))
        groups = group_stages(self.items, testlet_names)
        return tuple(Stage(name, np.array(items), sds.get(name, 0.0)) for name, items in groups.items())

    @cached_property
    def codes(self) -> ResponseCodes:
        """The mapping between item scores and response codes."""
        return self.model.q.steps.codes

    @property
    def max_scores(self) -> Ints:
        """The maximum score of each item."""
        return self.codes.max_scores

    @property
    def is_dichotomous(self) -> bool:
        """Whether every item is scored 0 or 1."""
        return not self.model.q.has_partial_credit

    @property
    def marks(self) -> Mapping[str, tuple[float, ...]]:
        """The value that the pilot's file wrote for each score, of the items for which they differ."""
        return self.model.marks

    @cached_property
    def position(self) -> dict[str, int]:
        """The index of each item, by name."""
        return {item: index for index, item in enumerate(self.items)}

    @cached_property
    def stage_of_item(self) -> Ints:
        """The stage index of each item."""
        indices = np.empty(len(self.items), int)
        for index, stage in enumerate(self.stages):
            indices[stage.items] = index
        return indices

    @property
    def parameters(self) -> DiagnosisParameters:
        """The parameters by which the test selects and classifies."""
        return self.model.classification_parameters

    @cached_property
    def draws(self) -> tuple[DiagnosisParameters, ...]:
        """The posterior draws of the true parameters; empty if the parameters count as known."""
        return self.model.posterior.draws if self.model.posterior else ()

    @cached_property
    def predictive(self) -> PredictiveDistribution:
        """The distribution of new candidates: over ``draws``, or else under ``parameters`` and the prior."""
        draws = self.draws or (replace(self.parameters, proportions=self.proportions),)
        return PredictiveDistribution(self.model.structure, draws)

    @cached_property
    def effect_probabilities(self) -> Floats:
        """The probabilities by cell, score and testlet effect: see `tabulate_effect_probabilities`."""
        structure = self.model.structure
        cell_sds = structure.expand_testlet_sds(self.parameters.testlet_sds)
        return tabulate_effect_probabilities(self.parameters.success, cell_sds, structure.effect_grid)

    @cached_property
    def profiles(self) -> tuple[str, ...]:
        """The permitted profiles, as strings of 0 and 1."""
        return tuple(format_profiles(self.model.structure.profiles, len(self.attributes)))

    @cached_property
    def success(self) -> Floats:
        """The probability of reaching and passing each step, by profile, averaged over testlet effects."""
        return compute_cumulative_success(self.model.structure, self.parameters)

    @cached_property
    def usable(self) -> Bools:
        """For each item, whether more steps are passed on average with every attribute than with none."""
        gains = self.success[:, -1] - self.success[:, 0]
        return np.bincount(self.model.q.steps.item_of_step, gains) > 0

    @cached_property
    def proportions(self) -> Floats:
        """The prior probability of each profile: the fitted proportion, with a small positive floor."""
        floored = np.maximum(self.parameters.proportions, _MIN_RELATIVE_PROPORTION / len(self.profiles))
        return floored / floored.sum()

    def draw_examinees(
        self, count: int, seed: int, proportions: Floats | None = None
    ) -> tuple[Keys, LatentStates]:
        """Draw the latent variables of the candidates of `simulate_candidates`.

        Parameters
        ----------
        count, seed, proportions
            As for `simulate_candidates`.

        Returns
        -------
        keys : numpy.ndarray
            The key of each candidate's responses.
        states : LatentStates
            Each candidate's profile, posterior draw and testlet effects.
        """
        rng = np.random.default_rng(seed)
        keys = derive_keys(rng.integers(2**64, size=1, dtype=np.uint64), np.arange(count))
        profiles = rng.choice(
            len(self.profiles), count, p=self.predictive.proportions if proportions is None else proportions
        )
        return keys, self.predictive.draw_states(profiles, rng)

    def simulate_candidates(
        self, item_names: tuple[str, ...], candidate_count: int, seed: int, proportions: Floats | None = None
    ) -> Candidates:
        """Draw candidates from `predictive`.

        Parameters
        ----------
        item_names
            The test's items, in the order of its item indices. All must be in this bank.
        candidate_count
            The number of candidates.
        seed
            The seed of their profiles and responses.
        proportions
            The probability of each profile; by default that of `predictive`.

        Returns
        -------
        Candidates
            Candidates whose ``abilities`` are their profiles, read as binary numbers.
        """
        keys, states = self.draw_examinees(candidate_count, seed, proportions)
        return self.build_candidates(item_names, keys, states)

    def build_candidates(self, item_names: tuple[str, ...], keys: Keys, states: LatentStates) -> Candidates:
        """Present examinees as the candidates of a test.

        Parameters
        ----------
        item_names
            As for `simulate_candidates`.
        keys, states
            As `draw_examinees` returns them.

        Returns
        -------
        Candidates
            As for `simulate_candidates`.
        """
        bank_indices = np.array([self.position[name] for name in item_names])
        layout = self.model.q.steps

        def draw_passes(candidates: Ints, steps: Ints) -> Bools:
            success = self.predictive.compute_success(states, candidates, steps)
            return draw_uniform(keys[candidates], steps) < success

        def simulate_scores(candidates: Ints, items: Ints) -> Ints:
            if self.is_dichotomous:
                return draw_passes(candidates, bank_indices[items]).astype(np.int32)
            starts, steps = layout.list_steps(bank_indices[items])
            is_passed = draw_passes(np.repeat(candidates, np.diff(starts)), steps)
            is_credited = is_passed & layout.find_reached_steps(steps, is_passed)
            return np.maximum.reduceat(layout.categories[steps] * is_credited, starts[:-1]).astype(np.int32)

        return Candidates(keys, self.model.structure.profiles[states.profiles].astype(float), simulate_scores)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"Bank of {len(self):,} items on {len(self.attributes)} attributes"
