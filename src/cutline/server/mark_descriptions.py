"""The scoring of one response in plain words, for the record of an attempt."""

from cutline.server.attempt import Attempt, Question
from cutline.server.edition import Edition
from cutline.server.item import Item

_RULE_DESCRIPTIONS = {
    "choice": "The chosen option earns its score in the key.",
    "plus-minus": "Each correct option chosen adds a point, and each incorrect one subtracts a point. The sum"
    " is scaled to the question's points and rounded down, never below 0. Choosing every option scores 0.",
    "all-or-nothing": "Only the exact set of correct options earns credit.",
    "weights": "The weights of the chosen options are added. The sum is scaled to the question's points and"
    " rounded down, never below 0.",
    "numeric": "The entry's exact value is compared, and a value at the limit of a tolerance is accepted.",
    "text": "Extra spaces and the style of quotes and dashes are ignored, and so is case unless the key is"
    " case-sensitive.",
}


def describe_rule(item: Item) -> str:
    """State the rule that scores a response to ``item``."""
    return _RULE_DESCRIPTIONS[item.selection_rule or item.type]


def describe_mark(edition: Edition, attempt: Attempt, question: Question) -> str:
    """State how the response to ``question`` of ``attempt`` counts under ``edition``."""
    item = edition.content.items[question.item]
    if question.item in edition.dropped_items:
        return "Not counted: the question was dropped"
    if item.pretest:
        return "Not counted: a trial question"
    if question.answered is None:
        if attempt.status == "open":
            return "Not answered yet"
        cause = "Not answered in time"
        if query := item.find_query(question.choice):
            cause = f"The entry was queried as {query.reason}, not corrected in time"
        counts_as_wrong = edition.content.unanswered == "wrong" and attempt.verdict is not None
        return f"{cause}, and {'counted as wrong' if counts_as_wrong else 'not counted'}"
    if question.choice is None:
        return "Skipped, and counted as wrong"
    score = item.score_response(question.choice)
    mark = "Right" if score == item.max_score else "Partly right" if score else "Wrong"
    return f"{mark}: {score} of {item.max_score} points" if item.max_score > 1 else mark
