"""The ``cutline redesign`` command."""

from pathlib import Path
from typing import Annotated

import cutline
from cutline.cli.common_options import MULTIPLE_VALUES, ReadingOptions
from cutline.cli.output import OutputOptions
from cutline.cli.progress import show_progress


def run_redesign(
    test: Path,
    bank: Path | None = None,
    /,
    *,
    retire: Annotated[list[str] | None, MULTIPLE_VALUES] = None,
    reinstate: Annotated[list[str] | None, MULTIPLE_VALUES] = None,
    areas: Path | None = None,
    enemies: Path | None = None,
    content: str | None = None,
    min_items: int | None = None,
    max_items: int | None = None,
    max_exposure: float | None = None,
    seed: int = 0,
    reading: ReadingOptions = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Design a test again on a changed bank, with the same passing standard. Save it with --out.

    Parameters
    ----------
    test
        The previous test. Its cuts, stakes, constraints and reporting scale are carried over.
    bank
        The new bank, calibrated onto the same scale; by default the previous test's.
    retire
        Items or testlets to withhold, in addition to those that the bank or the previous test withholds.
    reinstate
        Withheld items or testlets to administer again.
    areas
        A table of item and content, for the new items.
    enemies
        A table of further enemy items.
    content
        Content limits that replace the previous test's.
    min_items
        A new minimum length.
    max_items
        A new maximum length.
    max_exposure
        A new maximum exposure rate.
    seed
        The seed of the simulations for error targets and exposure control.
    reading
        The options for reading tables.
    output
        The destinations of the result.
    """
    output.validate_paths(test, bank, areas, enemies, allow_tables=False, reading=reading)
    with show_progress("Designing") as progress:
        successor = cutline.redesign(
            test,
            bank,
            retire=retire or (),
            reinstate=reinstate or (),
            areas=areas,
            enemies=enemies,
            content=content,
            min_items=min_items,
            max_items=max_items,
            max_exposure=max_exposure,
            seed=seed,
            progress=progress,
            reading=reading,
        )
    output.write_result(successor, save_json=successor.save)
