"""An order of items, attributes and examinees that does not depend on their order in the input files.

A Markov chain's path depends on the order in which it visits them. Sampling in this order gives the same
posterior mean, and so the same classifications, after any file is sorted differently.
"""

from dataclasses import replace

import numpy as np

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.profiles import build_attribute_masks
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.structure import DiagnosisParameters, ModelStructure


class CanonicalOrder:
    """A model and its sample, with items and attributes sorted by name, and examinees by response pattern.

    Parameters
    ----------
    q
        The Q-matrix, which supplies the names.
    structure, patterns
        The model and sample in the order of ``q``.

    Attributes
    ----------
    structure, patterns
        The reordered model and sample. Each step counts as an item, which leaves the likelihood unchanged.
        Sampling weights are rescaled to sum to the effective sample size.
    """

    def __init__(self, q: QMatrix, structure: ModelStructure, patterns: ResponsePatterns) -> None:
        item_order, attribute_order = np.argsort(q.step_names), np.argsort(q.attributes)
        profiles = structure.mastery_indicators[:, attribute_order] @ build_attribute_masks(len(q.attributes))
        profile_order = np.argsort(profiles)
        self.structure = ModelStructure.from_q_matrix(
            structure.q[np.ix_(item_order, attribute_order)],
            profiles[profile_order],
            [structure.items[item].model for item in item_order],
            structure.monotone,
            distribution=structure.distribution,
            testlet_names=[structure.testlet_names[item] for item in item_order],
        )
        cell_order = np.empty(structure.cell_count, int)
        cell_order[self.structure.cell_indices] = structure.cell_indices[np.ix_(item_order, profile_order)]
        testlet_order = np.array(
            [structure.testlet_labels.index(label) for label in self.structure.testlet_labels], int
        )
        self._orders = cell_order, profile_order, testlet_order
        self._inverse_orders = tuple(map(np.argsort, self._orders))
        patterns = patterns.reorder_items(item_order)
        pattern_order = np.argsort(patterns.compute_hashes())
        examinee_counts = np.bincount(patterns.pattern_of_examinee)[pattern_order]
        self.patterns = patterns.repeat_patterns(pattern_order, examinee_counts)
        if patterns.squared_weights is not None:
            scale = patterns.effective_count / patterns.examinee_count
            self.patterns = replace(self.patterns, counts=scale * patterns.counts[pattern_order])

    def sort_parameters(
        self, parameters: DiagnosisParameters, *, inverse: bool = False
    ) -> DiagnosisParameters:
        """Convert parameters to the canonical order.

        Parameters
        ----------
        parameters
            Parameters of the original model. Higher-order parameters are omitted from the result.
        inverse
            Whether to convert from the canonical order to the original one instead.

        Returns
        -------
        DiagnosisParameters
            The same values in the other order.
        """
        cells, profiles, testlets = self._inverse_orders if inverse else self._orders
        return DiagnosisParameters(
            parameters.success[cells], parameters.proportions[profiles], parameters.testlet_sds[testlets]
        )
