"""The result of scoring responses with a multidimensional bank."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.errors import InputError, emit_warnings
from cutline.irt.bank import Bank
from cutline.irt.flags import FLAG_SEPARATOR
from cutline.irt.multidimensional.scoring import AbilityEstimates, compute_posterior_moments, split_responses
from cutline.irt.scoring import Scores, estimate_abilities, generate_score_warnings
from cutline.numerics.arrays import Bools
from cutline.numerics.ragged import find_distinct_rows


@dataclass(frozen=True, eq=False, repr=False)
class MultidimensionalScores(Scores):
    """`Scores` on several dimensions.

    ``persons`` has the columns ``person``, then ``theta_<name>``, ``sd_<name>`` and ``answers_<name>`` for
    each dimension, then ``answers`` and ``flag``. A dimension that was not tested has NaN.
    """

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The names of the dimensions."""
        assert self.bank.dimensions is not None
        return self.bank.dimensions.names

    @override
    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"dimensions": list(self.dimensions)}


def score_dimensions(
    bank: Bank, responses: Responses, method: str, prior_mean: float | None, prior_sd: float | None
) -> MultidimensionalScores:
    """Implement `score` for a multidimensional bank.

    Parameters
    ----------
    bank
        The bank.
    responses
        Responses whose ``items`` equal the bank's.
    method
        ``"eap"``, which uses the correlations, or ``"ml"`` or ``"wle"``, which use each dimension alone.
    prior_mean, prior_sd
        Validated values for every dimension, or None for the bank's.

    Returns
    -------
    MultidimensionalScores
        One row per examinee.

    Raises
    ------
    InputError
        If ``method`` is ``"map"``.
    """
    assert bank.dimensions is not None
    names = bank.dimensions.names
    if method == "map":
        raise InputError(
            "method='map' does not support a multidimensional bank. Specify 'eap', 'wle' or 'ml'."
        )
    if method == "eap":
        estimates = compute_posterior_moments(bank, responses, prior_mean, prior_sd)
    else:
        estimates = _estimate_separately(bank, names, responses, method)

    has_responses = responses.answered > 0
    flag_masks = {
        "not tested": (estimates.response_counts == 0) & has_responses[:, None],
        "unbounded above": estimates.means == np.inf,
        "unbounded below": estimates.means == -np.inf,
        "out of range": np.isnan(estimates.means) & (estimates.response_counts > 0),
    }
    examinee_masks = {flag: mask.any(axis=1) for flag, mask in flag_masks.items()}
    warnings = (
        *responses.notes,
        *generate_score_warnings(examinee_masks | {"no answers": ~has_responses}, len(has_responses)),
        *_generate_untested_warnings(names, flag_masks["not tested"]),
    )
    emit_warnings(warnings)
    columns: dict[str, Any] = {"person": responses.persons}
    for index, name in enumerate(names):
        for prefix, table in zip(("theta", "sd", "answers"), estimates, strict=True):
            columns[f"{prefix}_{name}"] = table[:, index]
    columns["answers"] = responses.answered
    columns["flag"] = _format_flags(names, flag_masks).where(has_responses, "no answers")
    return MultidimensionalScores(method, pd.DataFrame(columns), warnings, bank, responses)


def _estimate_separately(
    bank: Bank, names: tuple[str, ...], responses: Responses, method: str
) -> AbilityEstimates:
    """Apply a unidimensional estimator to each dimension. The likelihood is a product over dimensions."""
    estimates = AbilityEstimates.allocate_arrays(len(responses.persons), len(names))
    for index, part in split_responses(bank, responses).items():
        dimension = bank.select_dimension(names[index])
        values = estimate_abilities(dimension, part, method, dimension.ability_mean, dimension.ability_sd)
        estimates.means[:, index], estimates.sds[:, index] = np.where(part.answered > 0, values, np.nan)
        estimates.response_counts[:, index] = part.answered
    return estimates


def _format_flags(names: tuple[str, ...], flag_masks: dict[str, Bools]) -> pd.Index[str]:
    """Return each examinee's flags, such as ``not tested: algebra, geometry``."""
    examinees, text_indices = find_distinct_rows(np.hstack(list(flag_masks.values())).astype(np.int32))
    texts = [
        FLAG_SEPARATOR.join(
            f"{flag}: {', '.join(np.array(names)[mask[examinee]])}"
            for flag, mask in flag_masks.items()
            if mask[examinee].any()
        )
        for examinee in examinees
    ]
    return pd.Index(texts).take(text_indices)


def _generate_untested_warnings(names: tuple[str, ...], is_untested: Bools) -> Iterator[str]:
    """Yield one message if any examinee has responses on only some dimensions."""
    counts = [
        f"{count:,} on {name!r}" for name, count in zip(names, is_untested.sum(axis=0), strict=True) if count
    ]
    if counts:
        yield f"People get no score on a dimension on which they gave no answer: {', '.join(counts)}."
