"""Fixtures and settings for the whole test suite."""

import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from cutline.cli import main

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The directory of real data sets and reference results, which the project cannot distribute."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "data").is_dir():
        reason = "the real data sets are not in ../shared/data"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return directory


@dataclass
class CommandResult:
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    @property
    def json(self):
        """The output of a successful command, parsed as strict JSON: NaN and Infinity fail the test."""
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys):
    """A function that runs a command in this process and returns its `CommandResult`."""

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return CommandResult(status, captured.out, captured.err)

    return run_command


def pytest_configure():
    """Give BLAS one thread in pytest-xdist's workers, where its idle threads spin on each other's cores."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Exempt the imported libraries' objects from garbage collection, whose scans slow every test."""
    gc.freeze()
    gc.set_threshold(50_000)
