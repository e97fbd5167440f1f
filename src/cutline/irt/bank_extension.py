"""Extension of a bank: matching of anchors by name, and merging of new estimates into the bank."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import ConfigDict

from cutline.data import serialization
from cutline.data.headers import match_names
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names, format_suggestion
from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.irt.estimate_tables import get_thresholds
from cutline.irt.flags import FLAG_SEPARATOR, find_withheld_items
from cutline.irt.formats.json import BankFile, DesignFileHeader, PartialJointDesignFile, read_bank
from cutline.irt.formats.table_source import load_bank_table
from cutline.irt.linking import MIN_ANCHOR_COUNT, LinkingResult
from cutline.irt.thresholds import name_step_columns
from cutline.numerics.arrays import Ints

MAX_LINKED_ITEMS = 1_500
"""The limit on anchors plus new items in one calibration. The bank itself may be larger."""
RECOMMENDED_ANCHOR_COUNT = 5
_RECORD_HEADERS = frozendict(
    se_a=("sea", "ase"), se_b=("seb", "bse"), se_c=("sec", "cse"), answers=("answers",)
)
"""The numeric columns of a calibration record, with their accepted normalized headers."""


class _DesignFileStub(DesignFileHeader):
    """A saved test, which has no record of its bank's calibration."""

    model_config = ConfigDict(extra="ignore")


@dataclass(frozen=True, eq=False)
class AnchorBank:
    """A bank that supplies anchors, with the record of its calibration.

    Parameters
    ----------
    bank
        The item parameters.
    record
        The columns ``se_a, se_b, se_c, answers, flag`` and any ``se_b1, se_b2, ...``, indexed by item in the
        bank's order. Unknown numbers are NaN, and an unknown flag is empty.
    """

    bank: Bank
    record: pd.DataFrame

    @classmethod
    def read_source(cls, source: Source, reading: Reading | None) -> Self:
        """Read a bank and any standard errors, response counts and flags that accompany it.

        Parameters
        ----------
        source
            A `Bank`, a `Calibration`, a mastery test, the saved file of one, or a table of item parameters.
        reading
            The options for reading a table.

        Returns
        -------
        AnchorBank
            The bank and its record.

        Raises
        ------
        InputError
            If ``source`` is not a valid bank.
        """
        bank = read_bank(source, reading)
        step_headers = {name: (name.replace("_", ""),) for name in name_step_columns(bank.thresholds, "se_")}
        headers = {**step_headers, **_RECORD_HEADERS}
        table = pd.DataFrame()
        if isinstance(source, Calibration):
            table = source.items
        elif serialization.is_saved_file(source):
            document = serialization.load_document(source, BankFile, _DesignFileStub, PartialJointDesignFile)
            calibration = getattr(document, "calibration", None) or {}
            table = pd.DataFrame(calibration.get("items", []))
        elif not isinstance(getattr(source, "bank", source), Bank):
            table = _read_record_columns(source, reading or Reading(), headers)
        table = table.reindex(columns=["item", *headers, "flag"])
        table = table.drop_duplicates("item").set_index("item").reindex(list(bank.items))
        bank_table = bank.table()
        record: dict[str, ArrayLike] = {"flag": table["flag"].astype(object).fillna("").astype(str)}
        for name in headers:
            values = pd.to_numeric(table[name], errors="coerce").to_numpy(float)
            record[name] = np.where(np.isnan(values), bank_table.get(name, np.nan), values)
        if not bank.is_dichotomous:
            record["se_b"] = np.where(bank.max_scores == 1, record["se_b1"], record["se_b"])
        return cls(bank, pd.DataFrame(record, table.index, [*headers, "flag"]))

    @property
    def has_link_flags(self) -> bool:
        """Whether the record is that of a calibration with anchors."""
        return any("anchor" in flags.split(FLAG_SEPARATOR) for flags in self.record["flag"])

    def match_items(
        self, responses: Responses, testlet_of_item: Mapping[str, str]
    ) -> tuple[Responses, dict[str, str]]:
        """Give each anchor the name and the testlet that it has in the bank.

        Parameters
        ----------
        responses
            The responses to anchors and new items.
        testlet_of_item
            The declared testlet of each item of ``responses``; absent or empty for none.

        Returns
        -------
        responses : Responses
            The responses with the anchors renamed.
        testlet_of_item : dict
            The testlet of every item, by its new name.

        Raises
        ------
        InputError
            If an anchor's declared testlet differs from the bank's, or two items match one anchor.
        """
        bank = self.bank
        matched_testlets: dict[str, str] = {}
        for item, anchor in zip(responses.items, match_names(responses.items, bank.items), strict=True):
            declared_testlet = testlet_of_item.get(item, "")
            testlet = bank.testlets[bank.position[anchor]] if anchor else declared_testlet
            if declared_testlet and declared_testlet != testlet:
                bank_role = f"in testlet {testlet!r}" if testlet else "a stand-alone item"
                raise InputError(
                    f"testlets assigns anchor {item!r} to testlet {declared_testlet!r}, but in the bank it is"
                    f" {bank_role}. An anchor keeps its testlet; correct the testlet list."
                )
            name = anchor or item
            if name in matched_testlets:
                raise InputError(f"Two items in {responses.source} match anchor {anchor!r}. Rename one.")
            matched_testlets[name] = testlet
        return replace(responses, items=tuple(matched_testlets)), matched_testlets

    def locate_anchors(self, responses: Responses) -> Ints:
        """Find the anchors among the items, and check that they can define a link.

        Parameters
        ----------
        responses
            The responses, with item names from `match_items`.

        Returns
        -------
        numpy.ndarray
            The index in the bank of each item; -1 for a new item.

        Raises
        ------
        InputError
            If there are too few anchors or too many items, the bank is not on a logit scale, or an anchor
            has an upper asymptote below 1.
        """
        bank = self.bank
        bank_indices = np.array([bank.position.get(item, -1) for item in responses.items], int)
        anchor_indices = bank_indices[bank_indices >= 0]
        if len(anchor_indices) < MIN_ANCHOR_COUNT:
            new_items = [item for item in responses.items if item not in bank.position]
            suggestion = format_suggestion(new_items[0], bank.items) if new_items else ""
            raise InputError(
                f"{responses.source} has responses to {len(anchor_indices)} of the bank's items, but linking"
                f" requires at least {MIN_ANCHOR_COUNT} anchors. Anchors are matched by name; the bank has"
                f" {format_names(bank.items, 3)}.{suggestion}"
            )
        if len(bank_indices) > MAX_LINKED_ITEMS:
            raise InputError(
                f"{responses.source} has {len(bank_indices):,} items, but the limit with anchors is"
                f" {MAX_LINKED_ITEMS:,}. Add the new items in several calibrations."
            )
        if abs(bank.ability_mean) > 10 or not 0.2 <= bank.ability_sd <= 5:
            raise InputError(
                f"anchors has ability_mean {bank.ability_mean:g} and ability_sd {bank.ability_sd:g}. Anchors"
                " must be on a logit scale, with a mean within ±10 and an SD from 0.2 to 5. Rescale the bank."
            )
        for item, max_score in zip(responses.items, responses.max_scores.tolist(), strict=True):
            if item in bank.position and max_score != (expected := bank.max_scores[bank.position[item]]):
                raise InputError(
                    f"Anchor {item!r} has the maximum score {max_score} in {responses.source}, but {expected}"
                    " in the bank. Spell its name as the bank does or, if it is scored differently, rename"
                    " it."
                )
        if unsupported := [bank.items[index] for index in anchor_indices if bank.upper[index] < 1]:
            raise InputError(
                f"Anchor {format_names(unsupported)} has an upper asymptote below 1, which calibration does"
                " not support. Exclude it from the responses (--leave-out)."
            )
        return bank_indices

    def merge_item_table(
        self,
        fitted_items: pd.DataFrame,
        link: LinkingResult,
        update_drifted: bool,
        retired_items: Sequence[str],
    ) -> pd.DataFrame:
        """Build the item table of the extended bank.

        Parameters
        ----------
        fitted_items
            The item table of the fixed-anchor fit.
        link
            The drift tests.
        update_drifted
            Whether drifted anchors take their values from ``fitted_items``.
        retired_items
            The new items that get the flag ``retired``, which withholds them.

        Returns
        -------
        pandas.DataFrame
            The bank's items followed by the new ones, with the columns of ``Calibration.items``.
        """
        bank = self.bank
        fitted_items = fitted_items.set_index("item")
        columns: dict[str, object] = {"testlet": bank.testlets, "a": bank.a, "b": bank.b, "c": bank.c}
        columns |= name_step_columns(bank.thresholds)
        table = pd.DataFrame(columns, self.record.index).join(self.record.fillna({"answers": 0}))
        step_count = max(bank.thresholds.shape[1], get_thresholds(fitted_items).shape[1])
        table, fitted_items = (_align_step_columns(part, step_count) for part in (table, fitted_items))
        if update_drifted:
            updated_items = fitted_items.loc[link.drifted]
            table.loc[link.drifted] = updated_items.fillna({"se_a": table["se_a"]})
        link_flags = np.where(link.anchors["drifted"], "updated" if update_drifted else "drifted", "anchor")
        link_flag_of_item = dict(zip(link.anchors["item"], link_flags.tolist(), strict=True))
        table["flag"] = [
            _update_link_flag(flags, link_flag_of_item.get(str(item), ""))
            for item, flags in table["flag"].items()
        ]
        new_items = fitted_items[~fitted_items.index.isin(bank.items)]
        new_items["flag"] = [
            _update_link_flag(flags, "retired" if item in retired_items else "")
            for item, flags in new_items["flag"].items()
        ]
        return pd.concat((table, new_items)).astype({"answers": int}).rename_axis("item").reset_index()

    def build_extended_bank(
        self,
        items: pd.DataFrame,
        testlets: pd.DataFrame,
        link: LinkingResult,
        responses: Responses,
        model: str,
    ) -> Bank:
        """Build the bank that contains both the existing items and the new ones.

        Parameters
        ----------
        items
            The result of `merge_item_table`.
        testlets
            The table of the new testlets.
        link
            The drift tests.
        responses
            The responses to all items. Those absent from ``items`` are recorded as set aside.
        model
            The name of the model of the new items.

        Returns
        -------
        Bank
            The extended bank, with the ability distribution of the existing one.
        """
        bank = self.bank
        new_item_count = len(items) - len(bank)
        # Where `bank.withheld` disagrees with the recorded flags, the user edited it. Those edits persist,
        # except that new drift withholds a released item again.
        previously_flagged = set(find_withheld_items(self.record.reset_index()))
        released_by_user = previously_flagged - {*bank.withheld, *link.drifted}
        withheld_by_user = set(bank.withheld) - previously_flagged
        withheld = withheld_by_user | (set(find_withheld_items(items)) - released_by_user)
        new_variances = dict(zip(testlets["testlet"], testlets["variance"], strict=True))
        new_marks = {item: responses.marks[item] for item in link.new_items if item in responses.marks}
        return Bank.of(
            items["a"],
            c=items["c"],
            upper=np.append(bank.upper, np.ones(new_item_count)),
            thresholds=get_thresholds(items),
            model=[*bank.families, *[model] * new_item_count],
            marks={**new_marks, **bank.marks},
            items=items["item"].tolist(),
            testlets=items["testlet"].tolist(),
            testlet_variances=new_variances | dict(bank.testlet_variances),
            content=[*bank.content, *[""] * new_item_count],
            ability_mean=bank.ability_mean,
            ability_sd=bank.ability_sd,
            set_aside=sorted({*bank.set_aside, *responses.items} - set(items["item"])),
            withheld=[item for item in items["item"] if item in withheld],
        )


def _align_step_columns(items: pd.DataFrame, step_count: int) -> pd.DataFrame:
    """Give an item table the columns of ``Calibration.items`` for a bank with ``step_count`` steps."""
    step_names: list[str] = []
    if step_count > 1:
        step_names = [f"{prefix}b{step}" for prefix in ("", "se_") for step in range(1, step_count + 1)]
        if "b1" not in items:
            items = items.assign(b1=items["b"], se_b1=items["se_b"])
    return items.reindex(
        columns=["testlet", "a", "b", "c", "se_a", "se_b", "se_c", *step_names, "answers", "flag"]
    )


def _read_record_columns(
    source: Source, reading: Reading, headers_by_name: Mapping[str, tuple[str, ...]]
) -> pd.DataFrame:
    """Read the item names and any record columns of a bank table, with ``se_a`` on the logistic metric."""
    table = load_bank_table(source, reading).table
    columns: dict[str, object] = {"item": table.items}
    for name, headers in headers_by_name.items():
        if matches := table.find_columns(headers):
            columns[name] = table.read_numbers(matches[0], np.nan) * (reading.metric if name == "se_a" else 1)
    if matches := table.find_columns(("flag",)):
        columns["flag"] = table.read_text(matches[0])
    return pd.DataFrame(columns)


def _update_link_flag(flags: str, link_flag: str) -> str:
    """Replace the flag of an earlier link by ``link_flag``. ``drifted`` persists until a new drift test."""
    obsolete_flags = {"anchor", "updated", "drifted"} if link_flag else {"anchor", "updated"}
    retained_flags = [flag for flag in flags.split(FLAG_SEPARATOR) if flag not in obsolete_flags]
    return FLAG_SEPARATOR.join(filter(None, [link_flag, *retained_flags]))


def generate_link_warnings(link: LinkingResult, update_drifted: bool) -> Iterator[str]:
    """Describe drifted anchors, and links that have too few stable anchors.

    Parameters
    ----------
    link
        The drift tests.
    update_drifted
        Whether drifted anchors took their new values.

    Yields
    ------
    str
        A warning message.
    """
    anchor_count, drifted = len(link.anchors), link.drifted
    if drifted and update_drifted:
        yield f"These anchors have drifted: {format_names(drifted)}. The bank now has the new values."
    elif drifted:
        yield (
            f"These anchors have drifted: {format_names(drifted)}. The bank keeps the old values, and no test"
            " gives these items. Take the new values with update_drifted (--update-drifted)."
        )
    stable_count = anchor_count - len(drifted)
    if 3 * len(drifted) > anchor_count:
        yield (
            f"{len(drifted)} of {anchor_count} anchors drifted, too many to be sure which ones moved. Do not"
            " trust this link: check the keys, the item names and the bank's scale."
        )
    elif stable_count < RECOMMENDED_ANCHOR_COUNT:
        yield (
            f"Only {stable_count} anchors hold the scale, so any error in them shifts every new item."
            f" Use at least {RECOMMENDED_ANCHOR_COUNT}."
        )
