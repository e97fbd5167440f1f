"""The operations common to the pages, the API and the commands: issuing links and updating attempts."""

import secrets
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from cutline.errors import InputError
from cutline.server import transitions
from cutline.server.attempt import Attempt
from cutline.server.database import translate_database_errors
from cutline.server.edition import Edition
from cutline.server.edition_store import EditionStore
from cutline.server.errors import ConflictError, NotFoundError
from cutline.server.links import ExistingLinkPolicy, IssuedLink, LinkPlan, LinkPlanner, LinkRequest
from cutline.server.repository import AttemptRepository
from cutline.server.roster import RosterEntry
from cutline.server.tokens import compute_digest, derive_secret, generate_secret

type Transition = Callable[[Edition, Attempt, float], Attempt]
"""Maps an edition, an attempt and the current Unix time to the new state, or to the same object if none."""


class AttemptService:
    """Applies `transitions` to stored attempts. An overdue attempt is expired whenever it is accessed.

    Parameters
    ----------
    repository
        The database. Its current edition and URL are read once, here.
    clock
        Returns the current Unix time in seconds.
    draw_bits
        Returns a random integer of the given number of bits, for the seed of a new attempt.

    Attributes
    ----------
    url
        The server's public base URL.
    editions
        The editions and their corrections.

    Raises
    ------
    InputError
        If the database has no published edition.
    """

    def __init__(
        self,
        repository: AttemptRepository,
        clock: Callable[[], float] = time.time,
        draw_bits: Callable[[int], int] = secrets.randbits,
    ) -> None:
        self.repository = repository
        self._draw_bits = draw_bits
        self.clock = clock
        settings = repository.get_settings()
        if not settings:
            raise InputError("The database contains no test yet. Run `cutline serve` with it first.")
        self.url = settings["url"]
        self.editions = EditionStore(repository, settings["edition"])

    def get_edition(self, edition_id: str | None = None) -> Edition:
        """Return the edition ``edition_id``, by default the current one, with all corrections."""
        return self.editions.get_edition(edition_id)

    def issue_links(
        self, roster: Sequence[RosterEntry] | LinkRequest, existing: ExistingLinkPolicy = "skip"
    ) -> list[IssuedLink]:
        """Plan and store the links of a roster. A repeated `LinkRequest` changes nothing.

        Parameters
        ----------
        roster
            The candidates, or a complete request.
        existing
            The action for a candidate who has a link, unless ``roster`` is a request.

        Returns
        -------
        list of IssuedLink
            The request's valid links in roster order, without skipped candidates.

        Raises
        ------
        InputError
            As `LinkPlanner.plan_links` and `AttemptRepository.store_links` do.
        """
        request = roster if isinstance(roster, LinkRequest) else LinkRequest(roster, existing)
        planner = self._build_planner()
        if (links := planner.recover_links(request)) is not None:
            return links
        try:
            plan = self.plan_links(request)
            self.store_links(plan)
        except ConflictError:
            if (links := planner.recover_links(request)) is None:  # Otherwise a concurrent repetition won.
                raise
            return links
        return plan.links

    def plan_links(self, request: LinkRequest) -> LinkPlan:
        """Return `LinkPlanner.plan_links` of ``request``, after expiring the overdue attempts."""
        self.expire_overdue_attempts()
        return self._build_planner().plan_links(request)

    def store_links(self, plan: LinkPlan) -> None:
        """Increase the extra times of ``plan``, and then commit all its links in one transaction."""
        for attempt in plan.extended:
            with suppress(ConflictError):  # The attempt has ended meanwhile.
                self.set_extra_minutes(attempt.id, attempt.extra_minutes, attempt.extra_percent)
        self.repository.store_links(plan.created, plan.reissued, plan.request_digest)

    def reissue_link(self, attempt_id: str, secret: str | None = None) -> IssuedLink:
        """Replace an attempt's token, which invalidates its previous link.

        Parameters
        ----------
        attempt_id
            The id of an attempt of any status.
        secret
            The source of the token, so that a repeated request yields the same link. By default random.

        Returns
        -------
        IssuedLink
            The new link to the same attempt.

        Raises
        ------
        NotFoundError
            If ``attempt_id`` is unknown.
        ConflictError
            If the link from ``secret`` has been replaced since.
        """
        attempt = self.get_attempt(attempt_id)
        token = derive_secret(secret or generate_secret(), attempt_id)
        digest = compute_digest(token)
        with suppress(ConflictError):  # The request is a repetition.
            self.repository.store_links({}, {digest: attempt}, compute_digest(digest))
        if self.repository.find_attempt_by_token(digest) is None:
            raise ConflictError(
                "This link has been replaced since. Open the attempt's page to replace it again."
            )
        return IssuedLink.from_attempt(attempt, token, self.url)

    def get_attempt(self, attempt_id: str) -> Attempt:
        """Return the current state of the attempt ``attempt_id``, or raise `NotFoundError`."""
        return self._update_by_id(attempt_id, _keep_attempt)

    def get_attempt_by_token(self, token: str) -> Attempt:
        """Return the attempt of a link's ``token`` without starting it, or raise `NotFoundError`."""
        return self._update_by_token(token, _keep_attempt)

    def start_attempt(self, token: str) -> Attempt:
        """Start a waiting attempt with the current edition. The operation is idempotent.

        Parameters
        ----------
        token
            The link's token.

        Returns
        -------
        Attempt
            The committed state.

        Raises
        ------
        InputError
            `NotFoundError` if ``token`` is unknown, or an error of `transitions.start_attempt`.
        """
        return self._update_by_token(token, transitions.start_attempt)

    def record_response(self, token: str, question_number: int, choice: str | None) -> Attempt:
        """Commit a response. The operation is idempotent.

        Parameters
        ----------
        token
            The link's token.
        question_number
            The question's number, from 1.
        choice
            The response, or None to skip the question.

        Returns
        -------
        Attempt
            The committed state.

        Raises
        ------
        InputError
            `NotFoundError` if ``token`` is unknown, or an error of `transitions.record_response`.
        """

        def apply_response(edition: Edition, attempt: Attempt, now: float) -> Attempt:
            """Bind the response to the signature of `Transition`."""
            return transitions.record_response(edition, attempt, question_number, choice, now)

        return self._update_by_token(token, apply_response)

    def save_draft(
        self, token: str, question_number: int, choice: str | None, version: int | None = None
    ) -> Attempt:
        """Commit a changeable choice. The operation is idempotent.

        Parameters
        ----------
        token
            The link's token.
        question_number, choice, version
            The draft, as in `transitions.save_draft`, whose errors are raised.

        Returns
        -------
        Attempt
            The committed state.
        """

        def apply_draft(edition: Edition, attempt: Attempt, now: float) -> Attempt:
            """Bind the draft to the signature of `Transition`."""
            return transitions.save_draft(edition, attempt, question_number, choice, version, now)

        return self._update_by_token(token, apply_draft, drafts_only=True)

    def submit_page(self, token: str, page_number: int, choices: Mapping[int, str | None]) -> Attempt:
        """Commit all responses of a page in one update. The operation is idempotent.

        Parameters
        ----------
        token
            The link's token.
        page_number, choices
            The submission, as in `transitions.submit_page`, whose errors are raised.

        Returns
        -------
        Attempt
            The committed state.
        """

        def apply_submission(edition: Edition, attempt: Attempt, now: float) -> Attempt:
            """Bind the submission to the signature of `Transition`."""
            return transitions.submit_page(edition, attempt, page_number, choices, now)

        return self._update_by_token(token, apply_submission)

    def set_extra_minutes(
        self, attempt_id: str, extra_minutes: float, extra_percent: float | None = None
    ) -> Attempt:
        """Replace an attempt's extra time.

        Parameters
        ----------
        attempt_id
            The id of a waiting or open attempt.
        extra_minutes, extra_percent
            The total extra time, as in `transitions.set_extra_minutes`.

        Returns
        -------
        Attempt
            The committed state.

        Raises
        ------
        NotFoundError
            If ``attempt_id`` is unknown.
        ConflictError
            If the attempt has ended, or its new deadline would be in the past.
        """

        def apply_extra_minutes(edition: Edition, attempt: Attempt, now: float) -> Attempt:
            """Set the extra time, unless that expires the attempt."""
            updated = transitions.set_extra_minutes(edition, attempt, extra_minutes, extra_percent)
            if updated.is_overdue(now):
                raise ConflictError(
                    f"extra_minutes is {extra_minutes:g}, which would put the deadline in the past. Use a"
                    " larger value."
                )
            return updated

        return self._update_by_id(attempt_id, apply_extra_minutes)

    def list_attempts(self, search: str = "", offset: int = 0, limit: int | None = None) -> list[Attempt]:
        """Expire all overdue attempts, and then list attempts.

        Parameters
        ----------
        search, offset, limit
            The filter and the pagination, as in `AttemptRepository.list_attempts`.

        Returns
        -------
        list of Attempt
            The matches, ordered by person and sitting.
        """
        self.expire_overdue_attempts()
        return self.repository.list_attempts(search, offset, limit)

    def expire_overdue_attempts(self) -> None:
        """Expire the attempts that no request has accessed since their deadline."""
        for attempt in self.repository.list_overdue_attempts(self.clock()):
            self.get_attempt(attempt.id)

    def _build_planner(self) -> LinkPlanner:
        """Return a planner for the current edition, with all corrections."""
        self.editions.refresh_corrections()
        return LinkPlanner(self.repository, self.get_edition(), self.url, self.clock(), self._draw_bits)

    def _update_by_token(self, token: str, transition: Transition, drafts_only: bool = False) -> Attempt:
        """Commit ``transition`` for the attempt of ``token``. The candidate reads the error message."""
        find_attempt = partial(self.repository.find_attempt_by_token, compute_digest(token))
        attempt = self._commit_transition(find_attempt, transition, drafts_only)
        if attempt is None:
            raise NotFoundError(
                "This link is not valid. Check that all of it was copied, or ask your administrator."
            )
        return attempt

    def _update_by_id(self, attempt_id: str, transition: Transition) -> Attempt:
        """Commit ``transition`` for the attempt with ``attempt_id``, or raise `NotFoundError`."""
        attempt = self._commit_transition(lambda: self.repository.find_attempt_by_id(attempt_id), transition)
        if attempt is None:
            raise NotFoundError(f"There is no attempt with the id {attempt_id!r}. Check the id.")
        return attempt

    def _commit_transition(
        self, find_attempt: Callable[[], Attempt | None], transition: Transition, drafts_only: bool = False
    ) -> Attempt | None:
        """Read, apply and commit, retrying after a concurrent update. Return None if there is no attempt."""
        now = self.clock()
        swap = self.repository.compare_and_swap_drafts if drafts_only else self.repository.compare_and_swap
        while (attempt := find_attempt()) is not None:
            edition = self.editions.get_attempt_edition(attempt)
            if attempt.is_overdue(now):
                self.repository.compare_and_swap(transitions.expire_attempt(edition, attempt))
                continue
            updated = transition(edition, attempt, now)
            if updated is attempt:
                return attempt
            if swap(updated):
                return replace(updated, revision=attempt.revision + 1)
        return None


def _keep_attempt(edition: Edition, attempt: Attempt, now: float) -> Attempt:
    """Return ``attempt`` unchanged: the identity `Transition`."""
    return attempt


@contextmanager
def open_service(database: str) -> Generator[AttemptService]:
    """Open the database of a served test, whether or not a server is running.

    Parameters
    ----------
    database
        An SQLite path or a PostgreSQL URL.

    Yields
    ------
    AttemptService
        A service whose connections are closed on exit.

    Raises
    ------
    InputError
        If the database is inaccessible or contains no test.
    """
    with translate_database_errors(database), closing(AttemptRepository(database)) as repository:
        yield AttemptService(repository)
