"""Response generators for cohorts, routing and informative sampling. They use no code of Cutline's."""

import numpy as np
import pandas as pd


def draw_items(rng, item_count):
    return rng.uniform(0.8, 1.8, item_count), rng.uniform(-1.5, 1.5, item_count)


def draw_scores(rng, abilities, a, b):
    probabilities = 1 / (1 + np.exp(-a * (abilities[:, None] - b)))
    return (rng.random(probabilities.shape) < probabilities).astype(float)


def build_frame(scores, is_administered=True):
    columns = [f"q{item + 1}" for item in range(scores.shape[1])]
    return pd.DataFrame(np.where(is_administered, scores, np.nan), columns=columns)


def simulate_booklets(rng, item_ranges, means, size=1_000, omission=0.0, speeded=0.0):
    """Return the responses, each examinee's booklet and the true difficulties. A range is (start, stop)."""
    a, b = draw_items(rng, max(stop for ranges in item_ranges for _, stop in ranges))
    booklets = np.repeat(np.arange(len(means)), size)
    has_item = np.zeros((len(means), len(a)), bool)
    for booklet, ranges in enumerate(item_ranges):
        for start, stop in ranges:
            has_item[booklet, start:stop] = True
    abilities = rng.normal(np.array(means)[booklets])
    scores, is_administered = draw_scores(rng, abilities, a, b), has_item[booklets]
    positions = is_administered.cumsum(axis=1) / is_administered.sum(axis=1, keepdims=True)
    is_speeded = rng.random(len(scores)) < speeded * 2 / (1 + np.exp(abilities))  # The weak are slower.
    last_positions = np.where(is_speeded, rng.uniform(0.5, 1, len(scores)), 1)
    is_administered &= (positions <= last_positions[:, None]) & (rng.random(scores.shape) >= omission)
    return build_frame(scores, is_administered), booklets, b


def simulate_multistage(rng, size=2_000, path_count=2, misrouted=0.0, is_weighted=False):
    """Route by the first ten items to one of several modules of ten."""
    a, b = draw_items(rng, 10 * (path_count + 1))
    scores = draw_scores(rng, rng.normal(size=size), a, b)
    totals = scores[:, :10] @ (a[:10] if is_weighted else np.ones(10))
    paths = np.searchsorted(np.quantile(totals, np.arange(1, path_count) / path_count), totals)
    paths = np.where(rng.random(size) < misrouted, rng.integers(path_count, size=size), paths)
    modules = np.arange(len(a)) // 10
    return build_frame(scores, (modules == 0) | (modules == paths[:, None] + 1))


def simulate_sequential(rng, size=2_000):
    """Stop after each block of five items if the total is extreme."""
    a, b = draw_items(rng, 30)
    scores = draw_scores(rng, rng.normal(size=size), a, b)
    margins = np.abs((scores - 0.5).cumsum(axis=1))[:, 4:-1:5]
    continues = np.column_stack([np.ones(size, bool), np.logical_and.accumulate(margins < 2.5, axis=1)])
    return build_frame(scores, np.repeat(continues, 5, axis=1))


def simulate_adaptive(rng, size=2_000, choice_count=1):
    """Give 15 of 60 items, each drawn from those most informative at the posterior mean."""
    a, b = draw_items(rng, 60)
    scores, nodes = draw_scores(rng, rng.normal(size=size), a, b), np.linspace(-4, 4, 33)
    curves = 1 / (1 + np.exp(-a[:, None] * (nodes - b[:, None])))
    posteriors, rows = np.tile(np.exp(-(nodes**2) / 2), (size, 1)), np.arange(size)
    is_administered = np.zeros(scores.shape, bool)
    for _ in range(15):
        means = posteriors @ nodes / posteriors.sum(axis=1)
        information = (a / np.cosh(a * (means[:, None] - b) / 2)) ** 2 * ~is_administered
        items = np.argsort(-information, axis=1)[rows, rng.integers(choice_count, size=size)]
        is_administered[rows, items] = True
        posteriors *= np.where(scores[rows, items, None] == 1, curves[items], 1 - curves[items])
    return build_frame(scores, is_administered)


def simulate_informative_sample(rng, a, b, size=2_000):
    """Sample the able about six times as often. Return the responses with inverse-probability weights."""
    abilities = rng.normal(size=2 * size)
    probabilities = 0.12 + 0.76 / (1 + np.exp(-2 * abilities))
    is_sampled = rng.random(len(abilities)) < probabilities
    frame = build_frame(draw_scores(rng, abilities[is_sampled], a, b))
    return frame.assign(weight=1 / probabilities[is_sampled])
