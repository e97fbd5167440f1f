"""Simulation of responses from a diagnosis model."""

import numpy as np

from cutline.cdm.estimation.binary_codes import decode_item, encode_score
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.links import LOGIT, apply_inverse_link, apply_link
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import MISSING
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import kernel


def simulate_scores(
    structure: ModelStructure, parameters: DiagnosisParameters, examinee_count: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Simulate examinees who respond to every item.

    Parameters
    ----------
    structure, parameters
        The generating model.
    examinee_count
        The sample size.
    rng
        The source of the profiles, then of any testlet effects, and then of the responses.

    Returns
    -------
    scores : numpy.ndarray
        0 or 1, with shape (examinees, items); `MISSING` for a step that is not reached.
    profile_indices : numpy.ndarray
        Each examinee's index into ``structure.profiles``.
    """
    profile_indices = rng.choice(len(structure.profiles), examinee_count, p=parameters.proportions)
    success = parameters.success[structure.cell_indices.T][profile_indices]
    if structure.testlets:
        effects = rng.normal(
            0, np.append(parameters.testlet_sds, 0), (examinee_count, len(structure.testlets) + 1)
        )
        success = apply_inverse_link(
            LOGIT, apply_link(LOGIT, success) + effects[:, structure.testlet_of_item]
        )
    scores = (rng.random(success.shape) < success).astype(np.int8)
    return structure.steps.mask_unreached_steps(scores), profile_indices


def simulate_patterns(
    structure: ModelStructure,
    parameters: DiagnosisParameters,
    template: ResponsePatterns,
    rng: np.random.Generator,
) -> ResponsePatterns:
    """Simulate a sample with the same missing responses as an observed one.

    Parameters
    ----------
    structure, parameters
        The generating model.
    template
        The observed sample. Each simulated examinee responds to the items of one of its examinees.
        Which steps of those items are reached depends on the simulated responses alone.
    rng
        The source of the profiles, then of any testlet effects, and then of the responses.

    Returns
    -------
    ResponsePatterns
        The simulated sample, as one unweighted population.
    """
    examinee_patterns = template.pattern_of_examinee
    steps = structure.steps
    if structure.testlets or steps.is_sequential:
        scores, _ = simulate_scores(structure, parameters, len(examinee_patterns), rng)
        first_steps = steps.starts[steps.item_of_step]
        is_missing = template.build_scores(examinee_patterns)[:, first_steps] == MISSING
        return ResponsePatterns.from_scores(np.where(is_missing, MISSING, scores))
    starts = np.concatenate(([0], np.cumsum(np.diff(template.starts)[examinee_patterns])))
    profile_indices = rng.choice(len(structure.profiles), len(examinee_patterns), p=parameters.proportions)
    success = np.ascontiguousarray(parameters.success[structure.cell_indices.T])
    codes = np.empty(starts[-1], np.int32)
    uniforms = rng.random(len(codes))
    _draw_codes(template.starts, template.codes, examinee_patterns, success, profile_indices, uniforms, codes)
    return ResponsePatterns.from_ragged(starts, codes, template.item_count)


@kernel
def _draw_codes(
    template_starts: Ints,
    template_codes: Ints,
    examinee_patterns: Ints,
    success: Floats,
    profile_indices: Ints,
    uniforms: Floats,
    codes: Ints,
) -> None:
    """Fill ``codes`` with Bernoulli responses; ``success`` has shape (profiles, items)."""
    output_index = 0
    for examinee in range(len(profile_indices)):
        pattern = examinee_patterns[examinee]
        for index in range(template_starts[pattern], template_starts[pattern + 1]):
            item = np.uint32(decode_item(template_codes[np.uint64(index)]))
            is_correct = uniforms[output_index] < success[profile_indices[examinee], item]
            codes[output_index] = encode_score(item, is_correct)
            output_index += 1
