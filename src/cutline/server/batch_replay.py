"""Confirmation of many stored attempts at once, with one call of the engine per page.

This is the fast path of `audit`. It only confirms: an attempt that it does not confirm is replayed alone by
`replay_attempt`, whose result is final and which describes the mismatch.
"""

from collections.abc import Generator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.decision import compute_next_steps
from cutline.mastery.engine.histories import Histories
from cutline.mastery.session import derive_candidate_keys
from cutline.numerics.arrays import Bools
from cutline.numerics.counter_rng import Keys
from cutline.server.attempt import Attempt
from cutline.server.edition import Edition
from cutline.server.scoring import score_questions, select_excluded_items


class _EngineDecision(NamedTuple):
    """The items of the next stage, or None after the decision, and the verdict if the test ends now."""

    next_items: tuple[str, ...] | None
    verdict: str


type _Verifier = Generator[list[int], _EngineDecision, bool]
"""Yields response codes, receives the decision for them, and returns whether the attempt is confirmed."""


class BatchReplayer:
    """Replays the attempts of one edition.

    Parameters
    ----------
    edition
        The edition that the attempts began with.
    """

    def __init__(self, edition: Edition) -> None:
        self._edition = edition
        self._tables = edition.test.tables
        bank = self._tables.bank
        self._stage_items = [
            tuple(bank.items[index] for index in indices) for indices in self._tables.offered_items
        ]
        responses = zip(bank.codes.item_of_code.tolist(), bank.codes.score_of_code.tolist(), strict=True)
        self._code_of_response = {
            (bank.items[item_index], score): code for code, (item_index, score) in enumerate(responses)
        }
        self._scored_items = {item for item in edition.content.items if edition.is_scored(item)}

    def confirm_attempts(self, attempts: Sequence[Attempt]) -> set[str]:
        """Compare the stage sequences and verdicts of attempts with those that the design gives.

        Parameters
        ----------
        attempts
            Started attempts of this edition.

        Returns
        -------
        set of str
            The ids of the attempts that are confirmed.
        """
        known_items = self._edition.content.items
        attempts = [
            attempt
            for attempt in attempts
            if attempt.edition == self._edition.id
            and all(question.item in known_items for question in attempt.history)
        ]
        confirmed_ids = set()
        for start in range(0, len(attempts), self._tables.batch_size):
            confirmed_ids |= self._confirm_block(attempts[start : start + self._tables.batch_size])
        return confirmed_ids

    def _confirm_block(self, attempts: Sequence[Attempt]) -> set[str]:
        """Advance one verifier per attempt in lockstep, until all have returned."""
        keys = np.concatenate([derive_candidate_keys(attempt.seed, [attempt.person]) for attempt in attempts])
        is_excluded = build_exclusion_mask(self._edition, attempts)
        verifiers = [self._verify_attempt(attempt) for attempt in attempts]
        pending_codes = {row: next(verifier) for row, verifier in enumerate(verifiers)}
        confirmed_ids = set()
        while rows := list(pending_codes):
            excluded_rows = None if is_excluded is None else is_excluded[rows]
            decisions = self._decide_histories(list(pending_codes.values()), keys[rows], excluded_rows)
            for row, decision in zip(rows, decisions, strict=True):
                try:
                    pending_codes[row] = verifiers[row].send(decision)
                except StopIteration as stop:
                    del pending_codes[row]
                    if stop.value:
                        confirmed_ids.add(attempts[row].id)
        return confirmed_ids

    def _verify_attempt(self, attempt: Attempt) -> _Verifier:
        """Follow an attempt's pages, and then the rule for expiry if it expired."""
        scores = dict(score_questions(self._edition, attempt.answered))
        codes: list[int] = []
        decision = yield codes
        scored_questions = [question for question in attempt.history if question.item in self._scored_items]
        for _, questions in groupby(scored_questions, attrgetter("page")):
            page_items = tuple([question.item for question in questions])
            if page_items != decision.next_items:
                return False
            if not all(map(scores.__contains__, page_items)):
                break
            codes += [self._code_of_response[item, scores[item]] for item in page_items]
            decision = yield codes
        if len(scored_questions) > len(codes) + len(decision.next_items or ()):
            return False  # A page follows an incomplete one.
        if attempt.status != "expired":
            if decision.next_items:
                return (attempt.status, attempt.verdict) == ("open", None)
            is_complete = all(question.answered is not None for question in attempt.history)
            return is_complete and (attempt.status, attempt.verdict) == ("finished", decision.verdict)
        if not scores:
            return attempt.verdict is None
        if self._edition.content.unanswered == "ignored":
            decision = yield [self._code_of_response[response] for response in scores.items()]
            # A truncated diagnosis also masks the skills that were not assessed.
            return attempt.verdict == decision.verdict and not (self._edition.skills and decision.next_items)
        while decision.next_items:
            codes += [self._code_of_response[item, scores.get(item, 0)] for item in decision.next_items]
            decision = yield codes
        return attempt.verdict == decision.verdict

    def _decide_histories(
        self, code_rows: list[list[int]], keys: Keys, is_excluded: Bools | None
    ) -> list[_EngineDecision]:
        """Compute the decision that follows each row of response codes."""
        tables = self._tables
        starts = np.cumulative_sum([len(codes) for codes in code_rows], include_initial=True)
        codes = np.fromiter(chain.from_iterable(code_rows), np.int32, starts[-1])
        histories = Histories.from_responses(tables, starts, codes, keys, is_excluded)
        steps = compute_next_steps(tables, histories, actions_only=True)
        actions = tables.rules.actions
        return [
            _EngineDecision(None if stage < 0 else self._stage_items[stage], actions[verdict])
            for stage, verdict in zip(steps.next.tolist(), steps.verdict.tolist(), strict=True)
        ]


def build_exclusion_mask(edition: Edition, attempts: Sequence[Attempt]) -> Bools | None:
    """Mark the stages of ``edition`` that each of ``attempts`` excludes, or return None if none has any."""
    if not any(attempt.excluded for attempt in attempts):
        return None
    bank = edition.test.tables.bank
    is_excluded = np.zeros((len(attempts), len(bank.stages)), bool)
    for row, attempt in enumerate(attempts):
        for item in select_excluded_items(edition, attempt):
            is_excluded[row, bank.stage_of_item[bank.position[item]]] = True
    return is_excluded
