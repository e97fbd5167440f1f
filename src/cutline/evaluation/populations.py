"""The populations from which `simulate` and `compare` draw candidates."""

from dataclasses import dataclass

import numpy as np

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.errors import InputError, format_names, format_suggestion, require_count, require_range
from cutline.irt.bank import MAX_ABILITY, Bank
from cutline.irt.formats.json import read_bank
from cutline.irt.simulation import SimulatedPopulation
from cutline.mastery.ability_design import Design
from cutline.mastery.base import Test
from cutline.mastery.constraints import ItemPool
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.metric_samples import RETEST_COUNTER
from cutline.mastery.priors import Beta, Normal, Prior
from cutline.mastery.rate_draws import draw_metrics, draw_weighted_sample
from cutline.mastery.uncertainty import DesignUncertainty
from cutline.numerics.arrays import Floats
from cutline.numerics.counter_rng import derive_keys
lazy from cutline.mastery.diagnostic.api import read_known_bank, read_skill_bank
lazy from cutline.mastery.diagnostic.design import SkillDesign
lazy from cutline.mastery.diagnostic.simulation import DiagnosticSimulation
lazy from cutline.mastery.state_spaces.profile_bank import SkillBank

MAX_CANDIDATES = 20_000_000
MAX_ABILITY_SD = 1_000


@dataclass(frozen=True, eq=False)
class ProfilePopulation:
    """Candidates for a diagnostic test.

    Parameters
    ----------
    bank
        The model that generates their profiles and responses.
    """

    bank: SkillBank

    def simulate_test(
        self, test: Test, costs_test: Test, candidate_count: int, seed: int
    ) -> DiagnosticSimulation:
        """Administer a test to candidates, who are the same for every test given the same count and seed.

        Parameters
        ----------
        test
            A diagnostic test.
        costs_test
            The diagnostic test whose costs define the loss.
        candidate_count, seed
            The number of candidates, and their seed.

        Returns
        -------
        DiagnosticSimulation
            The outcomes.

        Raises
        ------
        InputError
            If the model lacks an item of the test.
        """
        assert isinstance(test, SkillDesign) and isinstance(costs_test, SkillDesign)
        require_test_items(test, self.bank)
        return DiagnosticSimulation(test.tables, self.bank, candidate_count, seed, costs_test.tables)


@dataclass(frozen=True, eq=False)
class AbilityPopulation:
    """Candidates for a mastery test.

    Parameters
    ----------
    bank
        The bank that generates their responses: with ``uncertainty``, its predictive bank.
    distribution
        The distribution of their abilities. With an SD of 0, its mean is everyone's true ability.
    uncertainty
        The posterior over which the simulation averages; None if ``bank`` is the truth.
    """

    bank: Bank
    distribution: Prior
    uncertainty: DesignUncertainty | None

    def draw_candidates(
        self, test: Test, candidate_count: int, seed: int, *, is_retest: bool = False
    ) -> Candidates:
        """Draw candidates, who are the same for every test. A smaller count gives the first of a larger one.

        Parameters
        ----------
        test
            The test that they will take.
        candidate_count, seed
            Their number and seed.
        is_retest
            Whether the same candidates give new, independent responses.

        Returns
        -------
        Candidates
            The candidates, with their true abilities.

        Raises
        ------
        InputError
            If the bank lacks an item of the test.
        """
        require_test_items(test, self.bank)
        standard_normal = SimulatedPopulation.draw_examinees(self.bank, candidate_count, 0, 1, seed)
        keys = standard_normal.keys
        abilities = true_abilities = self.distribution.match_quantiles(standard_normal.abilities)
        if self.uncertainty:
            origins, units = self.uncertainty.draw_scale_errors(keys)
            offsets, factors = self.uncertainty.locate_true_scale(origins, units)
            if self.distribution.sd == 0:
                origins, units = offsets, factors
            true_abilities = (origins - offsets) / factors + units / factors * abilities
            abilities = origins + units * abilities
        if is_retest:
            keys = derive_keys(keys, RETEST_COUNTER)
        examinees = SimulatedPopulation(self.bank, abilities, keys)
        return Candidates.from_examinees(test.bank.items, examinees, true_abilities)

    def draw_true_metrics(
        self, test: Test, costs_test: Test, mean_items: float, seed: int
    ) -> dict[str, Floats] | None:
        """Compute a test's metrics under each joint posterior draw of the generating bank.

        Parameters
        ----------
        test
            A mastery test.
        costs_test
            The mastery test whose costs define the loss.
        mean_items
            The approximate mean length of ``test``.
        seed
            The seed. Tests that share it share their draws.

        Returns
        -------
        dict or None
            The result of `draw_metrics`; None if the generating parameters are known.
        """
        if self.uncertainty is None:
            return None
        assert isinstance(test, Design) and isinstance(costs_test, Design)
        sample = draw_weighted_sample(test.tables, self.uncertainty, self.distribution, mean_items, seed)
        return draw_metrics(test.tables, sample, costs_test.tables)


def validate_population(candidate_count: int, ability_mean: float | None, ability_sd: float | None) -> None:
    """Check the ranges of the numeric arguments of `simulate` and `compare`.

    Parameters
    ----------
    candidate_count, ability_mean, ability_sd
        As for `simulate`.

    Raises
    ------
    InputError
        If a value is out of range.
    """
    require_count("candidates", candidate_count, 2, MAX_CANDIDATES)
    require_range("ability_mean", ability_mean, -MAX_ABILITY, MAX_ABILITY, optional=True)
    require_range("ability_sd", ability_sd, 0, MAX_ABILITY_SD, optional=True)


def define_population(
    reference_test: Test,
    truth: Source | None = None,
    ability_mean: float | None = None,
    ability_sd: float | None = None,
    reading: Reading | None = None,
) -> AbilityPopulation | ProfilePopulation:
    """Define a population to which one or several tests can be administered.

    Parameters
    ----------
    reference_test
        The test whose bank, parameter uncertainty and prior are the defaults.
    truth, ability_mean, ability_sd, reading
        As for `simulate`.

    Returns
    -------
    AbilityPopulation or ProfilePopulation
        The kind that ``reference_test`` needs.

    Raises
    ------
    InputError
        If an argument does not apply to ``reference_test``.
    """
    if isinstance(reference_test, Design):
        return _define_ability_population(reference_test, truth, ability_mean, ability_sd, reading)
    for parameter, value in (("ability_mean", ability_mean), ("ability_sd", ability_sd)):
        if value is not None:
            raise InputError(
                f"{parameter} is {value:g}, but the candidates of a diagnostic test have profiles. To change"
                " the population, pass another fit as truth (--truth)."
            )
    test_bank = read_skill_bank(reference_test)
    true_bank = test_bank if truth is None else read_known_bank(truth)
    if true_bank.attributes != test_bank.attributes:
        raise InputError(
            f"truth has the attributes {format_names(true_bank.attributes, 30)}. Pass a fit with the test's"
            f" attributes {format_names(test_bank.attributes, 30)}, in that order."
        )
    return ProfilePopulation(true_bank)


def _define_ability_population(
    test: Design, truth: Source | None, mean: float | None, sd: float | None, reading: Reading | None
) -> AbilityPopulation:
    """Return the population of a mastery test. The parameters of ``truth`` count as known."""
    bank, prior, uncertainty = test.tables.bank, test.rules.prior, test.uncertainty
    if truth is not None:
        if isinstance(prior, Beta):
            raise InputError(
                "truth is set, but a test with a beta prior has no scale in common with another bank."
                " Omit truth."
            )
        bank, uncertainty = read_bank(truth, reading), None
        prior = Normal(bank.ability_mean, bank.ability_sd)
    if mean is not None or sd is not None:
        prior = _match_moments(prior, prior.mean if mean is None else mean, prior.sd if sd is None else sd)
    return AbilityPopulation(bank, prior, uncertainty)


def _match_moments(prior: Prior, mean: float, sd: float) -> Prior:
    """Return the distribution in the family of ``prior`` with this mean and SD on its reporting scale."""
    if not isinstance(prior, Beta):
        return Normal(mean, sd)
    values = f"ability_mean is {mean:g} and ability_sd is {sd:g}"
    if not (0 < mean < 1 and 0 <= sd < np.sqrt(mean * (1 - mean))):
        raise InputError(
            f"{values}, which no beta distribution has. Use a mean between 0 and 1, and an SD from 0 to below"
            " sqrt(mean * (1 - mean))."
        )
    if sd == 0:
        return Normal(float(prior.to_latent_scale(np.array(mean))), 0)
    concentration = mean * (1 - mean) / sd**2 - 1
    return Beta(mean * concentration, (1 - mean) * concentration)


def require_test_items(test: Test, true_bank: ItemPool) -> None:
    """Raise `InputError` if ``true_bank`` lacks an item of ``test``, or gives it another maximum score."""
    for item, max_score in zip(test.bank.items, test.bank.codes.max_scores.tolist(), strict=True):
        if item not in true_bank.position:
            raise InputError(
                f"Item {item!r} is in a test but not in the bank that generates the responses."
                f"{format_suggestion(item, true_bank.items)} Pass a bank with every item as truth (--truth)."
            )
        true_max_score = true_bank.codes.max_scores[true_bank.position[item]]
        if true_max_score != max_score:
            raise InputError(
                f"Item {item!r} has the maximum score {max_score} in a test, but {true_max_score} in the bank"
                " that generates the responses. Use tests and a truth (--truth) that score it alike."
            )
