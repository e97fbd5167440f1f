"""A percent-correct cut on a bank whose marks are not its scores."""

from dataclasses import replace

import pytest

import cutline
from cutline.mastery.design.cut_scores import resolve_cuts
from cutline.mastery.priors import Normal


def test_percent_correct_counts_marks():
    marks = {"Q1": (0, 4), "Q2": (0, 0.2, 0.5, 1), "Q3": (1, 2, 3)}
    bank = cutline.Bank.of(
        [1.0, 1.2, 0.8],
        thresholds=[[1.0], [-2, -1, 0], [-1, 0]],
        model="gpcm",
        items=list(marks),
        testlets=["", "T", "T"],
        testlet_variances=0.5,
        marks=marks,
    )
    (cut,), (basis,), _ = resolve_cuts(cutline.PercentCorrect(60), bank, Normal(0, 1), None)
    assert "60% of the 7 marks" in basis
    borderline = replace(bank, ability_mean=cut, ability_sd=0.01)
    totals = cutline.draw_responses(borderline, 40_000, 1).sum(axis=1) - 1
    assert totals.mean() / 7 == pytest.approx(0.6, abs=0.005)
