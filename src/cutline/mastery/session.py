"""One candidate's test, administered in this process. A session is immutable."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cutline.errors import InputError, format_names, format_suggestion
from cutline.mastery.engine.decision import REASONS, compute_next_steps
from cutline.mastery.engine.feasibility import is_feasible
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.state_space import DimensionEstimate
from cutline.mastery.engine.tables import DecisionTables, Skill
from cutline.mastery.reporting_scale import SCALED_COLUMNS, ScaledScore
from cutline.numerics.arrays import Bools
from cutline.numerics.counter_rng import Keys


class Prompt(str):
    """The name of the testlet or stand-alone item to administer.

    Attributes
    ----------
    items
        The names of the stage's items that have no response yet, in order of administration.
    """

    items: tuple[str, ...]


@dataclass(frozen=True)
class Step:
    """The decision at a boundary between stages.

    Parameters
    ----------
    action
        ``continue``, or a verdict: ``master``, ``nonmaster``, a user-defined level, or a profile.
    reason
        The rule or constraint that determined the action, such as ``expected loss`` or ``maximum length``.
    next
        The stage to administer; None after a verdict.
    expected_loss
        The expected loss of each action, including the cost of the items administered. That of ``continue``
        is None if the test cannot continue.
    p_master
        The posterior probability of the highest level.
    theta
        The posterior mean of ability; in a compensatory test, of the weighted sum. NaN in a diagnostic or
        conjunctive test.
    sd
        The posterior SD of the same.
    verdict
        The verdict that the candidate receives if the test ends now.
    skills
        The classification of each attribute under ``verdict``; empty in a mastery test.
    scaled
        The score on the reporting scale, with its interval; None without a scale, and until the verdict.
    dimensions
        The responses and estimates on each dimension; empty unless the test is multidimensional.
    """

    action: str
    reason: str
    next: Prompt | None
    expected_loss: dict[str, float | None]
    p_master: float
    theta: float
    sd: float
    verdict: str
    skills: tuple[Skill, ...]
    scaled: ScaledScore | None = None
    dimensions: tuple[DimensionEstimate, ...] = ()

    def __eq__(self, other: object) -> bool:
        """Compare the fields as dictionary values, so that an estimate of ``math.nan`` equals itself."""
        return vars(self) == vars(other) if isinstance(other, Step) else NotImplemented

    def to_dict(self) -> dict[str, Any]:
        """Convert the step to JSON-serializable values.

        Returns
        -------
        dict
            An entry per field. ``theta`` and ``sd`` are None instead of NaN, and an empty ``dimensions`` is
            omitted. ``scaled``, if it is set,
            becomes ``scaled_score``, ``scaled_lower`` and ``scaled_upper``.
        """
        fields = dict(vars(self))
        fields["next"] = None if self.next is None else str(self.next)
        fields["skills"] = [skill._asdict() for skill in self.skills]
        if dimensions := fields.pop("dimensions"):
            fields["dimensions"] = [estimate._asdict() for estimate in dimensions]
        if math.isnan(self.theta):
            fields["theta"] = fields["sd"] = None
        if scaled := fields.pop("scaled"):
            fields.update(zip(SCALED_COLUMNS, scaled, strict=True))
        return fields


@dataclass(frozen=True, repr=False)
class Session:
    """One candidate's test. It is determined by the test, ``seed``, ``person``, ``excluded`` and ``history``.

    Parameters
    ----------
    tables
        The test's precomputed tables.
    seed
        The seed of randomized selection and exposure control.
    person
        The candidate's id.
    excluded
        The names of items and testlets that must not be administered.
    history
        The name and score of each administered item, in order. A score is from 0 to the item's maximum.
    step
        The latest decision. Decisions are made only between stages.
    next
        The current stage, with its remaining items; None once the test has ended.
    """

    tables: DecisionTables
    seed: int
    person: str
    excluded: tuple[str, ...]
    history: tuple[tuple[str, int], ...]
    step: Step
    next: Prompt | None

    @classmethod
    def after(
        cls,
        tables: DecisionTables,
        seed: int,
        person: str,
        excluded: tuple[str, ...],
        history: tuple[tuple[str, int], ...],
    ) -> Session:
        """Build the session that follows a history of responses.

        Parameters
        ----------
        tables
            The test's precomputed tables.
        seed
            The seed of randomized selection and exposure control.
        person
            The candidate's id.
        excluded
            The names of items and testlets that must not be administered.
        history
            The name and score of each administered item. They are not validated.

        Returns
        -------
        Session
            A session whose ``step`` is the decision for ``history``.

        Raises
        ------
        InputError
            If ``excluded`` has an unknown name, or the remaining items cannot satisfy the constraints.
        """
        bank = tables.bank
        excluded_mask = _build_exclusion_mask(tables, excluded)[None] if excluded else None
        item_indices = [bank.position[item] for item, _ in history]
        codes = bank.codes.encode_scores(item_indices, [score for _, score in history])
        keys = derive_candidate_keys(seed, [person])
        histories = Histories.from_responses(tables, np.array([0, len(codes)]), codes, keys, excluded_mask)
        step = _compute_step(tables, histories)
        return cls(tables, seed, person, excluded, history, step, step.next)

    @property
    def decision(self) -> str | None:
        """The verdict; None while the test continues."""
        return self.step.action if self.next is None else None

    def answer(self, answers: Mapping[str, Any] | Iterable[Any] | int) -> Session:
        """Record responses, and return the resulting session. This session is unchanged.

        Parameters
        ----------
        answers
            Scores by item name, in order of administration, or a single score. They may cover part of a
            testlet, or several stages. Each is a whole number from 0 to the item's maximum score; a
            dichotomous item also accepts True and False.

        Returns
        -------
        Session
            The session after the last response.

        Raises
        ------
        InputError
            If a score is invalid, an item was not administered, or the test ends before the last response.
        """
        if hasattr(answers, "keys"):  # A pandas Series has keys, but is not a Mapping.
            return self._record_named_scores(dict(answers))  # type: ignore[arg-type]
        scores = answers if isinstance(answers, Iterable) and not isinstance(answers, str) else [answers]
        session = self
        for score in scores:
            session = session._record_score(session._get_pending_items()[0], score)
        return session

    def _record_named_scores(self, unrecorded: dict[str, Any]) -> Session:
        """Record scores by item name in order of administration, removing each from ``unrecorded``."""
        session = self
        while unrecorded:
            pending_items = session._get_pending_items()
            item = next((item for item in pending_items if item in unrecorded), None)
            if item is None:
                raise InputError(
                    f"answers includes item {next(iter(unrecorded))!r}, which was not administered; the"
                    f" session expects {format_names(pending_items)}. To classify responses to other items,"
                    " use decide."
                )
            session = session._record_score(item, unrecorded.pop(item))
        return session

    def _get_pending_items(self) -> tuple[str, ...]:
        """Return the current stage's remaining items, or raise `InputError` if the test has ended."""
        if self.next is None:
            raise InputError(
                f"The test ended after {len(self.history)} responses with the verdict {self.decision!r}, and"
                " accepts no more. Check that decision is None before calling answer."
            )
        return self.next.items

    def _record_score(self, item: str, score: Any) -> Session:
        """Append a score to the history, and make a decision if it completes the stage."""
        bank = self.tables.bank
        _validate_score(item, score, int(bank.codes.max_scores[bank.position[item]]))
        history = (*self.history, (item, int(score)))
        if self.next and (remaining_items := [other for other in self.next.items if other != item]):
            return replace(self, history=history, next=_build_prompt(self.next, remaining_items))
        return Session.after(self.tables, self.seed, self.person, self.excluded, history)

    def __repr__(self) -> str:
        status = f"next {self.next}" if self.next else f"{self.decision} ({self.step.reason})"
        if self.step.skills:
            probabilities = {skill.attribute: skill.probability for skill in self.step.skills}
        else:
            probabilities = {self.tables.rules.levels[-1]: self.step.p_master}
        posterior = ", ".join(f"P({name}) = {value:.3f}" for name, value in probabilities.items())
        return f"Session after {len(self.history)} answers: {status}; {posterior}"


def derive_candidate_keys(seed: int, person_ids: Iterable[str]) -> Keys:
    """Derive the key of each candidate's random stream, independently of the other candidates.

    Parameters
    ----------
    seed
        The seed of the administration.
    person_ids
        The candidates' ids.

    Returns
    -------
    numpy.ndarray
        A 64-bit hash of ``seed`` and each id.
    """
    digests = (hashlib.blake2b(f"{seed}:{person}".encode(), digest_size=8).digest() for person in person_ids)
    return np.frombuffer(b"".join(digests), "<u8")


def _validate_score(item: str, score: Any, max_score: int) -> None:
    """Raise `InputError` unless ``score`` is a whole number from 0 to ``max_score``."""
    is_valid = isinstance(score, int | float | np.number | np.bool_) and score in range(max_score + 1)
    if max_score == 1:
        remedy = "give 1 for correct or 0 for incorrect"
    else:
        remedy = f"give its points, a whole number from 0 to {max_score}"
        # True could mean one point or full credit.
        is_valid = is_valid and not isinstance(score, bool | np.bool_)
    if not is_valid:
        raise InputError(f"The score of item {item!r} is {score!r}; {remedy}.")


def _build_prompt(stage_name: str, items: Iterable[str]) -> Prompt:
    """Build a `Prompt` whose remaining items are ``items``."""
    prompt = Prompt(stage_name)
    prompt.items = tuple(items)
    return prompt


def _compute_step(tables: DecisionTables, histories: Histories) -> Step:
    """Compute the decision for a batch of one candidate, with names in place of indices."""
    bank, actions = tables.bank, tables.rules.actions
    steps = compute_next_steps(tables, histories)
    stage_index, verdict_index = int(steps.next[0]), int(steps.verdict[0])
    prompt = None
    if stage_index >= 0:
        item_names = (bank.items[index] for index in tables.offered_items[stage_index])
        prompt = _build_prompt(bank.stages[stage_index].name, item_names)
    labeled_losses = tables.label_losses(steps.expected_loss)
    # Using the one object math.nan lets equal steps compare equal by identity.
    p_master, theta, sd = (
        math.nan if np.isnan(values[0]) else float(values[0])
        for values in tables.summarize_posterior(histories.posteriors)
    )
    return Step(
        action=actions[steps.action[0]],
        reason=REASONS[steps.reason[0]],
        next=prompt,
        expected_loss={
            name: float(losses[0]) if losses[0] < np.inf else None for name, losses in labeled_losses.items()
        },
        p_master=p_master,
        theta=theta,
        sd=sd,
        verdict=actions[verdict_index],
        dimensions=tables.describe_dimensions(histories.posteriors[0]),
        skills=tables.describe_skills(histories.posteriors[0], verdict_index),
        scaled=tables.compute_scaled_score(histories.posteriors[0], verdict_index)
        if prompt is None
        else None,
    )


def _build_exclusion_mask(tables: DecisionTables, names: Iterable[str]) -> Bools:
    """Mark the stages of the items and testlets in ``names``, and check that a test is still feasible."""
    bank = tables.bank
    stage_indices = {stage.name: index for index, stage in enumerate(bank.stages)}
    is_excluded = np.zeros(len(stage_indices), bool)
    for name in names:
        if name in bank.position:
            is_excluded[bank.stage_of_item[bank.position[name]]] = True
        elif name in stage_indices:
            is_excluded[stage_indices[name]] = True
        elif name not in bank.set_aside:
            suggestion = format_suggestion(str(name), [*bank.items, *stage_indices])
            raise InputError(f"exclude has {name!r}, but the bank has no such item or testlet.{suggestion}")
    if not is_feasible(tables.constraint_matrix, ~is_excluded):
        raise InputError(
            f"exclude removes {is_excluded.sum():,} of {len(is_excluded):,} stages, and the remainder cannot"
            " satisfy the limits on length and content. Exclude fewer, or add items to the bank."
        )
    return is_excluded
