"""Detection of items that were not reached and are coded 0."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline import Bank, Reading
from cutline.irt.speededness import _GridLikelihood

ITEMS = [f"q{number}" for number in range(20)]
DIFFICULTIES = np.tile([-1.0, 0.5, -0.5, 1.0, 0.0], 4)
TRUE_BANK = Bank.of(1, DIFFICULTIES, items=ITEMS)


def draw_responses(speeded_share=0.0, difficulties=DIFFICULTIES, final_testlet_sd=0.0):
    generator = np.random.default_rng(3)
    logits = generator.normal(size=(1500, 1)) - difficulties
    logits[:, -5:] += final_testlet_sd * generator.normal(size=(1500, 1))
    scores = generator.random(logits.shape) < expit(logits)
    stops = np.where(generator.random(1500) < speeded_share, generator.integers(10, 20, 1500), 20)
    return pd.DataFrame((scores & (np.arange(20) < stops[:, None])).astype(int), columns=ITEMS)


def reports_speededness(result):
    return any("--trailing-zeros not-reached" in warning for warning in result.warnings)


def test_advised_option_restores_the_last_items():
    responses = draw_responses(speeded_share=0.3)
    fit = cutline.calibrate(responses)
    assert reports_speededness(fit)
    assert reports_speededness(cutline.assess(fit, responses))
    corrected_fit = cutline.calibrate(responses, reading=Reading(trailing_zeros="not-reached"))
    assert not reports_speededness(corrected_fit)
    assert fit.bank.b[-5:].mean() > DIFFICULTIES[-5:].mean() + 0.3
    assert corrected_fit.bank.b[-5:].mean() == pytest.approx(DIFFICULTIES[-5:].mean(), abs=0.15)


@pytest.mark.parametrize("is_long", [False, True])
def test_order_is_that_of_the_response_file(is_long):
    responses = draw_responses(speeded_share=0.2)
    if is_long:
        responses = responses.reset_index(names="person").melt("person", var_name="item", value_name="resp")
    reversed_bank = Bank.of(1, DIFFICULTIES[::-1], items=ITEMS[::-1])
    assert reports_speededness(cutline.assess(reversed_bank, responses))
    assert reports_speededness(cutline.calibrate(responses, testlets=dict.fromkeys(ITEMS[::-1], "")))


def test_anchored_calibration_reports_speededness():
    anchors = Bank.of(1, DIFFICULTIES[:8], items=ITEMS[:8])
    assert reports_speededness(cutline.calibrate(draw_responses(speeded_share=0.2), anchors=anchors))
    assert not reports_speededness(cutline.calibrate(draw_responses(), anchors=anchors))


@pytest.mark.parametrize("options", [{}, {"difficulties": np.linspace(-2, 3, 20)}, {"final_testlet_sd": 1.0}])
def test_other_causes_of_final_zeros_are_not_reported(options):
    assert not reports_speededness(cutline.calibrate(draw_responses(**options)))


def test_drift_of_the_last_items_is_not_reported():
    drifted_difficulties = DIFFICULTIES + 0.8 * (np.arange(20) >= 14)
    assert not reports_speededness(
        cutline.assess(TRUE_BANK, draw_responses(difficulties=drifted_difficulties))
    )


def test_run_probability_matches_direct_integration():
    bank = Bank.of([1, 1.5, 0.8], [0, -1, 0.5], 0.1, testlets=["", "T", "T"], testlet_variances=0.7)
    scores = np.array([[1], [1], [0]], np.int8)
    excess = _GridLikelihood(bank, scores).compute_run_excess(
        np.array([[False], [False], [True]]), 1, is_full=False
    )
    theta, deviate = np.meshgrid(*[np.linspace(-7, 7, 200)] * 2)
    abilities = np.stack([theta, *[theta + np.sqrt(0.7) * deviate] * 2], axis=-1)
    correct = 0.1 + 0.9 * expit(bank.a * (abilities - bank.b))
    weights = np.exp(-(theta**2 + deviate**2) / 2) * correct[..., 0] * correct[..., 1]
    assert excess.observed == 1
    assert excess.expected == pytest.approx(np.average(1 - correct[..., 2], weights=weights), abs=1e-4)
