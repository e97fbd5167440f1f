"""Multidimensional banks: validation, saved forms, and refusal by unidimensional consumers."""

import numpy as np
import pytest

import cutline
from cutline import Bank, InputError, Reading, read_bank, save_bank
from cutline.irt.dimensions import Dimensions

DIMENSION_OF_ITEM = {"item1": "algebra", "item2": "geometry", "item3": "algebra", "item4": "geometry"}


@pytest.fixture(scope="module")
def bank():
    dimensions = Dimensions.of(DIMENSION_OF_ITEM, 0.6, sds=[1.5, 0.8])
    return Bank.of([1, 2, 1.5, 0.7], [0, 1, -1, 0.5], dimensions=dimensions)


def test_saved_bank_keeps_its_dimensions(bank, tmp_path):
    save_bank(bank, tmp_path / "bank.json")
    restored = read_bank(tmp_path / "bank.json", allow_dimensions=True)
    assert restored.dimension_indices.tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(restored.dimensions.covariance, [[2.25, 0.72], [0.72, 0.64]])


def test_selected_dimension_is_a_unidimensional_bank(bank):
    geometry = read_bank(bank, Reading(bank_dimension="geometry"))
    assert (geometry.items, geometry.set_aside) == (("item2", "item4"), ("item1", "item3"))
    assert (geometry.dimensions, geometry.ability_sd) == (None, 0.8)


def test_unidimensional_consumers_refuse_the_bank(bank):
    for consume in (read_bank, cutline.information):
        with pytest.raises(InputError, match=r"is multidimensional \(.*algebra.*--bank-dimension"):
            consume(bank)


@pytest.mark.parametrize(
    ("correlations", "message"),
    [
        (1.2, "correlation of 'x' with 'y'"),
        (-0.9, "contradict each other"),
        (np.eye(2), r"shape \(2, 2\)"),
        (np.tri(3), "symmetric"),
    ],
)
def test_invalid_correlations_are_refused(correlations, message):
    with pytest.raises(InputError, match=message):
        Dimensions.of({"item1": "x", "item2": "y", "item3": "z"}, correlations)
