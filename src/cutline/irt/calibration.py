"""The result of a calibration."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pandas as pd

from cutline.data.responses import Responses
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.irt.bank import Bank
from cutline.irt.formats.json import save_bank
from cutline.irt.guessing import GuessingEvidence
from cutline.irt.linking import LinkingResult
from cutline.irt.models.base import ItemModel
from cutline.irt.models.priors import Priors
from cutline.irt.models.registry import get_item_model
from cutline.irt.thresholds import name_step_columns
from cutline.numerics.arrays import Floats
from cutline.numerics.convergence import Convergence
from cutline.numerics.information_criteria import InformationCriteria


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(InformationCriteria, Result):
    """A calibrated bank, with standard errors, fit statistics and diagnostics.

    Attributes
    ----------
    bank
        The estimated parameters. With anchors, the existing bank followed by the new items.
    responses
        The scored responses that were fitted, without their groups and weights. They are not saved.
    model
        The name of the item model.
    priors
        The priors that applied.
    items
        One row per item: ``item, testlet, a, b, c, se_a, se_b, se_c, answers, flag``. With polytomous
        items it also has the thresholds ``b1, b2, ...`` and ``se_b1, se_b2, ...``, and ``b`` is their mean.
    testlets
        One row per testlet: ``testlet, items, variance, se, flag``.
    se_ability_variance
        The standard error of `ability_variance`. It is NaN where that variance is fixed: with anchors, or
        with one population and free slopes.
    log_likelihood
        The marginal log-likelihood, without the priors. With sampling weights it is the weighted sum.
    log_prior
        The log-density of the priors at the estimates, including the pseudo-responses of empty categories.
    n_persons
        The number of examinees with at least one response.
    n_parameters
        The number of estimated parameters.
    convergence
        The termination record of the optimizer.
    nodes
        The number of nodes of the final ability grid.
    warnings
        The messages that were emitted as `CutlineWarning`.
    link
        With anchors, the group's ability distribution on the bank's scale and the drift tests.
    guessing
        The evidence, if the model is the 2PL and the responses show guessing; otherwise None.
    dichotomous_model
        The name of the model of the items that are scored 0 or 1.
    groups
        One row per group, the reference first: ``group, n_persons, share, mean, sd, variance, se_mean,
        se_sd, se_variance``. It has no rows for one population. The bank has the pooled distribution.
    examinee_groups, examinee_weights
        The group and the sampling weight of each examinee of ``responses``; None if there are none.
    group_column
        The header of the column that held the groups, if any.
    groups_inferred
        Whether the groups are cohorts that were inferred from the items administered.
    effective_sample_size
        With sampling weights, the equivalent number of equally weighted examinees; otherwise None.
    """

    bank: Bank
    responses: Responses
    model: str
    priors: Priors
    items: pd.DataFrame
    testlets: pd.DataFrame
    se_ability_variance: float
    log_likelihood: float
    log_prior: float
    n_persons: int
    n_parameters: int
    convergence: Convergence
    nodes: int
    warnings: tuple[str, ...]
    link: LinkingResult | None = None
    guessing: GuessingEvidence | None = None
    dichotomous_model: str | None = None
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    examinee_groups: pd.Categorical | None = None
    examinee_weights: Floats | None = None
    group_column: str | None = None
    groups_inferred: bool = False
    effective_sample_size: float | None = None

    @property
    def is_weighted(self) -> bool:
        """Whether the examinees have sampling weights."""
        return self.effective_sample_size is not None

    @property
    def grouped_responses(self) -> Responses:
        """``responses``, with ``examinee_groups`` as their groups."""
        return replace(self.responses, groups=self.examinee_groups)

    @property
    def aic(self) -> float:
        """Akaike's information criterion; lower is better. NaN under sampling weights."""
        return math.nan if self.is_weighted else super().aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion; lower is better. NaN under sampling weights."""
        return math.nan if self.is_weighted else super().bic

    @property
    def item_model(self) -> ItemModel:
        """The model that ``model`` and ``dichotomous_model`` name."""
        return get_item_model(self.model, self.dichotomous_model)

    @property
    def converged(self) -> bool:
        """Whether the optimizer met its convergence criterion."""
        return self.convergence.converged

    @property
    def ability_variance(self) -> float:
        """The variance of the bank's ability distribution."""
        return self.bank.ability_sd**2

    @property
    def _sample_size(self) -> int:
        """The sample size of the BIC."""
        return self.n_persons

    def table(self) -> pd.DataFrame:
        """Build the bank's table, with standard errors, response counts and flags.

        Returns
        -------
        pandas.DataFrame
            One row per item. `read_bank` accepts it. With anchors, ``pilot_size`` is the size of the sample
            that defined the scale, which the response counts no longer imply.
        """
        record = self.items[
            ["se_a", *name_step_columns(self.bank.thresholds, "se_"), "se_c", "answers", "flag"]
        ]
        parameters = replace(self.bank, sampling_errors=None).table().join(record)
        errors = self.bank.sampling_errors
        if self.link is not None and errors and errors.sample_size:
            parameters["pilot_size"] = errors.sample_size
        return parameters.join(self.bank.table().drop(columns=parameters.columns, errors="ignore"))

    def save(self, path: FilePath) -> None:
        """Save the bank and the record of its calibration as versioned JSON.

        Parameters
        ----------
        path
            The output file.
        """
        save_bank(self.bank, path, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to the structure that ``--json`` prints.

        Returns
        -------
        dict
            The estimates and fit statistics, with each table as a list of records.
        """
        link = None
        if self.link is not None:
            link = vars(self.link) | {"anchors": convert_to_records(self.link.anchors)}
        items = convert_to_records(self.items)
        if self.item_model.is_polytomous or not self.bank.is_dichotomous:
            thresholds, max_scores = self.bank.thresholds, self.bank.max_scores
            for row, record in enumerate(items):
                record["thresholds"] = thresholds[row, : max_scores[row]].tolist()
        return {
            "model": self.model,
            "dichotomous_model": self.dichotomous_model,
            "log_likelihood": self.log_likelihood,
            "log_prior": self.log_prior,
            "aic": self.aic,
            "bic": self.bic,
            "n_persons": self.n_persons,
            "n_parameters": self.n_parameters,
            "converged": self.converged,
            "nodes": self.nodes,
            "convergence": asdict(self.convergence),
            "priors": asdict(self.priors),
            "ability_variance": self.ability_variance,
            "se_ability_variance": self.se_ability_variance,
            "correlations": [[1.0]],
            "items": items,
            "testlets": convert_to_records(self.testlets),
            "groups": convert_to_records(self.groups),
            "group_column": self.group_column,
            "groups_inferred": self.groups_inferred,
            "effective_sample_size": self.effective_sample_size,
            "link": link,
            "guessing": self.guessing and asdict(self.guessing),
            "set_aside": list(self.bank.set_aside),
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        """Build the printed form of the result. With anchors, the item table lists only the new items.

        Returns
        -------
        list
            Paragraphs and tables, in display order.
        """
        model = self.item_model
        title = f"{model.display_name} testlet" if len(self.testlets) else model.display_name
        status = "Converged" if self.converged else "DID NOT CONVERGE"
        sections: list[str | pd.DataFrame] = [
            f"{title} model: {len(self.bank):,} items, {self.n_persons:,} people."
            f" {status} in {self.convergence.iterations} iterations.",
            self._describe_likelihood(),
        ]
        items, link = self.items, self.link
        if link is not None:
            items = items[items["item"].isin(link.new_items)]
            sections += [
                f"Linked by {len(link.anchors):,} anchors, of which {len(link.drifted):,} drifted. On the"
                f" bank's scale these people have mean {link.mean:.3f} (SE {link.se_mean:.3f}) and SD"
                f" {link.sd:.3f} (SE {link.se_sd:.3f}).",
                link.anchors.sort_values("statistic", ascending=False),
                f"New items: {len(items):,}.",
            ]
        elif model.has_common_slope:
            sections.append(
                f"Ability variance {self.ability_variance:.3f} (SE {self.se_ability_variance:.3f})."
            )
        if len(self.groups):
            sections += [self.describe_groups(), self.groups.drop(columns=["variance", "se_variance"])]
        unused_columns = [*(name, f"se_{name}") for name in "abc" if name not in model.reported_parameters]
        if not self.bank.is_dichotomous:
            unused_columns += ["b", "se_b"]
        for table in (self.testlets, items.drop(columns=unused_columns)):
            if len(table):
                sections.append(table.loc[:, (table != "").any()])
        return sections

    def describe_groups(self) -> str:
        """State what the groups are, what defines the scale, and which distribution the bank has.

        Returns
        -------
        str
            A paragraph; empty for one population.
        """
        if self.groups.empty:
            return ""
        origin = "cohorts, inferred from the items that they saw," if self.groups_inferred else "groups"
        text = f"The {len(self.groups)} {origin} share all item parameters."
        if self.link is None:
            text += (
                f" The reference, {self.groups['group'].iloc[0]!r}, has mean 0. All groups pooled have mean"
                f" {self.bank.ability_mean:z.3f} and SD {self.bank.ability_sd:.3f}."
            )
        return text + " Scores and tests use one distribution for everyone, whatever their group."

    def _describe_likelihood(self) -> str:
        """Return the summary's paragraph on the log-likelihood."""
        text = f"{self.log_likelihood:.3f} with {self.n_parameters:,} parameters"
        if not self.is_weighted:
            return f"Log-likelihood {text}; AIC {self.aic:.1f}, BIC {self.bic:.1f}."
        return (
            f"Weighted log-likelihood {text}; AIC and BIC do not apply. Standard errors are sandwich"
            f" estimates,"
            f" and the effective sample size is {self.effective_sample_size:,.0f}."
        )
