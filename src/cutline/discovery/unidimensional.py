"""The comparison of a diagnosis model with one continuous ability.

Attributes that are fitted to responses from one ability cut it into ordered levels, which appear as a chain
of prerequisites. The 2PL is preferred if it has both the lowest AIC and the lowest BIC. BIC alone would
prefer it on true diagnosis data with weak items, because it has far fewer parameters.
"""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from cutline.data.responses import Responses
from cutline.discovery.local_search import ScoredOrder
from cutline.irt.estimation.estimate import EstimationOptions
from cutline.irt.estimation.fitting import estimate_parameters
from cutline.irt.identification import find_estimable_testlets
from cutline.irt.models.priors import NO_PRIORS
from cutline.irt.models.registry import get_item_model

ONE_ABILITY = "one ability (2PL)"
"""The name of the unidimensional model in `Discovery.models`."""
MAX_EVALUATIONS = 2_000


def compare_with_one_ability(
    diagnosis_fits: Mapping[str, ScoredOrder], responses: Responses, testlet_names: Sequence[str]
) -> pd.DataFrame:
    """Fit the 2PL, and tabulate it with diagnosis models of the same responses.

    Parameters
    ----------
    diagnosis_fits
        The diagnosis models, by name.
    responses
        The responses to which they were fitted. No item may be constant. With each step of a partial-credit
        item as an item, the 2PL is a sequential model too.
    testlet_names
        Each item's testlet, or an empty string. The 2PL has the same testlets.

    Returns
    -------
    pandas.DataFrame
        The table `Discovery.models`, by ascending AIC. It lacks the 2PL if that is not identified.
    """
    rows = [(name, fit.estimate.log_likelihood, fit.parameter_count) for name, fit in diagnosis_fits.items()]
    model = get_item_model("2pl")
    if len(responses.items) >= model.min_item_count and responses.answered.max() > 1:
        testlets, variance_groups = find_estimable_testlets(responses, list(testlet_names), True, False, [])
        options = EstimationOptions(model, NO_PRIORS, MAX_EVALUATIONS)
        estimate = estimate_parameters(
            responses, responses.tally(), list(testlets.values()), variance_groups, options
        )
        rows.append((ONE_ABILITY, estimate.log_likelihood, int((~estimate.parameters.is_fixed).sum())))
    table = pd.DataFrame(rows, columns=["model", "log_likelihood", "n_parameters"])
    deviances, examinee_count = -2 * table["log_likelihood"], (responses.answered > 0).sum()
    table["aic"] = deviances + 2 * table["n_parameters"]
    table["bic"] = deviances + math.log(examinee_count) * table["n_parameters"]
    return table.sort_values("aic", kind="stable", ignore_index=True)


def is_one_ability_preferred(models: pd.DataFrame) -> bool:
    """Test whether the 2PL has the lowest AIC and the lowest BIC.

    Parameters
    ----------
    models
        The result of `compare_with_one_ability`.

    Returns
    -------
    bool
        False if a diagnosis model is better by either criterion, or if the 2PL was not fitted.
    """
    return bool((models.set_index("model")[["aic", "bic"]].idxmin() == ONE_ABILITY).all())
