"""The tables of a multiple-group diagnosis."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.standard_errors import StandardErrors
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.profiles import format_profiles
from cutline.display import convert_to_records
from cutline.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class GroupTables:
    """Each group's size and distribution of profiles. The first group is the reference."""

    sizes: pd.DataFrame
    """Each ``group``, its number of ``people``, and its ``share`` of the sample, by any weights."""
    prevalence: pd.DataFrame
    """For each ``group`` and ``attribute``, the proportion of ``masters`` with its ``se``, and its
    ``difference`` from the reference group with ``se_difference``."""
    profiles: pd.DataFrame
    """For each ``group`` and ``profile``, the ``proportion`` with its ``se``."""
    higher_order: pd.DataFrame | None
    """Each ``group``'s rows of `tabulate_higher_order`; None if the distributions are saturated."""

    @classmethod
    def from_fit(
        cls, model: DiagnosisModel, patterns: ResponsePatterns, errors: StandardErrors
    ) -> GroupTables:
        """Tabulate the estimates of a model that has groups.

        Parameters
        ----------
        model, patterns
            The fitted model and its sample.
        errors
            Its standard errors.

        Returns
        -------
        GroupTables
            The tables, each ordered by group.
        """
        names, structure, attributes = model.design.group_names, model.structure, model.q.attributes
        labels = format_profiles(structure.profiles, len(attributes))
        masters = model.parameters.group_proportions @ structure.mastery_indicators
        prevalence, profiles, higher_order = {}, {}, {}
        for name, rates, group, se in zip(
            names, masters, model.parameters.groups, errors.groups, strict=True
        ):
            prevalence[name] = pd.DataFrame(
                {
                    "attribute": attributes,
                    "masters": rates,
                    "se": se.prevalence,
                    "difference": rates - masters[0],
                    "se_difference": se.differences,
                }
            )
            profiles[name] = pd.DataFrame(
                {"profile": labels, "proportion": group.proportions, "se": se.proportions}
            )
            if structure.higher_order:
                higher_order[name] = tabulate_higher_order(model, group.higher_order, se.higher_order)
        people = [len(part.pattern_of_examinee) for part in patterns.groups]
        return cls(
            pd.DataFrame({"group": names, "people": people, "share": patterns.group_shares}),
            _stack_by_group(prevalence),
            _stack_by_group(profiles),
            _stack_by_group(higher_order) if higher_order else None,
        )

    def build_records(self) -> list[dict[str, Any]]:
        """Convert the tables to the JSON field ``groups``.

        Returns
        -------
        list of dict
            Each row of ``sizes``, with ``reference`` and the group's rows of the other tables.
        """
        records = convert_to_records(self.sizes)
        for index, record in enumerate(records):
            record["reference"] = index == 0
            for name in ("prevalence", "profiles", "higher_order"):
                record[name] = None
                if (table := getattr(self, name)) is not None:
                    rows = table[table["group"] == record["group"]]
                    record[name] = convert_to_records(rows.drop(columns="group"))
        return records


def tabulate_higher_order(model: DiagnosisModel, values: Floats, errors: Floats) -> pd.DataFrame:
    """Tabulate one higher-order distribution.

    Parameters
    ----------
    model
        A model with a higher-order structure.
    values
        The free parameters of the distribution.
    errors
        The standard errors of its intercepts and slopes.

    Returns
    -------
    pandas.DataFrame
        Each ``attribute``'s ``slope`` and ``intercept``, with ``se_`` of both.
    """
    assert model.structure.higher_order is not None
    intercepts, slopes = model.structure.higher_order.expand_coefficients(values)
    columns = {"slope": slopes, "se_slope": errors[1], "intercept": intercepts, "se_intercept": errors[0]}
    return pd.DataFrame({"attribute": model.q.attributes, **columns})


def _stack_by_group(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the groups' tables, with a first column ``group``."""
    return pd.concat(tables, names=["group"]).reset_index("group").reset_index(drop=True)
