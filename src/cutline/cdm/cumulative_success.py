"""The probability of reaching and passing a step, from which the distribution of item scores follows."""

from cutline.cdm.estimation.binary_codes import CORRECT
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import tabulate_effect_probabilities
from cutline.numerics.arrays import Floats


def compute_cumulative_success(structure: ModelStructure, parameters: DiagnosisParameters) -> Floats:
    """Compute the probability of reaching and passing each step, averaged over any testlet effect.

    Parameters
    ----------
    structure, parameters
        The model.

    Returns
    -------
    numpy.ndarray
        Shape (items, profiles). For a dichotomous item, the probability of a correct response.
    """
    cumulative = structure.steps.accumulate_success(parameters.success[structure.cell_indices])
    for testlet, by_node in zip(
        structure.testlets, tabulate_testlet_success(structure, parameters), strict=True
    ):
        cumulative[testlet.items] = (by_node @ structure.effect_grid.weights)[:, testlet.class_of_profile]
    return cumulative


def tabulate_testlet_success(structure: ModelStructure, parameters: DiagnosisParameters) -> list[Floats]:
    """Tabulate the probability of reaching and passing each step of each testlet, given its effect.

    Parameters
    ----------
    structure, parameters
        The model.

    Returns
    -------
    list of numpy.ndarray
        For each testlet, an array with shape (its items, its classes, nodes of ``structure.effect_grid``).
    """
    cell_sds = structure.expand_testlet_sds(parameters.testlet_sds)
    success = tabulate_effect_probabilities(parameters.success, cell_sds, structure.effect_grid)[:, CORRECT]
    return [
        structure.steps.select_items(testlet.items).accumulate_success(success[testlet.cells.T])
        for testlet in structure.testlets
    ]
