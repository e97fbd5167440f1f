"""The loss of precision that unequal sampling weights cause."""

from cutline.data.responses import Responses

_MAX_WEIGHT_SHARE = 0.1
_MAX_WEIGHT_RATIO = 10
"""A weight is reported if it exceeds that share of the total, and this multiple of the mean."""


def compute_design_effect(responses: Responses) -> float:
    """Compute Kish's factor, by which the weights inflate a variance that treats them as frequencies.

    Parameters
    ----------
    responses
        The responses. Examinees without any response are ignored.

    Returns
    -------
    float
        The sum of the squared weights over the sum of the weights; 1 without weights.
    """
    if responses.weights is None:
        return 1.0
    weights = responses.weights[responses.answered > 0]
    return float(weights @ weights / weights.sum())


def compute_effective_sample_size(responses: Responses) -> float:
    """Compute the number of equally weighted examinees that would give a mean the same precision (Kish).

    Parameters
    ----------
    responses
        The responses. Examinees without any response are ignored.

    Returns
    -------
    float
        The squared sum of the weights over the sum of their squares.
    """
    has_responses = responses.answered > 0
    weights = has_responses if responses.weights is None else responses.weights[has_responses]
    return float(weights.sum() / compute_design_effect(responses))


def describe_dominant_weight(responses: Responses) -> list[str]:
    """Describe a weight so large that one examinee determines the estimates.

    Parameters
    ----------
    responses
        The responses, with any weights.

    Returns
    -------
    list of str
        One warning, or none.
    """
    if responses.weights is None:
        return []
    index = int(responses.weights.argmax())
    share = responses.weights[index] / responses.weights.sum()
    if share <= max(_MAX_WEIGHT_SHARE, _MAX_WEIGHT_RATIO / len(responses.weights)):
        return []
    return [
        f"In {responses.source}, examinee {responses.persons[index]!r} has {share:.0%} of the total sampling"
        " weight, so the estimates and their standard errors are unreliable. Check that the weight is not a"
        " missing-value code, or trim the weights."
    ]
