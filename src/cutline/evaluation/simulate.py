"""Monte Carlo simulation of a test."""

from dataclasses import replace

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.evaluation.follow_up import FollowUpSimulations
from cutline.evaluation.performance import Performance
from cutline.evaluation.populations import ProfilePopulation, define_population, validate_population
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.base import Test
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.numerics.counter_rng import choose_seed
lazy from cutline.evaluation.diagnostic_performance import DiagnosticPerformance
lazy from cutline.evaluation.joint_performance import simulate_joint_test
lazy from cutline.mastery.joint_design import JointDesign


def simulate(
    test: Test | FilePath,
    candidates: int = 10_000,
    *,
    seed: int | None = None,
    truth: Source | None = None,
    ability_mean: float | None = None,
    ability_sd: float | None = None,
    reading: Reading | None = None,
) -> Performance:
    """Administer a test to simulated candidates.

    If the test allows for parameter uncertainty, each candidate responds under their own posterior draw of
    the bank, so the figures are those to expect on the true parameters.

    Parameters
    ----------
    test
        The result of `design`, or the path of a saved test.
    candidates
        The number of candidates, from 2 to 20 million.
    seed
        The seed of the abilities and responses. By default a random one, which the result records.
    truth
        The bank or diagnosis fit that generates the responses, if it differs from the one that scores them.
        Its parameters count as known.
    ability_mean, ability_sd
        The true distribution of ability: by default that of ``truth``, or else the test's prior. With an SD
        of 0 all candidates have the same ability. Not available for a diagnostic test.
    reading
        The options for reading ``truth``, if it is a table.

    Returns
    -------
    Performance
        Accuracy, error rates, length, loss and exposure, with Monte Carlo standard errors and intervals. For
        a diagnostic test, a `DiagnosticPerformance`; for a multidimensional one, a `JointPerformance`.

    Raises
    ------
    InputError
        If an argument is out of range or does not apply to the test, or ``truth`` lacks one of its items.
    """
    validate_population(candidates, ability_mean, ability_sd)
    seed, test = choose_seed(seed), read_test(test)
    if test.tables.joint_search is not None:
        assert isinstance(test, JointDesign)
        return simulate_joint_test(test, candidates, seed, truth, (ability_mean, ability_sd), reading)
    population = define_population(test, truth, ability_mean, ability_sd, reading)
    if isinstance(population, ProfilePopulation):
        return DiagnosticPerformance.from_simulation(
            test, population.simulate_test(test, test, candidates, seed)
        )
    assert isinstance(test, Design)
    sample = population.draw_candidates(test, candidates, seed)
    record = administer_test(test.tables, sample)
    performance = Performance.of(test, sample.abilities, record, seed)
    return replace(performance, _follow_up=FollowUpSimulations(test, population, seed, record))
