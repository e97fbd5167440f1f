"""The ``cutline`` command.

The subcommand ``NAME`` is the function ``run_NAME`` in the module ``cutline.cli.NAME``, which is imported
only when that subcommand runs. Cyclopts derives the options from the function's parameters and ``--help``
from its docstring, so both are part of the user interface. A dataclass parameter is a group of options.
"""

import atexit
import gc
import logging
import os
import sys
import warnings
from collections.abc import Container, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

from cyclopts import App, CycloptsError, Parameter

from cutline.display import escape_control_characters
from cutline.errors import CutlineWarning, InputError

COMMANDS = {
    "demo": "Run every workflow on simulated examples.",
    "calibrate": "Estimate an item bank from pilot responses.",
    "score": "Estimate each examinee's ability.",
    "information": "Show the information of a bank, its testlets and its items.",
    "dif": "Find the items that function differently between groups.",
    "design": "Design a variable-length mastery test or diagnostic test.",
    "simulate": "Estimate a test's performance by simulation.",
    "evaluate": "Compute a test's performance from its decision tree.",
    "curve": "Show the trade-off between test length and error rate.",
    "compare": "Administer several tests to the same simulated candidates.",
    "replay": "Run a test on real full-length responses.",
    "decide": "Pass, fail or continue, from the responses so far.",
    "monitor": "Compare a cohort with the design: error rates, exposure, drift, response patterns.",
    "redesign": "Design a test again on a changed bank, with the same passing standard.",
    "technical-report": "Report a test's reliability, items and distractors, from its results.",
    "preview": "Show a test's items as candidates will see them, with their keys.",
    "serve": "Administer a test to candidates in their browsers.",
    "links": "Create candidates' links to a served test.",
    "results": "Show or export a served test's results, responses or exposure.",
    "audit": "Replay served attempts, step by step.",
    "rescore": "Correct a served item's key, or drop the item.",
    "erase": "Remove a person from a served test.",
    "diagnose": "Fit a cognitive diagnosis model.",
    "classify": "Assign attribute profiles to new examinees from a saved diagnosis.",
    "hierarchy": "Test an attribute hierarchy.",
    "discover": "Learn an attribute hierarchy from responses.",
    "assess": "Check how well a bank or a diagnosis model fits the responses.",
    "rank": "Compare diagnosis models and calibrations by AIC, BIC and likelihood ratio.",
    "power": "Find the sample size that a hierarchy test needs.",
    "study": "Rerun a paper's simulation study, or your own version of it.",
    "check": "Show how files are interpreted, and list their problems.",
    "export": "Write a bank for catR or mirt.",
}
"""Each subcommand's line in ``cutline --help``, in display order."""
_COMMAND_GROUPS = ("study",)
"""The subcommands that have subcommands. Their modules define an `App` named ``application``."""

COMMAND_ARGUMENTS: ContextVar[Sequence[str]] = ContextVar("command_arguments", default=())
"""The arguments of the running command, which its report records."""

EXIT_INPUT_ERROR = 2
EXIT_BROKEN_PIPE = 141
"""The shell's status for a process that SIGPIPE terminated."""


def build_application(documented_commands: Container[str] = COMMANDS) -> App:
    """Register every subcommand by its import path, without importing it.

    Parameters
    ----------
    documented_commands
        The subcommands whose help comes from their docstrings. The others use their line in `COMMANDS`, so
        that listing them imports nothing.

    Returns
    -------
    cyclopts.App
        The root application.
    """
    application = App(
        name="cutline",
        help="Mastery tests that stop by expected loss, and tests of attribute hierarchies.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for sort_key, (name, summary) in enumerate(COMMANDS.items()):
        module = name.replace("-", "_")
        attribute = "application" if name in _COMMAND_GROUPS else f"run_{module}"
        help_text = None if name in documented_commands else summary
        application.command(f"cutline.cli.{module}:{attribute}", name=name, help=help_text, sort_key=sort_key)
    return application


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command.

    Parameters
    ----------
    arguments
        The command line without the program name. With None, the arguments are those of the process, and
        its logging and garbage collector are configured too.

    Returns
    -------
    int
        The exit status: 0 for success, 2 for invalid input, or 141 if standard output was closed.

    Raises
    ------
    SystemExit
        With status 1, if ``audit`` finds a discrepancy.
    """
    if arguments is None:
        arguments = sys.argv[1:]
        _configure_process()
    COMMAND_ARGUMENTS.set(arguments)
    try:
        with _print_cutline_warnings():
            application = build_application(documented_commands=arguments[:1])
            application(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (InputError, CycloptsError) as error:
        print(escape_control_characters(f"Error: {error}"), file=sys.stderr)
        return EXIT_INPUT_ERROR
    except BrokenPipeError:
        # The consumer, such as `head`, closed the pipe. Redirect, or the flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    return 0


def _configure_process() -> None:
    """Send the package's log to standard error, and make garbage collection infrequent."""
    logger = logging.getLogger("cutline")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    # Scanning the libraries' objects for cycles would take a third of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def _print_cutline_warnings() -> Generator[None]:
    """Print each `CutlineWarning` as ``Warning: ...``, which marks it as advice about the user's data.

    Every other category keeps Python's filters and format, which name the category and the source line.
    """
    show_default_warning = warnings.showwarning

    def show_warning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        """Dispatch on ``category``, with the signature of `warnings.showwarning`."""
        if issubclass(category, CutlineWarning):
            print(escape_control_characters(f"Warning: {message}"), file=sys.stderr)
        else:
            show_default_warning(message, category, filename, lineno, file, line)

    with warnings.catch_warnings():  # Restores showwarning on exit.
        warnings.showwarning = show_warning
        yield
