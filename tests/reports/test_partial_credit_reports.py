"""Reports show the category curves and thresholds of polytomous items."""

import numpy as np
import pytest
from scipy.special import softmax

import cutline
from cutline.reports import figures, pages  # noqa: F401 (registers the pages)
from cutline.reports.glossary import get_column_definition
from cutline.reports.page import Chart, Panels, Table, compose_page

BANK = cutline.Bank.of(
    [1.0, 1.3, 0.9, 1.5], thresholds=[[0.4, -0.3, 0.9], [0.1], [-1, 0.5], [-0.4]], model="gpcm"
)


@pytest.fixture(scope="module")
def scores():
    return cutline.draw_responses(BANK, 2_000, seed=1)


def compute_probabilities(bank, item, theta):
    logits = bank.a[item] * (theta[:, None] - bank.thresholds[item, : bank.max_scores[item]])
    return softmax(np.cumulative_sum(logits, axis=1, include_initial=True), axis=1)


def test_category_curves_match_model_and_posterior_weighted_proportions(ax, scores):
    assessment = cutline.assess(BANK, scores)
    figures.item_curve(ax, assessment, "item3")
    table = scores[list(BANK.items)].to_numpy(int)

    def compute_joint_densities(theta):
        likelihoods = np.prod(
            [compute_probabilities(BANK, j, theta)[:, table[:, j]] for j in range(4)], axis=0
        )
        return likelihoods * np.exp(
            -0.5 * ((theta[:, None] - assessment.ability_mean) / assessment.ability_sd) ** 2
        )

    totals = compute_joint_densities(np.linspace(-6, 6, 49)).sum(axis=0)
    assert len(ax.lines) == len(ax.collections) == 3
    for score, (line, markers) in enumerate(zip(ax.lines, ax.collections, strict=True)):
        theta, curve = line.get_xydata().T
        assert curve == pytest.approx(compute_probabilities(BANK, 2, theta)[:, score])
        theta, observed = np.ma.compress_rows(np.ma.masked_invalid(markers.get_offsets())).T
        weights = compute_joint_densities(theta) / totals
        assert len(theta) >= 9
        assert observed == pytest.approx(weights @ (table[:, 2] == score) / weights.sum(axis=1), abs=1e-4)


def test_thresholds_are_drawn_at_their_values(ax):
    figures.thresholds(ax, BANK)
    np.testing.assert_array_equal(np.transpose([line.get_xdata() for line in ax.lines]), BANK.thresholds)


@pytest.mark.parametrize("kind", ["calibration", "scores", "information", "assessment", "export"])
def test_page_has_category_curves_thresholds_and_definitions(kind, scores):
    result = {
        "calibration": lambda: cutline.calibrate(scores, "gpcm"),
        "scores": lambda: cutline.score(BANK, scores),
        "information": lambda: cutline.information(BANK, [0]),
        "assessment": lambda: cutline.assess(BANK, scores),
        "export": lambda: cutline.export(BANK, "mirt"),
    }[kind]()
    evidence = compose_page(result).evidence
    panels = [*block.plot_functions for block in evidence if isinstance(block, Panels)]
    assert [panel.keywords["item"] for panel in panels if panel.func is figures.category_curves] == [
        "item1",
        "item3",
    ]
    assert figures.thresholds in {block.plot_function.func for block in evidence if isinstance(block, Chart)}
    (table,) = (block for block in evidence if isinstance(block, Table) and "b3" in block.frame)
    assert all(map(get_column_definition, table.frame.columns.drop("item")))
