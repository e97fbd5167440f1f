"""The conversion of a percent correct or of Angoff ratings to a cut on the ability scale.

The cut is the root of ``sum_i E_i(theta) = proportion * sum_i m_i``, where ``E_i`` is the expected score on
item ``i``, averaged over its testlet effect, and ``m_i`` is its maximum score. A percent correct counts
the pilot's marks instead, where they are not the scores. Under a beta prior the cut is the proportion itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import brentq

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.errors import InputError, format_names
from cutline.irt.bank import Bank
from cutline.irt.marginal_curves import compute_expected_marks
from cutline.mastery.design.angoff_ratings import RatingUnit, read_angoff_ratings
from cutline.mastery.priors import Beta, Prior
from cutline.numerics.arrays import Ints
lazy from cutline.irt.bank_extension import AnchorBank

_BRACKET_SDS = 8
"""The root is sought within this many prior SDs of the prior mean."""


@dataclass(frozen=True)
class PercentCorrect:
    """A cut at the ability whose expected percent correct on the bank's usable items is ``percent``.

    Parameters
    ----------
    percent
        A number between 1 and 100, such as 70. With partial credit it is a percent of the total marks.
    new_standard
        Whether to accept a bank that has changed since its pilot, on which the same percent is another
        ability. `redesign` keeps the previous standard instead.
    """

    percent: float
    new_standard: bool = False


@dataclass(frozen=True)
class Angoff:
    """A cut at the ability whose expected score on the rated items is the sum of their mean ratings.

    Parameters
    ----------
    ratings
        A table with a row for each item and a column for each judge, or the columns ``item,judge,rating``.
        A rating is the probability, or the percent, that a borderline candidate responds correctly.
        For a polytomous item it is their expected points, or their expected proportion of its points.
    unit
        ``"points"``, or ``"proportion"`` for proportions or percents. By default it is inferred, and ratings
        of polytomous items that fit both units are refused.
    """

    ratings: Source
    unit: RatingUnit | None = None


@dataclass(frozen=True)
class CarriedCut:
    """A previous test's cut, as `redesign` passes it to `design`.

    Parameters
    ----------
    ability
        The cut.
    basis
        A sentence on what it means on the new bank.
    items
        The items whose expected score defines it; empty if it was stated as an ability.
    """

    ability: float
    basis: str
    items: tuple[str, ...]


type Cut = float | PercentCorrect | Angoff | CarriedCut


def require_stable_standard(
    cut: Cut | Sequence[Cut], bank: Bank, source: Source, reading: Reading | None
) -> None:
    """Reject a percent-correct cut on a bank that has grown, unless it is declared to be a new standard.

    Parameters
    ----------
    cut
        One cut or several.
    bank, source
        The bank, and what it was read from. A table or a file of an earlier release shows a link only by its
        flags.
    reading
        Options for reading ``source``.

    Raises
    ------
    InputError
        If the cut could move the passing standard by accident.
    """
    stated_cuts = cut if isinstance(cut, list | tuple) else [cut]
    percents = [
        each.percent for each in stated_cuts if isinstance(each, PercentCorrect) and not each.new_standard
    ]
    if percents and (bank.is_linked or AnchorBank.read_source(source, reading).has_link_flags):
        raise InputError(
            f"The cut is {percents[0]:g}% correct, but the bank was calibrated with anchors or redesigned."
            f" Added"
            " and retired items make the same percent a different passing standard. To keep the standard, use"
            " redesign (cutline redesign TEST.json BANK.json). To set one on this bank, pass"
            " new_standard=True"
            " to PercentCorrect (--new-standard)."
        )


def resolve_cuts(
    cut: Cut | Sequence[Cut], bank: Bank, prior: Prior, reading: Reading | None, scope_name: str = "the bank"
) -> tuple[tuple[float, ...], tuple[str, ...], tuple[str, ...]]:
    """Convert the ``cut`` argument of `design` to abilities.

    Parameters
    ----------
    cut
        One cut or several.
    bank
        The items on which expected scores are computed.
    prior
        The prior, which defines the reporting scale.
    reading
        Options for reading Angoff ratings.
    scope_name
        The name of ``bank`` in ``cut_basis``.

    Returns
    -------
    cuts : tuple of float
        The cuts on the reporting scale.
    cut_basis : tuple of str
        A sentence on the derivation of each cut that was not stated as an ability.
    cut_items : tuple of str
        The items whose expected score defines the cuts; empty if any cut was stated as an ability.

    Raises
    ------
    InputError
        If a cut has an unsupported type, or no ability has the required expected score.
    """
    stated_cuts = list(cut) if isinstance(cut, list | tuple | np.ndarray) else [cut]
    if not stated_cuts:
        raise InputError("cut is an empty list; give at least one cut.")
    resolved = [_resolve_cut(stated_cut, bank, prior, reading, scope_name) for stated_cut in stated_cuts]
    abilities, bases, item_sets = zip(*resolved, strict=True)
    item_indices = np.unique(np.concatenate(item_sets)) if all(bases) else ()
    return abilities, tuple(filter(None, bases)), tuple(bank.items[index] for index in item_indices)


def _resolve_cut(
    cut: object, bank: Bank, prior: Prior, reading: Reading | None, scope_name: str
) -> tuple[float, str, Ints]:
    """Return one cut as an ability, with its derivation and its items, which are empty for a number."""
    match cut:
        case CarriedCut(ability, basis, items):
            return ability, basis, np.array([bank.position[item] for item in items], int)
        case PercentCorrect(percent):
            return _resolve_percent_correct(percent, bank, prior, scope_name)
        case Angoff():
            return _resolve_angoff(cut, bank, prior, reading)
        case int() | float() | np.number():
            return float(cut), "", np.empty(0, int)
    raise InputError(f"cut is {cut!r}; give a number, cutline.PercentCorrect or cutline.Angoff.")


def _resolve_percent_correct(
    percent: float, bank: Bank, prior: Prior, scope_name: str
) -> tuple[float, str, Ints]:
    """Return the ability with the expected percent correct ``percent``, its derivation and its items."""
    if not 1 < percent < 100:
        raise InputError(
            f"The percent correct (--cut-percent) is {percent}; give a number between 1 and 100, such as 70."
        )
    item_indices = np.flatnonzero(bank.usable)
    ability = _solve_for_ability(bank, item_indices, percent / 100, prior)
    scope = scope_name
    if len(item_indices) < len(bank):
        scope = f"the {len(item_indices):,} of {scope_name}'s {len(bank):,} items that a test may give"
    expected_score = f"{percent:g}% {_describe_score_base(bank, item_indices)}"
    return ability, f"The cut {ability:.3f} gives an expected {expected_score} on {scope}.", item_indices


def _describe_score_base(bank: Bank, item_indices: Ints) -> str:
    """Return the words that follow a percent score on ``item_indices``."""
    if bank.marks and not bank.is_dichotomous:
        _, full_marks = compute_expected_marks(bank, np.zeros(1))
        return f"of the {full_marks[item_indices].sum():,.6g} marks"
    total_points = bank.codes.max_scores[item_indices].sum()
    return "correct" if total_points == len(item_indices) else f"of the {total_points:,} points"


def _resolve_angoff(
    cut: Angoff, bank: Bank, prior: Prior, reading: Reading | None
) -> tuple[float, str, Ints]:
    """Return the ability that matches the mean Angoff rating, its derivation and its items."""
    item_indices, ratings, judges = read_angoff_ratings(cut.ratings, bank, reading, cut.unit)
    bank = replace(bank, marks={})  # Ratings refer to scores.
    item_means = np.nanmean(ratings, axis=1)
    max_scores = bank.codes.max_scores[item_indices]
    mean_rating = float(np.average(item_means, weights=max_scores))
    ability = _solve_for_ability(bank, item_indices, mean_rating, prior)
    basis = (
        f"The cut {ability:.3f} matches a mean Angoff rating of {mean_rating:.1%} on {len(ratings):,} items"
    )
    is_dichotomous = max_scores.max() == 1
    if not is_dichotomous:
        basis += f" ({mean_rating * max_scores.sum():,.1f} {_describe_score_base(bank, item_indices)})"
    if len(judges) > 1:
        rated_points = max_scores[:, None] * ~np.isnan(ratings)
        deviations = rated_points * (ratings - item_means[:, None])
        judge_effects = np.nansum(deviations, axis=0) / rated_points.sum(axis=0)
        error_unit = "points" if is_dichotomous else "percentage points"
        standard_error = judge_effects.std(ddof=1) / np.sqrt(len(judges))
        basis += f", with a standard error of {100 * standard_error:.1f} {error_unit}"
        basis += f" among {len(judges)} judges ({format_names(judges, 30)})"
    return ability, basis + ".", item_indices


def _solve_for_ability(bank: Bank, item_indices: Ints, proportion: float, prior: Prior) -> float:
    """Find the ability whose expected proportion of the points on ``item_indices`` is ``proportion``."""
    if isinstance(prior, Beta):
        return proportion

    def compute_expected_proportion(ability: float) -> float:
        expected_marks, full_marks = compute_expected_marks(bank, np.array([ability]))
        return float(expected_marks[item_indices].sum() / full_marks[item_indices].sum())

    bracket = prior.mean + _BRACKET_SDS * prior.sd * np.array([-1, 1])
    minimum, maximum = map(compute_expected_proportion, bracket)
    if not minimum < proportion < maximum:
        raise InputError(
            f"No ability gives an expected {proportion:.1%} {_describe_score_base(bank, item_indices)}: on"
            f" these items the expected score ranges from {minimum:.1%} to {maximum:.1%}. Give a cut in that"
            f" range."
        )
    return float(
        brentq(lambda ability: compute_expected_proportion(ability) - proportion, *bracket, xtol=1e-10)
    )
