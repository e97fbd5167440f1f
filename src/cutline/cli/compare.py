"""The ``cutline compare`` command."""

from dataclasses import asdict
from pathlib import Path

import cutline
from cutline.cli.common_options import ReadingOptions
from cutline.cli.output import OutputOptions
from cutline.cli.population_options import PopulationOptionGroup


def run_compare(
    *tests: Path,
    minimax: bool = False,
    population: PopulationOptionGroup = PopulationOptionGroup(),
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Administer several tests to the same simulated candidates, and show paired differences and errors.

    Parameters
    ----------
    tests
        Files that design saved, with the same cuts or attributes. The first supplies the costs and the
        true bank.
    minimax
        Add the first test with the minimax rule at the same costs, and show the largest risk of each test.
    population
        The size, seed and distribution of the simulated population.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(*tests, population.truth, reading=reading)
    result = cutline.compare(tests, minimax=minimax, **asdict(population), reading=reading)
    output.write_result(result, result.tests)
