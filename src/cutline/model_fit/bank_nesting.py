"""Whether one calibration is a special case of another, and whether their likelihood ratio is chi-square."""

import pandas as pd

from cutline.irt.calibration import Calibration
from cutline.irt.models.priors import NO_PRIORS
from cutline.model_fit.bank_loading import has_common_variance
from cutline.model_fit.nesting import collect_testlets

NESTED_DICHOTOMOUS_MODELS = ("rasch", "2pl", "3pl")
"""Each is a special case of the later ones. The PCM is to the GPCM as the first is to the second."""


def classify_calibration_restriction(reduced: Calibration, full: Calibration) -> str:
    """Determine whether the test of ``reduced`` against ``full`` has a chi-square distribution.

    Parameters
    ----------
    reduced, full
        Calibrations of the same responses.

    Returns
    -------
    str
        Empty if it has; otherwise ``not nested``, ``priors`` or ``boundary``.
    """
    reduced_testlets, full_testlets = (
        collect_testlets(fit.bank.items, fit.bank.testlets) for fit in (reduced, full)
    )
    has_separate_variances = bool(reduced_testlets) and not has_common_variance(reduced.bank)
    is_pooled_in_full_only = (
        has_common_variance(full.bank)
        and bool(full.bank.effects)
        and (has_separate_variances or set() < reduced_testlets < full_testlets)
    )
    reduced_model, full_model = (fit.item_model.dichotomous_model.name for fit in (reduced, full))
    if (
        NESTED_DICHOTOMOUS_MODELS.index(reduced_model) > NESTED_DICHOTOMOUS_MODELS.index(full_model)
        or set(reduced.bank.families) != set(full.bank.families)
        or not reduced_testlets <= full_testlets
        or is_pooled_in_full_only
        or not _are_groups_nested(reduced, full)
        or not _are_dimensions_nested(reduced, full)
    ):
        return "not nested"
    if reduced.priors != NO_PRIORS or full.priors != NO_PRIORS:
        return "priors"
    adds_guessing = full_model == "3pl" and reduced_model != "3pl" and (full.bank.max_scores == 1).any()
    adds_dimensions = not _are_dimensions_nested(full, reduced)  # The reduced model has a correlation of 1.
    return "boundary" if adds_guessing or adds_dimensions or reduced_testlets < full_testlets else ""


def _are_dimensions_nested(reduced: Calibration, full: Calibration) -> bool:
    """Test whether each dimension of ``full`` lies within one dimension of ``reduced``."""
    reduced_indices, full_indices = (
        pd.Series(fit.bank.dimension_indices, fit.bank.items) for fit in (reduced, full)
    )
    return bool((reduced_indices.groupby(full_indices).nunique() <= 1).all())


def _are_groups_nested(reduced: Calibration, full: Calibration) -> bool:
    """Test whether each group of ``full`` lies within one group of ``reduced``."""
    if reduced.examinee_groups is None or full.examinee_groups is None:
        return reduced.examinee_groups is None
    reduced_groups, full_groups = (
        pd.Series(fit.examinee_groups, fit.responses.persons) for fit in (reduced, full)
    )
    reduced_groups = reduced_groups.reindex(full_groups.index)
    return bool(reduced_groups.notna().all() and (reduced_groups.groupby(full_groups).nunique() <= 1).all())
