"""Simulated examples of every workflow, written to a directory as inputs for further commands.

An example is a module with ``FILES`` (the names of its data files), ``REPORTS`` (a description for the name
of each report) and ``run_example``.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cutline.data.serialization import FilePath
from cutline.demo import diagnosis, mastery, mixed_format, server_content
from cutline.display import Result
from cutline.errors import InputError

EXAMPLES = (mastery, diagnosis, server_content, mixed_format)
REPORTS = {**example.REPORTS for example in EXAMPLES}
FILES = (*[*example.FILES for example in EXAMPLES], *REPORTS)
_MANIFEST_NAME = ".cutline-demo"
"""The file that lists the SHA-256 digests of the previous run's output."""


@dataclass(frozen=True, eq=False, repr=False)
class Demo(Result):
    """The output of `run_demo`."""

    folder: Path
    """The output directory."""
    files: tuple[str, ...]
    """The names of the data files and reports in that directory."""
    parts: tuple[str | pd.DataFrame, ...]
    """The paragraphs and tables that describe the examples."""

    def to_dict(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "files": list(self.files)}

    def summary(self) -> list[str | pd.DataFrame]:
        data_files = ", ".join(name for name in self.files if name not in REPORTS)
        report_lines = [f"  {self.folder / name}  ({description})" for name, description in REPORTS.items()]
        return [
            *self.parts,
            f"Wrote {data_files} to {self.folder}.",
            "\n".join(["Open these reports in a browser:", *report_lines]),
        ]


def run_demo(folder: FilePath = "cutline-demo") -> Demo:
    """Run the examples, and write their data files and reports.

    Parameters
    ----------
    folder
        The output directory, which is created if necessary. Only unmodified files of an earlier demo run
        are replaced.

    Returns
    -------
    Demo
        The names of the files, and a description of each example.

    Raises
    ------
    InputError
        If the directory cannot be written, or the demo would replace any other file.
    """
    output_directory = Path(folder)
    manifest_path = output_directory / _MANIFEST_NAME
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        previous_digests = manifest_path.read_text().split() if manifest_path.exists() else []
        for path, digest in _hash_existing_outputs(output_directory).items():
            if digest not in previous_digests:
                raise InputError(
                    f"The demo would replace your file {path}. Specify another directory with --out."
                )
        try:
            parts = [*example.run_example(output_directory) for example in EXAMPLES]
        finally:
            manifest_path.write_text("\n".join(_hash_existing_outputs(output_directory).values()))
    except OSError as error:
        raise InputError(
            f"Cannot write to {output_directory}: {error.strerror}. Specify another directory with --out."
        ) from error
    return Demo(output_directory, FILES, tuple(parts))


def _hash_existing_outputs(output_directory: Path) -> dict[Path, str]:
    """Return the SHA-256 digest of each of `FILES` that exists in ``output_directory``."""
    paths = [output_directory / name for name in FILES]
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.exists()}
