"""The mixed-format example: a simulated numeracy test whose items are worth one to three points."""

import shlex
from importlib import resources
from pathlib import Path

import pandas as pd

from cutline.data.writers import write_table
from cutline.irt.bank import Bank
from cutline.irt.calibrate import calibrate
from cutline.irt.simulation import draw_responses
from cutline.mastery.design.api import design
from cutline.mastery.design.cut_scores import PercentCorrect

FILES = ("mixed-pilot.csv", "mixed-bank.json", "mixed-test.json", "mixed-so-far.csv", "mixed-content.toml")
REPORTS: dict[str, str] = {}
EXAMINEE_COUNT = 1_000
PASSING_PERCENT = 50
ITEM_PARAMETERS = {
    "discount": (1.3, [-0.8]),
    "median": (1.5, [0.1]),
    "dice": (1.2, [0.7]),
    "decimals": (1.4, [-0.3]),
    "primes": (1.1, [-1.1, -0.2, 0.8]),
    "equivalents": (1.3, [-0.7, 0.4]),
    "diagonals": (1.0, [-0.2, 0.9]),
    "quotient": (1.5, [-0.6, 0.2]),
    "circle": (1.4, [0.0, 0.7]),
    "ribbon": (1.6, [-0.4]),
    "triangle": (1.2, [-0.9, 0.1]),
    "polygon": (1.3, [-1.0]),
}
"""The generating GPCM slope and thresholds of each item in ``mixed-content.toml``."""


def run_example(output_directory: Path) -> list[str | pd.DataFrame]:
    """Simulate a pilot study with partial credit, calibrate it, and design a mastery test.

    Parameters
    ----------
    output_directory
        The existing directory that receives `FILES`.

    Returns
    -------
    list
        The paragraphs of the example's summary.
    """
    paths = [output_directory / name for name in FILES]
    pilot_path, bank_path, test_path, partial_responses_path, content_path = paths
    slopes, thresholds = zip(*ITEM_PARAMETERS.values(), strict=True)
    true_bank = Bank.of(slopes, thresholds=thresholds, model="gpcm", items=list(ITEM_PARAMETERS))
    write_table(draw_responses(true_bank, EXAMINEE_COUNT, seed=1).reset_index(), pilot_path)
    candidate_scores = draw_responses(true_bank, 8, seed=2).iloc[:, 3:9]
    write_table(candidate_scores.reset_index(), partial_responses_path)
    content_path.write_bytes(resources.read_binary("cutline.demo", content_path.name))

    fit = calibrate(pilot_path, "gpcm")
    fit.save(bank_path)
    # The default for so small a bank is the pattern lookahead, which nothing else in the demo compiles.
    test = design(fit, cut=PercentCorrect(PASSING_PERCENT), item_cost=0.002, min_items=6, select="cut")
    test.save(test_path)

    quoted = {path: shlex.quote(str(path)) for path in paths}
    return [
        f"Partial credit: {len(true_bank)} multiple-choice, multiple-response, numeric and short-text items,"
        f" worth {true_bank.max_scores.sum()} points. {fit.summary()[0]}"
        f" A master earns {PASSING_PERCENT}% of the points.",
        "Try:\n"
        f"  cutline decide {quoted[test_path]} {quoted[partial_responses_path]}\n"
        f"  cutline serve {quoted[test_path]} --content {quoted[content_path]}",
    ]
