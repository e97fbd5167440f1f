"""The response histories of a batch of candidates, in the form that `compute_next_steps` reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from cutline.mastery.callbacks import State
from cutline.mastery.engine.eligible_stages import EligibilityScores
from cutline.mastery.engine.tables import DecisionTables
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.counter_rng import Keys
from cutline.numerics.mixture import normalize_log_weights, sum_rows
from cutline.numerics.ragged import find_distinct_ragged_rows, take_ragged_rows


@dataclass(frozen=True, eq=False)
class Histories:
    """The posteriors and administered stages of a batch of candidates.

    Parameters
    ----------
    posteriors
        Shape (candidates, states).
    counts
        Shape (candidates, constraints): the number of responses in total (column 0), and in each content
        area that has limits.
    statistics
        As in `RuleInputs`.
    starts, stages
        Candidate ``i`` has responses in the stages ``stages[starts[i]:starts[i + 1]]``.
    keys
        Each candidate's random key, from which any random selection is derived.
    eligibility_scores
        The result of `DecisionTables.draw_eligibility_scores`, possibly for a larger batch.
    eligibility_rows
        Each candidate's row of ``eligibility_scores``.
    responses
        The response codes of all candidates, concatenated. May be empty unless the test has user callbacks.
    partial_testlets
        The response codes of each partially answered testlet, by its index in ``stages``.
    """

    posteriors: Floats
    counts: Ints
    statistics: Floats
    starts: Ints
    stages: Ints
    keys: Keys
    eligibility_scores: EligibilityScores
    eligibility_rows: Ints
    responses: Ints
    partial_testlets: dict[int, Ints] = field(default_factory=dict)

    @classmethod
    def from_responses(
        cls, tables: DecisionTables, starts: Ints, responses: Ints, keys: Keys, excluded: Bools | None
    ) -> Histories:
        """Build histories from responses to any items of the bank.

        Parameters
        ----------
        tables
            The test.
        starts, responses
            Ragged rows of response codes, one row per candidate. The order within a row is irrelevant.
        keys
            Each candidate's random key.
        excluded
            Shape (candidates, stages): the stages that must not be administered. None if there are none.

        Returns
        -------
        Histories
            One history per row.
        """
        # Sort the responses into patterns: those of one candidate to one stage.
        response_counts = np.diff(starts)
        candidate_of_response = np.repeat(np.arange(len(response_counts)), response_counts)
        pattern_ids = candidate_of_response * len(tables.offered_items) + tables.stage_of_code.take(responses)
        order = np.argsort(pattern_ids * tables.bank.codes.code_count + responses, kind="stable")
        responses, pattern_ids = responses[order], pattern_ids[order]
        # The two sentinels differ from every id and from each other, so both ends are boundaries.
        pattern_starts = np.flatnonzero(np.diff(np.concatenate(([-1], pattern_ids, [-2]))))
        stages = tables.stage_of_code.take(responses[pattern_starts[:-1]])
        candidate_starts = np.searchsorted(pattern_starts, starts)

        distinct_patterns, likelihood_rows = find_distinct_ragged_rows(pattern_starts, responses)
        patterns = take_ragged_rows(pattern_starts, responses, distinct_patterns)
        log_likelihoods = tables.compute_log_likelihoods(*patterns)
        log_posteriors = sum_rows(candidate_starts, likelihood_rows, log_likelihoods, tables.log_prior)
        statistics = np.zeros((len(response_counts), tables.statistic_count))
        if statistics.size:
            increments = tables.compute_pattern_statistics(*patterns)[likelihood_rows]
            np.add.at(statistics, candidate_of_response[pattern_starts[:-1]], increments)

        usable_totals = np.cumulative_sum(tables.is_usable_code.take(responses), include_initial=True)
        is_partial = np.diff(usable_totals[pattern_starts]) < tables.score_distributions.item_counts[stages]
        is_below_max_length = response_counts < tables.rules.constraints.max_items
        is_partial &= np.repeat(is_below_max_length, np.diff(candidate_starts))
        partial_testlets = {
            pattern: responses[pattern_starts[pattern] : pattern_starts[pattern + 1]]
            for pattern in np.flatnonzero(is_partial).tolist()
        }
        return cls(
            posteriors=tables.resolve_posteriors(normalize_log_weights(log_posteriors), statistics),
            counts=tables.count_toward_limits(starts, responses),
            statistics=statistics,
            starts=candidate_starts,
            stages=stages,
            keys=keys,
            eligibility_scores=tables.draw_eligibility_scores(keys, excluded),
            eligibility_rows=np.arange(len(keys)),
            responses=responses,
            partial_testlets=partial_testlets,
        )

    def iterate_states(self, tables: DecisionTables) -> Iterator[State]:
        """Present each candidate to a user's selector or stopping rule.

        Parameters
        ----------
        tables
            The test.

        Yields
        ------
        State
            One per candidate, with copies of the arrays and with the scores in the bank's item order.
        """
        item_names, codes = tables.bank.items, tables.bank.codes
        item_of_code, score_of_code = codes.item_of_code.tolist(), codes.score_of_code.tolist()
        response_rows = np.split(self.responses, np.cumsum(self.counts[:-1, 0]))
        summaries = (column.tolist() for column in tables.summarize_posterior(self.posteriors))
        for row, posterior, p_master, theta, sd in zip(
            response_rows, self.posteriors, *summaries, strict=True
        ):
            scores = {item_names[item_of_code[code]]: score_of_code[code] for code in sorted(row.tolist())}
            yield State(scores, tables.states.copy(), posterior.copy(), p_master, theta, sd)
