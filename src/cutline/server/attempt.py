"""The immutable state of one candidate's attempt. `transitions` derives each state from the previous one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# A `type` statement would add a named component to the OpenAPI schema.
Status = Literal["waiting", "open", "finished", "expired"]


class Question(NamedTuple):
    """One administered item. Its question number is its index in `Attempt.history`, plus 1.

    The database stores it as a JSON array, so the order of the fields is part of the schema.

    Attributes
    ----------
    page
        The number of the page that displayed it, from 1.
    item
        The item's name.
    choice
        The selected letters joined by commas, or the typed text. None if the question was skipped or has no
        response yet. Without ``answered``, it is a numeric entry that was still queried at the deadline.
    answered
        The Unix time of the response or skip, in seconds. None until then.
    """

    page: int
    item: str
    choice: str | None = None
    answered: float | None = None


class Draft(NamedTuple):
    """A changeable choice for a question of the current page. The database stores it as a JSON array.

    Attributes
    ----------
    number
        The question's number, from 1.
    choice
        As `Question.choice`, or None if it was cleared.
    version
        A counter that increases with each change, so that a delayed request cannot undo a later one.
    saved
        The Unix time of the change, in seconds.
    """

    number: int
    choice: str | None
    version: int
    saved: float


class Rescoring(NamedTuple):
    """The state of a started attempt when a correction reached it. The database stores it as a JSON array.

    Attributes
    ----------
    correction
        The correction's number.
    question_count
        The length of the history. These questions were selected before the correction.
    had_ended
        Whether the attempt had ended, so that the correction recomputed its verdict.
    previous_verdict
        The verdict before the correction.
    would_continue
        Whether the attempt had finished, but the design continues after the corrected responses.
    """

    correction: int
    question_count: int
    had_ended: bool
    previous_verdict: str | None
    would_continue: bool


@dataclass(frozen=True)
class Attempt:
    """One row of the ``attempts`` table. Times are Unix times in seconds, from the server's clock.

    Attributes
    ----------
    id
        A random hexadecimal identifier. Unlike the link's token, it is not secret.
    person
        The candidate's id in the roster.
    sitting
        The number of this attempt among the candidate's attempts, from 1.
    name
        The candidate's display name; may be empty.
    seed
        The seed of random stage selection and of pretest assignment.
    excluded
        The items of earlier attempts that must not be administered.
    extra_minutes
        Minutes added to the edition's time limit.
    created
        The time at which the first link was issued.
    status
        ``waiting`` before the start, then ``open``, and finally ``finished`` or ``expired``.
    edition
        The id of the edition, fixed at the start. None while waiting.
    started
        The start time. None while waiting.
    deadline
        The expiry time. None while waiting, and without a time limit.
    ended
        The time of the last response, or the deadline if the attempt expired. None until then.
    verdict
        The classification decision. None before the end, and after expiry without a scored response.
    history
        Every administered question in order, including the current page's.
    drafts
        At most one draft per question without a response. Empty unless the attempt is open.
    revision
        The number of committed updates, for optimistic concurrency control.
    extra_percent
        The extra time as a percentage of the time limit, if it was granted as one. It determines
        ``extra_minutes`` at the start.
    initial_correction
        The number of corrections that preceded the start.
    rescorings
        The later corrections that reached the attempt while it was open, or changed its scores, in order.
    checked_pool
        For a retake, the `Edition.pool_id` whose unseen items were found sufficient. Otherwise empty.
    """

    id: str
    person: str
    sitting: int
    name: str
    seed: int
    excluded: tuple[str, ...]
    extra_minutes: float
    created: float
    status: Status = "waiting"
    edition: str | None = None
    started: float | None = None
    deadline: float | None = None
    ended: float | None = None
    verdict: str | None = None
    history: tuple[Question, ...] = ()
    drafts: tuple[Draft, ...] = ()
    revision: int = 0
    extra_percent: float | None = None
    initial_correction: int = 0
    rescorings: tuple[Rescoring, ...] = ()
    checked_pool: str = ""

    @property
    def latest_correction(self) -> int:
        """The number of corrections under which the attempt is now scored."""
        return self.rescorings[-1].correction if self.rescorings else self.initial_correction

    @property
    def is_rescored(self) -> bool:
        """Whether a correction changed the scores after the attempt had ended."""
        return bool(self.rescorings) and self.rescorings[-1].had_ended

    @property
    def would_continue(self) -> bool:
        """Whether the attempt finished, but the design continues after the corrected responses."""
        return bool(self.rescorings) and self.rescorings[-1].would_continue

    @property
    def original_verdict(self) -> str | None:
        """The verdict at the end of the attempt, before any later correction."""
        return next((entry.previous_verdict for entry in self.rescorings if entry.had_ended), self.verdict)

    def find_correction_count(self, question_index: int) -> int:
        """Look up the corrections under which a decision was made.

        Parameters
        ----------
        question_index
            The index in ``history`` of a page's first question, or ``len(history)`` for the end.

        Returns
        -------
        int
            The number of corrections in force when that page was selected, or when the attempt ended.
        """
        earlier = [
            entry.correction
            for entry in self.rescorings
            if not entry.had_ended and entry.question_count <= question_index
        ]
        return max(earlier, default=self.initial_correction)

    @property
    def answered(self) -> list[Question]:
        """The questions that have a response or were skipped, in order of question number."""
        return [question for question in self.history if question.answered is not None]

    def find_draft(self, question_number: int) -> Draft | None:
        """Look up a question's draft.

        Parameters
        ----------
        question_number
            The question's number, from 1.

        Returns
        -------
        Draft or None
            None if the question has a response or has never had a draft.
        """
        return next((draft for draft in self.drafts if draft.number == question_number), None)

    def is_overdue(self, now: float) -> bool:
        """Test whether the attempt must be expired.

        Parameters
        ----------
        now
            The current Unix time.

        Returns
        -------
        bool
            Whether the attempt is open and ``now`` is at or after its deadline.
        """
        return self.status == "open" and self.deadline is not None and now >= self.deadline
