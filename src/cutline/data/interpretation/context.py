"""The arguments that the interpreters of wide and long tables share."""

from dataclasses import dataclass

from cutline.data.diagnostics import Diagnostics
from cutline.data.interpretation.item_matching import ItemMatcher
from cutline.data.interpretation.response_coding import ResponseScorer
from cutline.data.interpretation.score_scales import ScoreScaler
from cutline.data.read_options import Reading


@dataclass(frozen=True, eq=False)
class InterpretationContext:
    """The options and collaborators for interpreting one table.

    Parameters
    ----------
    reading
        The user's options.
    matcher
        Decides which names are items.
    scorer
        Decides what each response value means.
    scaler
        Decides which score each number denotes.
    diagnostics
        Receives errors, warnings and facts.
    is_export
        Whether the table was converted from a platform's export, so that every column but the id is an item.
    """

    reading: Reading
    matcher: ItemMatcher
    scorer: ResponseScorer
    scaler: ScoreScaler
    diagnostics: Diagnostics
    is_export: bool = False
