"""Ability estimation under the testlet model.

The expected a posteriori (EAP) estimate and its SD are posterior moments on an evenly spaced grid. The
other estimators are in `cutline.irt.point_estimates`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.display import Result, convert_to_records
from cutline.errors import emit_warnings, require_choice, require_range
from cutline.irt.bank import MAX_ABILITY, MAX_ABILITY_SD, Bank
from cutline.irt.bank_responses import read_bank_responses
from cutline.irt.estimation.pattern_index import PatternIndex, build_pattern_indexes
from cutline.irt.formats.json import read_bank
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.irt.point_estimates import ModeEstimator, StretchedGrid
from cutline.irt.quadrature import build_ability_grid
from cutline.numerics.arrays import Bools, Floats
from cutline.numerics.mixture import compute_scaled_likelihoods
from cutline.numerics.parallel import limit_blas_threads, map_threaded
lazy from cutline.irt.multidimensional.scores import score_dimensions

ScoringMethod = Literal["eap", "map", "ml", "wle"]


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Result):
    """The ability estimates of a set of examinees.

    Attributes
    ----------
    method
        The name of the estimator.
    persons
        One row per examinee: ``person, theta, sd, answers, flag``. ``sd`` is the posterior SD for EAP, and
        otherwise the standard error.
    warnings
        The messages that were emitted as `CutlineWarning`.
    bank
        The bank that scored the responses.
    responses
        The scored responses. They are not saved.
    """

    method: str
    persons: pd.DataFrame
    warnings: tuple[str, ...]
    bank: Bank
    responses: Responses

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to the structure that ``--json`` prints.

        Returns
        -------
        dict
            The fields ``method``, ``persons`` and ``warnings``.
        """
        return {
            "method": self.method,
            "persons": convert_to_records(self.persons),
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        """Build the printed form of the result.

        Returns
        -------
        list
            A caption and `persons`, without its ``flag`` column if no examinee is flagged.
        """
        sd_meaning = "posterior SD" if self.method == "eap" else "standard error"
        has_flags = (self.persons["flag"] != "").any()
        return [
            f"{self.method.upper()} abilities of {len(self.persons):,} people; sd is the {sd_meaning}.",
            self.persons if has_flags else self.persons.drop(columns="flag"),
        ]


@dataclass(frozen=True, eq=False)
class EapEstimator:
    """The expected a posteriori estimator of ability.

    Parameters
    ----------
    items
        The items, in the order of the responses.
    variances
        The variance of each testlet that has a testlet effect.
    abilities
        Evenly spaced quadrature nodes, from `build_ability_grid`.
    prior_mean, prior_sd
        The normal prior.
    """

    items: ItemSet
    variances: list[float]
    abilities: Floats
    prior_mean: float
    prior_sd: float

    def estimate_abilities(self, pattern_index: PatternIndex) -> Floats:
        """Compute the posterior moments of each distinct response pattern.

        Parameters
        ----------
        pattern_index
            The response patterns.

        Returns
        -------
        numpy.ndarray
            A row of posterior means and a row of posterior SDs.
        """
        table = pattern_index.compute_log_likelihood_table(self.items, self.variances, self.abilities)
        deviations = self.abilities - self.prior_mean
        log_prior = -0.5 * (deviations / self.prior_sd) ** 2
        powers = np.vander(deviations, 3, increasing=True)
        moment_blocks = [
            compute_scaled_likelihoods(starts, pattern_index.rows, table, log_prior)[0] @ powers
            for _, starts in pattern_index.iterate_blocks(len(self.abilities))
        ]
        masses, first_moments, second_moments = np.concatenate(moment_blocks).T
        mean_deviations = first_moments / masses
        variances = second_moments / masses - mean_deviations**2
        return np.stack((self.prior_mean + mean_deviations, np.sqrt(variances)))


def resolve_prior(bank: Bank, mean: float | None, sd: float | None) -> tuple[float, float]:
    """Complete and validate a normal ability prior.

    Parameters
    ----------
    bank
        The bank whose ability distribution supplies the defaults.
    mean, sd
        The requested mean and SD, or None for the bank's.

    Returns
    -------
    mean, sd : float
        The parameters of the prior.

    Raises
    ------
    InputError
        If the mean is outside ±10,000, or the SD is outside [0.001, 1,000].
    """
    mean = bank.ability_mean if mean is None else mean
    sd = bank.ability_sd if sd is None else sd
    require_range("prior_mean", mean, -MAX_ABILITY, MAX_ABILITY)
    require_range("prior_sd", sd, 0.001, MAX_ABILITY_SD)
    return float(mean), float(sd)


def score(
    bank: Source,
    responses: Source,
    method: ScoringMethod = "eap",
    *,
    prior_mean: float | None = None,
    prior_sd: float | None = None,
    reading: Reading | None = None,
) -> Scores:
    """Estimate the ability of each examinee, with testlet effects integrated out.

    Parameters
    ----------
    bank
        A `Bank`, a calibration, a saved calibration or a table of item parameters.
    responses
        Scored responses to any of the bank's items.
    method
        The posterior mean (``"eap"``), the posterior mode (``"map"``), maximum likelihood (``"ml"``) or
        Warm's weighted likelihood (``"wle"``).
    prior_mean, prior_sd
        The normal prior of EAP and MAP. The default is the bank's ability distribution.
    reading
        The options for reading the input files.

    Returns
    -------
    Scores
        One row per examinee. A row without a finite estimate is flagged. With a multidimensional bank,
        the result is a `MultidimensionalScores`.

    Raises
    ------
    InputError
        If an input, the method or the prior is invalid.
    """
    require_choice("method", method, get_args(ScoringMethod))
    bank = read_bank(bank, reading, allow_dimensions=True)
    mean, sd = resolve_prior(bank, prior_mean, prior_sd)
    scored_responses = read_bank_responses(bank, responses, reading)
    if bank.dimensions is not None:
        return score_dimensions(bank, scored_responses, method, prior_mean, prior_sd)
    response_counts = scored_responses.answered
    estimates = estimate_abilities(bank, scored_responses, method, mean, sd)
    estimates[:, response_counts == 0] = np.nan
    theta, standard_errors = estimates

    flag_masks = {
        "no answers": response_counts == 0,
        "unbounded above": theta == np.inf,
        "unbounded below": theta == -np.inf,
        "out of range": np.isnan(theta) & (response_counts > 0),
    }
    warnings = (*scored_responses.notes, *generate_score_warnings(flag_masks, len(theta)))
    emit_warnings(warnings)
    flag_indices = np.select(list(flag_masks.values()), list(range(1, len(flag_masks) + 1)))
    columns = {
        "person": scored_responses.persons,
        "theta": theta,
        "sd": standard_errors,
        "answers": response_counts,
        "flag": pd.Index(["", *flag_masks]).take(flag_indices),
    }
    return Scores(method, pd.DataFrame(columns), warnings, bank, scored_responses)


def estimate_abilities(bank: Bank, responses: Responses, method: str, mean: float, sd: float) -> Floats:
    """Apply one estimator to every examinee.

    Parameters
    ----------
    bank, responses
        A unidimensional bank, and responses whose ``items`` equal its.
    method, mean, sd
        The estimator and the prior, as in `score`.

    Returns
    -------
    numpy.ndarray
        The estimates and their SDs or standard errors, shape (2, examinees).
    """
    items = build_bank_items(bank)
    variances = [variance for _, variance in bank.effects]
    max_items = max(int(responses.answered.max(initial=0)), 1)
    estimator: EapEstimator | ModeEstimator
    if method == "eap":
        abilities = build_ability_grid(items, bank.effects, max_items, (mean, sd), spacing=0.8, anchor=mean)
        estimator = EapEstimator(items, variances, abilities, mean, sd)
    else:
        grid = StretchedGrid.from_bank(bank, max_items, mean, sd)
        estimator = ModeEstimator(items, variances, grid, method, mean, sd)

    def estimate_chunk(pattern_index: PatternIndex) -> Floats:
        return estimator.estimate_abilities(pattern_index)[:, pattern_index.pattern_of_examinee]

    with limit_blas_threads():
        pattern_indexes = build_pattern_indexes(responses, [item_indices for item_indices, _ in bank.effects])
        return np.hstack(list(map_threaded(estimate_chunk, pattern_indexes)))


def generate_score_warnings(flag_masks: Mapping[str, Bools], examinee_count: int) -> Iterator[str]:
    """Describe the examinees who have no finite estimate.

    Parameters
    ----------
    flag_masks
        The examinees with each flag.
    examinee_count
        The number of all examinees.

    Yields
    ------
    str
        One message for each reason.
    """
    if count := np.count_nonzero(flag_masks["no answers"]):
        yield f"People with no answers get no score: {count:,} of {examinee_count:,}."
    if count := np.count_nonzero(flag_masks["unbounded above"] | flag_masks["unbounded below"]):
        yield (
            f"The ML estimate is unbounded for {count:,} of {examinee_count:,} people. EAP and WLE are"
            " finite."
        )
    if count := np.count_nonzero(flag_masks["out of range"]):
        yield (
            f"The WLE of {count:,} of {examinee_count:,} people lies far outside the bank's range, because"
            " their items are nearly flat, so they get no score. EAP gives one."
        )
