"""The simulated data of the tutorial that follows a certification programme through two years.

`run_demo` does not write them, because each year's responses depend on the test that the reader designs.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cutline.data.serialization import FilePath
from cutline.data.writers import write_table
from cutline.errors import InputError, require_count
from cutline.irt.bank import Bank
from cutline.irt.served_bank import BankEncoder
from cutline.irt.simulation import draw_responses
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.recorded_simulation import record_administration

AREAS = ("safety", "law", "practice")
PILOT_ITEM_COUNT, PRETEST_ITEM_COUNT = 48, 12
BIASED_ITEM, LEAKED_ITEM = "law_04", "safety_07"
GROUP_SIZE, COHORT_SIZE = 600, 500
GROUP_MEANS = frozendict(domestic=0.0, overseas=-0.4)
COHORT_MEANS = (0.4, 0.1)
_SAMPLE_SIZE = 5
_PILOT_FILES = ("pilot.csv", "items.csv", "new-items.csv")


def build_true_bank() -> Bank:
    """Draw the generating parameters, with a fixed seed.

    Returns
    -------
    Bank
        The pilot's items, with two testlets and some two-point items, followed by harder pretest items.
    """
    generator, indices = np.random.default_rng(21), np.arange(PILOT_ITEM_COUNT + PRETEST_ITEM_COUNT)
    content = [AREAS[index % len(AREAS)] for index in indices]
    items = [f"{area}_{index // len(AREAS) + 1:02}" for index, area in enumerate(content)]
    slopes = generator.lognormal(0.25, 0.2, len(items))
    locations = generator.normal(np.where(indices < PILOT_ITEM_COUNT, -0.3, 0.7), 0.6)
    slopes[items.index(LEAKED_ITEM)], locations[items.index(LEAKED_ITEM)] = 2.0, 0.0
    return Bank.of(
        slopes,
        thresholds=[[b - 0.5, b + 0.5] if index % 8 == 7 else [b] for index, b in enumerate(locations)],
        model="gpcm",
        items=items,
        content=content,
        testlets=[f"case_{index // 3 + 1}" if index < 6 else "" for index in indices],
        testlet_variances={"case_1": 0.3, "case_2": 0.3},
    )


def _shift_item(bank: Bank, item: str, shift: float) -> Bank:
    """Return ``bank`` with ``item`` harder by ``shift``."""
    return bank.with_thresholds(bank.thresholds + shift * (np.array(bank.items) == item)[:, None])


def _write_new_file(table: pd.DataFrame, path: FilePath) -> None:
    """Write ``table``, unless that would replace a file."""
    if Path(path).exists():
        raise InputError(f"The simulation would replace {path}. Delete it, or use another directory.")
    write_table(table, path)


def write_pilot() -> None:
    """Write the pilot's responses, its item table and that of the pretest items to the working directory.

    Raises
    ------
    InputError
        If one of the files exists.
    """
    bank = build_true_bank()
    pilot_bank, tables = bank.select_items(np.arange(PILOT_ITEM_COUNT)), []
    for seed, (group, mean) in enumerate(GROUP_MEANS.items()):
        group_bank = _shift_item(
            replace(pilot_bank, ability_mean=mean), BIASED_ITEM, 0.9 * (group == "overseas")
        )
        tables.append(draw_responses(group_bank, GROUP_SIZE, seed).assign(training=group))
    responses = pd.concat(tables, ignore_index=True)
    responses.insert(0, "person", [f"pilot{row + 1}" for row in responses.index])
    items = bank.table()[["item", "testlet", "content"]]
    contents = (responses, items[:PILOT_ITEM_COUNT], items[PILOT_ITEM_COUNT:].drop(columns="testlet"))
    for table, name in zip(contents, _PILOT_FILES, strict=True):
        _write_new_file(table, name)


def write_sitting(test_path: FilePath, year: int) -> None:
    """Administer a test to one year's simulated cohort, and write their answers as the server exports them.

    The files are ``answers<year>.csv``, and ``sample<year>.csv`` with the scored responses of a few
    candidates. `LEAKED_ITEM` has become easier. Every item that is new to the test's bank is a pretest item.

    Parameters
    ----------
    test_path
        A test that was designed on the simulated items.
    year
        1 or 2.

    Raises
    ------
    InputError
        If ``year`` is out of range, the test has other items, or one of the files exists.
    """
    require_count("year", year, 1, len(COHORT_MEANS))
    test, true_bank = read_test(test_path), _shift_item(build_true_bank(), LEAKED_ITEM, -0.8)
    if not isinstance(test, Design) or not set(test.bank.items) <= set(true_bank.items):
        raise InputError(
            f"{test_path} is not a test on the simulated items. Design it from write_pilot's files."
        )
    bank, seed = test.bank, len(GROUP_MEANS) + year
    scores = draw_responses(replace(true_bank, ability_mean=COHORT_MEANS[year - 1]), COHORT_SIZE, seed)
    bank_scores = scores[list(bank.items)].to_numpy(np.int32)
    keys = np.random.default_rng(seed).integers(0, 2**64, COHORT_SIZE, np.uint64)
    candidates = Candidates(keys, np.zeros(COHORT_SIZE), lambda rows, items: bank_scores[rows, items])
    record, starts, codes = record_administration(test.tables, candidates)

    is_administered = np.tile(~scores.columns.isin(bank.items + bank.set_aside), (COHORT_SIZE, 1))
    columns = scores.columns.get_indexer(pd.Index(bank.items))[bank.codes.item_of_code[codes]]
    is_administered[np.repeat(np.arange(COHORT_SIZE), np.diff(starts)), columns] = True
    rows, columns = np.nonzero(is_administered)
    table = pd.DataFrame(
        {
            "person": [f"year{year}-{row + 1:03}" for row in rows],
            "item": scores.columns[columns],
            "response": scores.to_numpy()[rows, columns],
            "max_score": true_bank.max_scores[columns],
            "pretest": ~scores.columns.isin(bank.items)[columns],
            "attempt_status": "finished",
            "attempt_verdict": np.array(test.rules.levels)[record.action[rows]],
            "bank_edition": f"year{year}",
        }
    )
    is_sampled = (rows < _SAMPLE_SIZE) & ~table["pretest"]
    _write_new_file(table.loc[is_sampled, ["person", "item", "response"]], f"sample{year}.csv")
    encoder = BankEncoder(bank)
    table = table.join(
        pd.DataFrame(list(map(encoder.get_item_fields, bank.items)), list(bank.items)), on="item"
    )
    table["bank_other_items"] = pd.Series(encoder.encode_other_items(set(table["item"]), len(table)))
    _write_new_file(table, f"answers{year}.csv")
