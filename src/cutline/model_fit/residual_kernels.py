"""Compiled loops for `cutline.model_fit.leave_one_out` and `.residuals`, which have the mathematics.

Responses are ragged rows: examinee ``i`` has ``codes[starts[i]:starts[i + 1]]``. Every axis of quadrature
nodes is padded to a multiple of ``LANES``. Unsigned indices spare Numba's check for negative ones.
"""

import numpy as np
from numpy.typing import NDArray

from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import inner, kernel
from cutline.numerics.mixture import trim_support
from cutline.numerics.simd import LANES, broadcast_scalar, load_vector, sum_lanes

BIN_COUNT = 96
"""The number of equal-width ability bins per step."""

# The statistics summed within each step and bin, for an outcome x with leave-one-out probability p.
EXAMINEE_COUNT = 0
RESIDUAL = 1  # x - p
VARIANCE = 2  # p (1 - p)
INTERCEPT_DERIVATIVE = 3  # dp / d intercept
SLOPE_DERIVATIVE = 4  # dp / d slope
GUESSING_DERIVATIVE = 5  # 1 - p, which is proportional to dp / d guessing
INTERCEPT_SCORE = 6  # The derivative of log P(x) in the intercept
INTERCEPT_INFORMATION = 7  # The variance of that score
FIRST_GAP_DERIVATIVE = 8  # dp / d gap, in one column for each gap of the largest polytomous item

EXPANSION_DEGREE = 2
"""The highest degree of the polynomials in which residuals are expanded."""
_NEGLIGIBLE_WEIGHT = 1e-12


@inner
def _add_outcome(
    sums: Floats, outcome: int, probability: float, intercept_derivative: float, slope_derivative: float
) -> None:
    """Add one attempted step to the statistics of its bin, except those of the gaps."""
    p = min(max(probability, 1e-9), 1 - 1e-9)
    sums[EXAMINEE_COUNT] += 1
    sums[RESIDUAL] += outcome - p
    sums[VARIANCE] += p * (1 - p)
    sums[INTERCEPT_DERIVATIVE] += intercept_derivative
    sums[SLOPE_DERIVATIVE] += slope_derivative
    sums[GUESSING_DERIVATIVE] += 1 - p
    logit_derivative = intercept_derivative / (p * (1 - p))
    sums[INTERCEPT_SCORE] += (outcome - p) * logit_derivative
    sums[INTERCEPT_INFORMATION] += intercept_derivative * logit_derivative


@inner
def _find_bin(ability: float, min_ability: float, ability_range: float) -> int:
    """Return the index of the bin of ``ability``."""
    return int(min(max((ability - min_ability) * (BIN_COUNT / ability_range), 0), BIN_COUNT - 1))


@kernel
def accumulate_bin_sums(
    starts: Ints,
    codes: Ints,
    step_of_code: Ints,
    score_of_code: Ints,
    row_of_code: Ints,
    posterior: Floats,
    integrands: Floats,
    min_ability: float,
    ability_range: float,
    bin_sums: Floats,
) -> None:
    """Add each dichotomous response's leave-one-out statistics to the bin of its leave-one-out mean ability.

    This is the special case of `accumulate_step_sums` that needs four integrals for each response.

    Parameters
    ----------
    starts, codes
        The response codes, as ragged rows.
    step_of_code, score_of_code, row_of_code
        For each code: the row of its item's step in ``bin_sums``, its score, and its row of ``integrands``.
    posterior
        The normalized posterior of ``xi`` given all responses, shape (examinees, nodes).
    integrands
        1, ``xi``, dP / d intercept and dP / d slope, each divided by the response's probability; shape
        (rows, 4, nodes).
    min_ability, ability_range
        The lower limit and the total width of the bins. The outer bins also take abilities beyond them.
    bin_sums
        The sums, updated in place; shape (steps, `BIN_COUNT`, statistics).
    """
    vector_count = posterior.shape[1] // LANES
    for examinee in range(len(posterior)):
        first_vector, stop_vector = trim_support(posterior[examinee], 0, vector_count, _NEGLIGIBLE_WEIGHT)
        for index in range(starts[examinee], starts[examinee + 1]):
            code = np.uint32(codes[index])
            mass_lanes = ability_lanes = intercept_lanes = slope_lanes = broadcast_scalar(0.0)
            for vector in range(first_vector, stop_vector):
                weight = load_vector(posterior, examinee * vector_count + vector)
                offset = 4 * row_of_code[code] * vector_count + vector
                mass_lanes = mass_lanes + weight * load_vector(integrands, offset)
                ability_lanes = ability_lanes + weight * load_vector(integrands, offset + vector_count)
                intercept_lanes = intercept_lanes + weight * load_vector(
                    integrands, offset + 2 * vector_count
                )
                slope_lanes = slope_lanes + weight * load_vector(integrands, offset + 3 * vector_count)
            mass, ability_sum = sum_lanes(mass_lanes), sum_lanes(ability_lanes)
            intercept_sum, slope_sum = sum_lanes(intercept_lanes), sum_lanes(slope_lanes)
            score, response_probability = score_of_code[code], 1 / mass
            bin_index = _find_bin(ability_sum * response_probability, min_ability, ability_range)
            _add_outcome(
                bin_sums[np.uint32(step_of_code[code]), bin_index],
                score,
                response_probability if score else 1 - response_probability,
                intercept_sum * response_probability,
                slope_sum * response_probability,
            )


@kernel
def accumulate_step_sums(
    starts: Ints,
    codes: Ints,
    step_of_code: Ints,
    score_of_code: Ints,
    row_of_code: Ints,
    max_score_of_code: Ints,
    posterior: Floats,
    divisors: Floats,
    tails: Floats,
    min_ability: float,
    ability_range: float,
    bin_sums: Floats,
    integrals: Floats,
) -> None:
    """Add the leave-one-out statistics of every attempted step to the bin of the leave-one-out mean ability.

    Parameters
    ----------
    starts, codes, score_of_code, posterior, min_ability, ability_range, bin_sums
        As in `accumulate_bin_sums`.
    step_of_code, row_of_code, max_score_of_code
        For each code: the row of its item's first step in ``bin_sums``, its row of ``divisors`` and
        ``tails``, and its item's maximum score.
    divisors
        1 and ``xi``, each divided by the response's probability; shape (rows, 2, nodes).
    tails
        The probability of at least the row's score, then its derivatives by the intercept, the slope and
        each gap; shape (rows, 2 + largest maximum score, nodes).
    integrals
        Scratch space, shape (2, ``tails.shape[1]``).
    """
    vector_count = posterior.shape[1] // LANES
    for examinee in range(len(posterior)):
        weights = posterior[examinee]
        first_vector, stop_vector = trim_support(weights, 0, vector_count, _NEGLIGIBLE_WEIGHT)
        for index in range(starts[examinee], starts[examinee + 1]):
            code = np.uint32(codes[index])
            score, max_score, row = score_of_code[code], max_score_of_code[code], row_of_code[code]
            mass_lanes = ability_lanes = broadcast_scalar(0.0)
            for vector in range(first_vector, stop_vector):
                weight = load_vector(weights, vector)
                mass_lanes = mass_lanes + weight * load_vector(divisors, 2 * row * vector_count + vector)
                ability_lanes = ability_lanes + weight * load_vector(
                    divisors, (2 * row + 1) * vector_count + vector
                )
            mass = sum_lanes(mass_lanes)
            bin_index = _find_bin(sum_lanes(ability_lanes) / mass, min_ability, ability_range)
            attempted, passed = integrals[0], integrals[1]
            for column in range(max_score + 2):
                attempted[column] = 0.0 if column else mass
            for step in range(min(score + 1, max_score)):
                for column in range(max_score + 2):
                    offset = ((row - score + step + 1) * tails.shape[1] + column) * vector_count
                    lanes = broadcast_scalar(0.0)
                    for vector in range(first_vector, stop_vector):
                        cavity = load_vector(weights, vector) * load_vector(
                            divisors, 2 * row * vector_count + vector
                        )
                        lanes = lanes + cavity * load_vector(tails, offset + vector)
                    passed[column] = sum_lanes(lanes)
                scale = 1 / attempted[0]
                p = passed[0] * scale
                sums = bin_sums[step_of_code[code] + step, bin_index]
                intercept_derivative = (passed[1] - p * attempted[1]) * scale
                slope_derivative = (passed[2] - p * attempted[2]) * scale
                _add_outcome(sums, int(score > step), p, intercept_derivative, slope_derivative)
                for gap in range(max_score - 1):
                    sums[FIRST_GAP_DERIVATIVE + gap] += (passed[3 + gap] - p * attempted[3 + gap]) * scale
                for column in range(max_score + 2):
                    attempted[column] = passed[column]


@kernel
def expand_residuals(
    starts: Ints,
    codes: Ints,
    item_of_code: Ints,
    score_of_code: Ints,
    posterior: Floats,
    grid: Floats,
    curves: Floats,
    moments: Floats,
    terms: NDArray[np.float32],
    basis: Floats,
) -> None:
    """Expand each residual ``x - P(theta)`` in the orthonormal polynomials of the examinee's posterior.

    Parameters
    ----------
    starts, codes
        The response codes, as ragged rows.
    item_of_code, score_of_code
        The decoding arrays of the items' `ResponseCodes`.
    posterior
        The normalized posterior of ``theta``, shape (examinees, nodes).
    grid
        The equally spaced nodes.
    curves
        The expected scores ``P(theta)``, averaged over any testlet effect; shape (items, nodes).
    moments
        Output: the posterior means and variances, shape (2, examinees).
    terms
        Output, shape (4, responses): the residual at the posterior mean, its posterior mean, and the
        coefficients of ``P`` on the linear and the quadratic polynomial.
    basis
        Scratch space, shape (`EXPANSION_DEGREE`, nodes).
    """
    for examinee in range(len(posterior)):
        weights = posterior[examinee]
        first_vector, stop_vector = trim_support(weights, 0, len(grid) // LANES, _NEGLIGIBLE_WEIGHT)
        nodes = range(np.uint64(first_vector * LANES), np.uint64(stop_vector * LANES))
        mean = variance = third_moment = fourth_moment = 0.0
        for node in nodes:
            mean += weights[node] * grid[node]
        for node in nodes:
            offset = grid[node] - mean
            variance += weights[node] * offset**2
            third_moment += weights[node] * offset**3
            fourth_moment += weights[node] * offset**4
        moments[0, examinee], moments[1, examinee] = mean, variance

        variance = max(variance, 1e-12)
        linear_scale = 1 / np.sqrt(variance)
        quadratic_scale = 1 / np.sqrt(max(fourth_moment - third_moment**2 / variance - variance**2, 1e-18))
        for node in nodes:
            offset = grid[node] - mean
            basis[0, node] = weights[node] * offset * linear_scale
            basis[1, node] = (
                weights[node] * (offset**2 - offset * third_moment / variance - variance) * quadratic_scale
            )

        # Weights for cubic Lagrange interpolation at the posterior mean.
        position = (mean - grid[0]) / (grid[1] - grid[0])
        left = min(max(int(position), 1), len(grid) - 3)
        t = position - left
        w0, w1 = -t * (t - 1) * (t - 2) / 6, (t + 1) * (t - 1) * (t - 2) / 2
        w2, w3 = -(t + 1) * t * (t - 2) / 2, (t + 1) * t * (t - 1) / 6
        for index in range(starts[examinee], starts[examinee + 1]):
            code = np.uint32(codes[index])
            curve, score = curves[np.uint32(item_of_code[code])], score_of_code[code]
            constant = linear = quadratic = broadcast_scalar(0.0)
            for vector in range(first_vector, stop_vector):
                constant = constant + load_vector(weights, vector) * load_vector(curve, vector)
                linear = linear + load_vector(basis[0], vector) * load_vector(curve, vector)
                quadratic = quadratic + load_vector(basis[1], vector) * load_vector(curve, vector)
            p_at_mean = w0 * curve[left - 1] + w1 * curve[left] + w2 * curve[left + 1] + w3 * curve[left + 2]
            terms[0, index], terms[1, index] = score - p_at_mean, score - sum_lanes(constant)
            terms[2, index], terms[3, index] = sum_lanes(linear), sum_lanes(quadratic)
