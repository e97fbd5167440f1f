"""Path parameters, request bodies and response bodies of the JSON API."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from cutline.data.responses import MAX_ITEM_SCORE
from cutline.server.key_notation import MAX_KEY_LENGTH
from cutline.server.links import ExistingLinkPolicy
from cutline.server.rescoring_result import ResultChange
from cutline.server.roster import MAX_CANDIDATES, ExtraMinutes, RosterEntry, SingleLineText

HEX_ID_PATTERN = "^[0-9a-f]{1,64}$"
AttemptId = Annotated[str, Path(alias="attempt", pattern=HEX_ID_PATTERN)]


class Problem(BaseModel, use_attribute_docstrings=True):
    """The body of every error response."""

    detail: str
    """The error message."""


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status_code: {"model": Problem, "description": description}
    for status_code, description in {
        401: "The token or key is missing, or the key is incorrect.",
        404: "The link, attempt or edition does not exist.",
        409: "The request contradicts the stored state, which is unchanged.",
        413: "The request body exceeds the size limit.",
        422: "The request is invalid.",
        503: "The database is unavailable. Send the same request again.",
    }.items()
}


class RequestBody(BaseModel):
    """Base class of request bodies. Unknown fields are errors."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Choice(RequestBody):
    """A candidate's response to one question."""

    choice: SingleLineText | None
    """An option's letter, several letters such as `A,C`, or a typed number or text. Null skips the
    question, which scores 0."""


class DraftChoice(RequestBody):
    """A candidate's changeable choice for one question."""

    choice: SingleLineText | None
    """A response, or null to clear it. A numeric entry that cannot be scored is saved, and gets a `query`."""
    version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """A number above the question's `draft_version`, so that a delayed request cannot undo a later one. Null
    replaces any draft."""


class PageChoices(RequestBody):
    """A candidate's final responses to one page."""

    choices: dict[int, SingleLineText | None] = {}
    """A response, or null to skip, by question number. An omitted question takes its draft."""


class Candidate(RosterEntry):
    """One candidate in a request to issue links."""


class Roster(RequestBody):
    """A request to issue links."""

    candidates: Annotated[list[Candidate], Field(max_length=MAX_CANDIDATES)]
    """The candidates, with distinct ids."""
    existing: ExistingLinkPolicy = "skip"
    """The action for a candidate who already has a link."""
    allow_similar_ids: bool = False
    """Whether to create a person whose id resembles another's id or name, such as 7 beside 007."""
    request_key: SingleLineText | None = None
    """A unique text, such as a UUID. A repetition then changes nothing, and returns the same links."""


class RescoreRequest(RequestBody):
    """A request to preview or apply a correction."""

    item: SingleLineText
    """The item's name."""
    key: Annotated[str, Field(max_length=MAX_KEY_LENGTH)] | None = None
    """The new key: `C`, `A,C`, a number, a text, or a TOML array or table of answers. It also restores a
    dropped item."""
    accept: SingleLineText | None = None
    """An answer to add to the key instead."""
    score: int | None = None
    """The score of `accept`; null for the item's maximum."""
    drop: bool = False
    """Whether to stop scoring and administering the item instead."""
    reason: str = ""
    """The reason, which stays on record. It is required with `apply`."""
    edition: SingleLineText | None = None
    """An edition that has the wording to correct; null for the current one."""
    apply: bool = False
    """Whether to store the correction."""


class RescoreReply(BaseModel, use_attribute_docstrings=True):
    """The effect of a correction."""

    item: str
    """The item's name."""
    key: str | None
    """The new key; null for a drop."""
    previous_key: str
    """The key before the correction."""
    drop: bool
    """Whether the item is dropped."""
    reason: str
    """The reason."""
    applied: bool
    """False for a preview."""
    rescored: int
    """The number of ended attempts whose scores change."""
    open: int
    """The number of open attempts, which continue under the correction."""
    changed: int
    """The number of verdicts that change."""
    would_continue: int
    """The number of finished tests that would have continued after the corrected responses."""
    attempts: list[ResultChange]
    """The attempts of the last two counts."""
    warnings: list[str]
    """A message for each edition that words the item differently, and is not corrected."""


class EraseRequest(RequestBody):
    """A request to preview or apply an erasure."""

    person: SingleLineText
    """The person's exact id."""
    apply: bool = False
    """Whether to erase them."""


class EraseReply(BaseModel, use_attribute_docstrings=True):
    """What an erasure removes."""

    person: str
    """The person's id."""
    applied: bool
    """False for a preview."""
    attempts: list[dict[str, str | int]]
    """The `attempt`, `name`, `sitting`, `status` and number `answered` of each attempt."""


class NewLink(BaseModel, use_attribute_docstrings=True):
    """An issued link. Its token cannot be retrieved again."""

    person: str
    """The candidate's id."""
    name: str
    """The candidate's display name."""
    attempt: str
    """The attempt's id."""
    token: str
    """The bearer token of the candidate's requests."""
    link: str
    """The URL of the candidate page, with the token as its fragment."""


class ExtraTime(RequestBody):
    """A request to replace an attempt's extra time."""

    extra_minutes: ExtraMinutes
    """The total extra time, not an increment."""


class Mark(RequestBody):
    """One item score."""

    item: str
    """The item's name in the bank."""
    response: Annotated[int, Field(ge=0, le=MAX_ITEM_SCORE)]
    """The score, from 0 for incorrect to the item's maximum."""


class History(RequestBody):
    """The complete state of a session that the client stores."""

    history: Annotated[list[Mark], Field(max_length=10_000)] = []
    """The item scores so far, with each item at most once."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of random stage selection."""
    person: SingleLineText = ""
    """The candidate's id. Together with `seed`, it determines random stage selection."""
    exclude: Annotated[list[SingleLineText], Field(max_length=10_000)] = []
    """The items that must not be administered."""
    edition: SingleLineText | None = None
    """The `edition` of an earlier response, to continue with its design; null for the current edition."""


class Next(BaseModel, use_attribute_docstrings=True):
    """The action that follows a history."""

    edition: str
    """The id of the edition that was used, with a suffix if it has a dropped item."""
    decision: str | None
    """The verdict; null while the test continues."""
    next: str | None
    """The testlet or item to administer; null after the verdict."""
    items: list[str]
    """The items of `next` that have no response yet."""
    step: dict[str, Any]
    """The latest decision, with each action's expected loss."""
