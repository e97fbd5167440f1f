"""The largest risk over ability of any mastery test, for comparison with a minimax rule.

One sample of candidates, spread over the abilities of interest, takes the test. Each is then weighted by the
likelihood of their responses at an ability divided by the marginal likelihood in the sample, which estimates
the risk at every ability at once. The estimated curve is smooth, so its maximum has almost no upward bias.
"""

import numpy as np

from cutline.mastery.ability_design import Design
from cutline.mastery.design.exact.criteria import build_point_functionals
from cutline.mastery.design.exact.model import SEARCH_ABILITY_COUNT, ExactModel
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.loss import Loss
from cutline.mastery.operating_characteristic import draw_stratified_candidates
from cutline.numerics.arrays import Floats

_MAX_CANDIDATES = 100_000


def list_risk_abilities(minimax_test: Design) -> Floats:
    """List the abilities over which a minimax test minimizes its largest risk.

    Parameters
    ----------
    minimax_test
        A test with the minimax rule.

    Returns
    -------
    numpy.ndarray
        Abilities on the reporting scale.
    """
    return ExactModel.from_tables(minimax_test.tables).list_abilities(SEARCH_ABILITY_COUNT)


def estimate_largest_risk(
    test: Design, loss: Loss, abilities: Floats, candidate_count: int, seed: int
) -> dict[str, float]:
    """Estimate the largest expected loss of a test over some abilities, on its own bank.

    Parameters
    ----------
    test
        The test.
    loss
        The costs at which its loss is counted.
    abilities
        True abilities on the reporting scale.
    candidate_count, seed
        The sample size, of which at most 100,000 is used, and the seed.

    Returns
    -------
    dict
        ``largest_risk``, its standard error ``se_largest_risk``, and ``worst_ability``.
    """
    tables, candidate_count = test.tables, min(candidate_count, _MAX_CANDIDATES)
    functionals = build_point_functionals(tables, abilities)
    density = np.abs(functionals).sum(axis=0) / np.abs(functionals).sum()
    candidates = draw_stratified_candidates(tables, density, candidate_count, seed)
    likelihood_weights = np.vstack((functionals, density)) / np.maximum(tables.prior, 1e-300)
    record = administer_test(tables, candidates, posterior_weights=likelihood_weights)

    weights = record.posterior_projections[:, :-1] / record.posterior_projections[:, -1:]
    weights /= np.maximum(weights.sum(axis=0), 1e-300)
    losses = loss.compute_incurred_loss(
        *np.broadcast_arrays(abilities, record.action[:, None], record.item_counts[:, None])
    )
    risks = (weights * losses).sum(axis=0)
    worst = int(risks.argmax())
    return {
        "largest_risk": float(risks[worst]),
        "se_largest_risk": float(np.linalg.norm(weights[:, worst] * (losses[:, worst] - risks[worst]))),
        "worst_ability": float(abilities[worst]),
    }
