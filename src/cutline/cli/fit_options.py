"""The options of every command that fits a diagnosis model."""

from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

lazy from cutline.cdm.hierarchy.graph import is_hierarchy_path


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptionGroup:
    """The diagnosis model and its estimation settings. The fields are keywords of `cutline.diagnose`.

    Parameters
    ----------
    q
        The Q-matrix: a row for each item, a column for each attribute. For partial credit, a column
        category can give each score of an item its own row.
    model
        gdina, lcdm, dina, dino, acdm, llm or rrum; or a file with the columns item and model.
    monotone
        Constrain the probability of success never to decrease when one more attribute is mastered.
    sequential
        Fit the sequential model of partial credit with a Q-matrix that has no column category. Each point of
        an item then requires all of its attributes.
    starts
        The number of starts for a fit to the observed responses. By default 10, increasing to 100 while
        they disagree, and as few as 3 on large problems.
    seed
        The seed of the random starts and of any bootstrap draws.
    max_iterations
        The maximum number of iterations for each start.
    """

    q: Path
    model: str = "gdina"
    monotone: bool = False
    sequential: bool = False
    starts: int | None = None
    seed: int = 0
    max_iterations: int = 10_000

    @property
    def input_paths(self) -> list[Path]:
        """The values that can name an input file, which no output may replace."""
        return [self.q, Path(self.model)]


def list_hierarchy_paths(*hierarchies: str | None) -> list[Path]:
    """Select the hierarchy arguments that name files.

    Parameters
    ----------
    *hierarchies
        Option values: a path, a hierarchy in arrow notation, or None.

    Returns
    -------
    list of Path
        The values that are paths.
    """
    return [Path(hierarchy) for hierarchy in hierarchies if hierarchy and is_hierarchy_path(hierarchy)]
