"""Fixed-anchor calibration onto the scale of an existing bank, with detection of item parameter drift.

Each anchor gets a score test of freeing its intercept and slope, with any gaps fixed. The test accounts for
the estimation of the new items, of the group's mean and SD, and of the bank itself. A drifted anchor biases
the link and makes stable anchors appear drifted. The anchor with the largest statistic is therefore freed,
the model is refitted, and the others are retested. A freed anchor is judged by its final estimate, and is
reinstated if that is close to the bank's values.

Let S be the information about the anchors' parameters after elimination of the free ones, and V_k the
covariance of anchor k in `AnchorValues`. The score of anchor j then has the covariance

    S_jj + sum_k S_jk V_k S_kj

The error of the bank's scale is absorbed by the group's mean and SD. An adaptive test administers most items
to a few examinees of similar ability, which says little about a slope. Such an anchor is tested for its
intercept only. Under sampling weights, S_jj is replaced by the empirical covariance of the weighted score.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.irt.anchor_values import AnchorValues
from cutline.irt.bank import Bank
from cutline.irt.estimation.covariance_blocks import compute_gradient_covariance, compute_group_information
from cutline.irt.estimation.empty_categories import find_sparse_categories
from cutline.irt.estimation.estimate import CovarianceBlock, EstimationOptions, MarginalEstimate
from cutline.irt.estimation.fitting import fit_with_regularization, invert_linear_information
from cutline.irt.estimation.fixed_anchor import AnchoredParameters
from cutline.irt.estimation.optimizer import COARSE_TOLERANCE, TOLERANCE, LikelihoodOptimizer
from cutline.irt.models.base import STARTING_SLOPE_RANGE
from cutline.irt.models.items import ItemSet
from cutline.irt.models.layout import INTERCEPT, SHAPE_COLUMNS, SLOPE
from cutline.irt.models.logistic import GUESSING
from cutline.irt.models.registry import build_bank_items, find_joint_model
from cutline.irt.thresholds import FIRST_GAP, compute_locations, compute_step_intercepts
from cutline.irt.uncertainty.sampling_errors import mask_matrices
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.covariance import invert_information
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.wald import compute_chi_square_tail

FAMILYWISE_LEVEL = 0.05
"""The significance level of the drift tests, with a Bonferroni correction over anchors."""
MIN_DRIFT_RMSD = 0.05
"""A root mean square change of the expected item score, over the maximum score, must exceed this."""
MIN_ANCHOR_COUNT = 2
MIN_TESTED_RESPONSES = 20
"""An anchor with fewer responses is not tested, because its statistic is far from chi-square."""
_MAX_RELATIVE_SLOPE_ERROR = 0.25
"""An anchor's slope is tested only if the responses give it a standard error below this fraction of it."""


@dataclass(frozen=True, eq=False)
class LinkingResult:
    """The link between a new group of examinees and the scale of a bank.

    Parameters
    ----------
    mean, sd
        The mean and SD of the group's ability on the bank's scale. Several groups are pooled.
    se_mean, se_sd
        Their standard errors.
    new_items
        The names of the items that are not anchors.
    anchors
        One row per anchor: ``item``, ``answers``, the bank's ``a`` and ``b``, the current estimates
        ``a_now`` and ``b_now``, the root mean square difference ``gap`` between the two response curves, the
        test's ``statistic``, ``df`` and ``p``, and ``drifted``. An untested anchor has ``df`` 0 and NaNs.
    """

    mean: float
    sd: float
    se_mean: float
    se_sd: float
    new_items: list[str]
    anchors: pd.DataFrame

    @property
    def drifted(self) -> list[str]:
        """The names of the anchors that drifted."""
        return self.anchors.loc[self.anchors["drifted"], "item"].tolist()


@dataclass(frozen=True, eq=False)
class LinkingDesign:
    """The relation between the items of the responses and those of a bank.

    Parameters
    ----------
    bank
        The bank that defines the scale.
    anchor_values
        The values at which its items are fixed, and their covariances.
    bank_indices
        The index in ``bank`` of each item of the responses; -1 for a new item.
    testlets
        The item indices of each testlet that has a testlet effect.
    variance_groups
        A non-negative integer per testlet. Testlets with equal values share a variance.
    fixed_variances
        The bank's variance of each testlet; NaN for a variance that is estimated.
    """

    bank: Bank
    anchor_values: AnchorValues
    bank_indices: Ints
    testlets: Sequence[Ints]
    variance_groups: Ints
    fixed_variances: Floats


class Linker:
    """One fixed-anchor calibration.

    Parameters
    ----------
    responses
        The scored responses to anchors and new items.
    category_counts
        ``responses.tally()``.
    design
        The bank, and the roles of the items and testlets.
    options
        The model and priors of the new items, and the evaluation limit.

    Attributes
    ----------
    parameters
        The layout of the parameter vector.
    """

    def __init__(
        self, responses: Responses, category_counts: Ints, design: LinkingDesign, options: EstimationOptions
    ) -> None:
        self._item_names = responses.items
        self._category_counts = category_counts
        self._design = design
        self._model = options.model
        self._is_new = design.bank_indices < 0
        self._anchors = np.flatnonzero(~self._is_new)
        self._optimizer = LikelihoodOptimizer(
            responses, design.testlets, options.max_evaluations, ~self._is_new
        )

        bank_items = build_bank_items(design.anchor_values.bank)
        self._anchor_items: ItemSet = bank_items[design.bank_indices[self._anchors]]
        joint_model = find_joint_model(options.model, self._anchor_items)
        self.parameters = AnchoredParameters(joint_model, responses, design.variance_groups, options.priors)
        self.parameters.has_prior[self._anchors] = False
        # The drift test frees the intercept and, unless the model has a common slope, the slope.
        self._df = 1 if options.model.has_common_slope else 2
        self._tested_indices = self.parameters.item_indices[self._anchors, : self._df]

        # The log-posterior's gradient and negative Hessian at the most recent fit.
        self._gradient: Floats
        self._information: Floats
        # Under sampling weights, the covariance of that gradient and the inverse of the free information.
        self._sandwich_terms: tuple[Floats, Floats] | None = None

    def estimate_link(self) -> tuple[MarginalEstimate, LinkingResult]:
        """Fit the model, freeing drifted anchors one at a time. Call this once per instance.

        Returns
        -------
        estimate : MarginalEstimate
            The final fit, on the bank's scale.
        link : LinkingResult
            The group's ability distribution and the drift tests.
        """
        parameters, anchors, tested = self.parameters, self._anchors, self._tested_indices
        is_freed, is_reinstated = np.zeros((2, len(anchors)), bool)
        changes, covariances = np.zeros(tested.shape), np.zeros((*tested.shape, self._df))
        with limit_blas_threads():
            initial_x = self._determine_slope_signs(self._initialize_parameters())
            estimate = fit_with_regularization(self._optimizer, self._fit_once, initial_x)
            tested_mask = self._select_tested_parameters(estimate)
            df = tested_mask.sum(axis=1)
            while True:
                is_testable = ~is_freed & ~is_reinstated
                newton_steps, step_covariances = self._compute_newton_steps(estimate, tested_mask)
                changes[is_testable] = newton_steps[is_testable]
                covariances[is_testable] = step_covariances[is_testable]
                changes[is_freed] = (estimate.x - initial_x)[tested[is_freed]]

                statistics = np.vecdot(changes, np.matvec(np.linalg.inv(covariances), changes))
                p_values = np.where(df > 0, compute_chi_square_tail(statistics, np.maximum(df, 1)), np.nan)
                current_x = estimate.x.copy()
                current_x[tested] = initial_x[tested] + changes
                rmsd = self._compute_curve_rmsd(initial_x, current_x)[anchors]
                has_drift = (p_values * np.count_nonzero(df) < FAMILYWISE_LEVEL) & (rmsd > MIN_DRIFT_RMSD)

                is_suspect, is_cleared = has_drift & is_testable, ~has_drift & is_freed
                x = estimate.x.copy()
                if is_suspect.any() and np.count_nonzero(df[~is_freed]) > MIN_ANCHOR_COUNT:
                    worst_anchor = np.lexsort((-statistics, np.where(is_suspect, p_values, 1)))[0]
                    is_freed[worst_anchor] = True
                    parameters.is_fixed[tested[worst_anchor]] = ~tested_mask[worst_anchor]
                elif is_cleared.any():
                    is_freed[is_cleared], is_reinstated[is_cleared] = False, True
                    x[tested[is_cleared]] = initial_x[tested[is_cleared]]
                    parameters.is_fixed[tested[is_cleared]] = True
                    parameters.has_slope_prior[anchors[is_cleared]] = False
                    parameters.is_regularized[anchors[is_cleared]] = False
                else:
                    break
                estimate = fit_with_regularization(self._optimizer, self._fit_once, x)
        tests = {"gap": rmsd, "statistic": statistics, "df": df, "p": p_values}
        table = pd.DataFrame(self._tabulate_anchors(current_x) | tests | {"drifted": is_freed | is_suspect})
        table.loc[df == 0, ["a_now", "b_now", "gap", "statistic"]] = np.nan
        return estimate, self._build_result(estimate, table)

    def _initialize_parameters(self) -> Floats:
        """Fix the anchors and the bank's testlet variances, and return the starting values."""
        parameters, bank = self.parameters, self._design.bank
        table = np.zeros(parameters.item_indices.shape)
        counts = self._category_counts + find_sparse_categories(parameters.codes, self._category_counts)
        starting_values = self._model.compute_starting_values(counts, parameters.priors)
        table[:, : starting_values.shape[1]] = starting_values
        slope = 1 if self._model.has_common_slope else 1 / bank.ability_sd
        table[:, SLOPE] = slope
        table[:, INTERCEPT] -= slope * bank.ability_mean
        anchor_values = parameters.model.extract_parameters(self._anchor_items)
        table[self._anchors, : anchor_values.shape[1]] = anchor_values
        x = parameters.build_start(table)
        x[parameters.mean_indices], x[parameters.sd_indices] = bank.ability_mean, bank.ability_sd

        parameters.fix_item_parameters(~self._is_new, slice(None))
        in_bank = ~np.isnan(self._design.fixed_variances)
        x[parameters.variance_indices[in_bank]] = self._design.fixed_variances[in_bank]
        parameters.is_fixed[parameters.variance_indices[in_bank]] = True
        return x

    def _determine_slope_signs(self, x: Floats) -> Floats:
        """Return starting values from an approximate fit with free slopes and fixed shape parameters.

        The signs are needed in advance because a slope prior or a common slope prevents a sign change. A
        new item whose slope is within two standard errors of zero gets the slope prior, and a positive sign.
        """
        parameters, is_new = self.parameters, self._is_new
        has_slope_prior = parameters.has_slope_prior.copy()
        parameters.has_slope_prior[:] = False
        parameters.fix_item_parameters(is_new, SHAPE_COLUMNS)
        x = self._optimizer.maximize(parameters, x, (COARSE_TOLERANCE, 0.5))[0].x
        parameters.has_slope_prior[:] = has_slope_prior
        # A shape parameter that only the anchors' model has stays fixed at 0.
        new_item_mask = self._model.build_layout(parameters.codes).mask & is_new[:, None]
        parameters.is_fixed[parameters.item_indices[*np.nonzero(new_item_mask)]] = False

        information = self._optimizer.last_evaluation.item_information[is_new]
        standard_errors = np.sqrt(invert_linear_information(information)[:, SLOPE, SLOPE])
        slope_indices = parameters.slope_indices[is_new]
        signs = np.where(x[slope_indices] < -2 * standard_errors, -1, 1)
        if not (self._model.has_common_slope or has_slope_prior.any()):
            is_uncertain = np.zeros(len(is_new), bool)
            is_uncertain[is_new] = np.abs(x[slope_indices]) <= 2 * standard_errors
            if not is_uncertain.any():
                return x
            parameters.has_slope_prior[is_uncertain] = parameters.is_regularized[is_uncertain] = True
        self._optimizer.reset_grid()
        if self._model.has_common_slope:
            parameters.is_fixed[slope_indices] = True
            return parameters.replace_slopes(x, is_new, signs)
        magnitudes = np.clip(signs * x[slope_indices], *STARTING_SLOPE_RANGE)
        return parameters.replace_slopes(x, is_new, signs * magnitudes)

    def _fit_once(self, x: Floats) -> MarginalEstimate:
        """Maximize from ``x``, and store the derivatives that the score tests need."""
        optimizer, parameters = self._optimizer, self.parameters
        point, solver = optimizer.maximize(parameters, x, (COARSE_TOLERANCE, TOLERANCE))
        self._gradient = point.gradient
        self._information = compute_group_information(optimizer, parameters, point.x)
        free_indices = np.flatnonzero(solver.compute_free_mask(point))
        covariance = invert_information(self._information[np.ix_(free_indices, free_indices)]).covariance
        if optimizer.is_weighted and covariance is not None:
            products = compute_gradient_covariance(optimizer, parameters, point.x)
            self._sandwich_terms = products, covariance
            covariance = covariance @ products[np.ix_(free_indices, free_indices)] @ covariance
        return optimizer.build_estimate(
            parameters, point, solver, [CovarianceBlock(free_indices, covariance)]
        )

    def _select_tested_parameters(self, estimate: MarginalEstimate) -> Bools:
        """Return the mask of the entries of ``_tested_indices`` that the responses suffice to test."""
        has_responses = self._category_counts[self._anchors].sum(axis=1) >= MIN_TESTED_RESPONSES
        tested_mask = np.tile(has_responses[:, None], self._df)
        if self._df > SLOPE:
            information, _ = self._compute_anchor_information(estimate)
            slope_errors = np.sqrt(np.linalg.inv(information)[:, SLOPE, SLOPE])
            slopes = estimate.x[self._tested_indices[:, SLOPE]]
            tested_mask[:, SLOPE] &= slope_errors < _MAX_RELATIVE_SLOPE_ERROR * np.abs(slopes)
        return tested_mask

    def _select_bank_covariances(self) -> Floats:
        """Return the covariance matrix of each anchor in the bank, over the columns of a parameter table."""
        anchors, parameters = self._anchors, self.parameters
        covariances = self._design.anchor_values.covariances[self._design.bank_indices[anchors]]
        # A polytomous item has no guessing column. The padding refers to a column that is then masked.
        columns = np.arange(parameters.item_indices.shape[1])
        columns = columns + ((columns >= GUESSING) & (parameters.codes.max_scores[anchors, None] > 1))
        columns = np.minimum(columns, covariances.shape[1] - 1)
        selected = covariances[np.arange(len(anchors))[:, None, None], columns[:, :, None], columns[:, None]]
        return mask_matrices(selected, parameters.layout.mask[anchors])

    def _compute_anchor_information(self, estimate: MarginalEstimate) -> tuple[Floats, Floats]:
        """Return the two terms of each anchor's score covariance, as in the module docstring."""
        anchors, df = self._anchors, self._df
        indices = self.parameters.item_indices[anchors]
        bank_covariances = self._select_bank_covariances()

        complete_rows = self._optimizer.last_evaluation.item_information[anchors, :df]
        complete_information = complete_rows[:, :, :df] + 1e-9 * np.eye(df)
        complete_bank_term = complete_rows @ bank_covariances @ complete_rows.mT
        complete_bank_term += (self._optimizer.design_effect - 1) * complete_information
        (free_block,) = estimate.covariances
        if free_block.matrix is None:
            return complete_information, complete_bank_term

        # The Schur complement accounts for the estimation of the free parameters.
        rows, columns, free = self._tested_indices.ravel(), indices.ravel(), free_block.indices
        products, free_inverse = self._sandwich_terms or (None, free_block.matrix)
        cross_terms = self._information[np.ix_(rows, free)] @ free_inverse
        schur = (
            self._information[np.ix_(rows, columns)] - cross_terms @ self._information[np.ix_(free, columns)]
        )
        blocks = schur.reshape(len(anchors), df, *indices.shape).transpose(0, 2, 1, 3)
        information = blocks[np.arange(len(anchors)), np.arange(len(anchors)), :, :df]
        bank_term = (blocks @ bank_covariances @ blocks.mT).sum(axis=1)
        if products is not None:
            contrasts = np.eye(len(products))[rows]
            contrasts[:, free] -= cross_terms
            contrasts = contrasts.reshape(len(anchors), df, -1)
            bank_term += contrasts @ products @ contrasts.mT - information
        # Far from an item's maximum the observed information can vanish, and the step would diverge.
        is_reliable = np.linalg.eigvalsh(information - 0.1 * complete_information)[:, :1, None] > 0
        return (
            np.where(is_reliable, information, complete_information),
            np.where(is_reliable, bank_term, complete_bank_term),
        )

    def _compute_newton_steps(self, estimate: MarginalEstimate, tested_mask: Bools) -> tuple[Floats, Floats]:
        """Return the step that each anchor would take if it were freed, and its covariance without drift.

        An untested parameter has a step of 0 and unit variance.
        """
        information, bank_term = self._compute_anchor_information(estimate)
        inverses = np.linalg.inv(
            mask_matrices(information, tested_mask) + ~tested_mask[:, None] * np.eye(self._df)
        )
        steps = np.matvec(inverses, self._gradient[self._tested_indices] * tested_mask)
        return steps, inverses + inverses @ mask_matrices(bank_term, tested_mask) @ inverses

    def _compute_curve_rmsd(self, initial_x: Floats, current_x: Floats) -> Floats:
        """Return each item's RMS difference in expected score, over the distribution in ``current_x``."""
        parameters, grid = self.parameters, self._optimizer.grid
        (mean, sd), _ = parameters.compute_pooled_moments(current_x)

        def compute_expected_scores(x: Floats) -> Floats:
            return (
                parameters.unpack_vector(x).items.compute_curves(mean + sd * grid.abilities).expected_scores
            )

        differences = compute_expected_scores(initial_x) - compute_expected_scores(current_x)
        return np.sqrt(differences**2 @ grid.prior) / parameters.codes.max_scores

    def _tabulate_anchors(self, current_x: Floats) -> dict[str, object]:
        """Return the columns of ``LinkingResult.anchors`` that describe the anchors' parameters."""
        anchors, bank = self._anchors, self._design.bank
        bank_indices = self._design.bank_indices[anchors]
        table = current_x[self.parameters.gap_table_indices[anchors]]
        slopes, max_scores = table[:, SLOPE], self.parameters.codes.max_scores[anchors]
        intercepts = compute_locations(
            compute_step_intercepts(table[:, INTERCEPT], table[:, FIRST_GAP:], max_scores)
        )
        return {
            "item": [self._item_names[item] for item in anchors],
            "answers": self._category_counts[anchors].sum(axis=1),
            "a": bank.a[bank_indices],
            "b": bank.b[bank_indices],
            "a_now": slopes,
            "b_now": -intercepts / np.where(slopes == 0, np.nan, slopes),
        }

    def _build_result(self, estimate: MarginalEstimate, anchor_table: pd.DataFrame) -> LinkingResult:
        """Combine the estimated ability distribution with the table of drift tests."""
        moments, jacobian = self.parameters.compute_pooled_moments(estimate.x)
        mean, sd = moments.tolist()
        se_mean, se_sd = estimate.propagate_errors(jacobian).tolist()
        new_items = [self._item_names[item] for item in np.flatnonzero(self._is_new)]
        return LinkingResult(mean, sd, se_mean, se_sd, new_items, anchor_table)
