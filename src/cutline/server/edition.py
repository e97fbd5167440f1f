"""Editions: immutable pairs of a design and its content. An attempt uses one edition from start to end."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from cutline.data.diagnostics import raise_input_errors
from cutline.data.readers.text import read_bytes
from cutline.data.serialization import FilePath, load_document, read_format
from cutline.errors import InputError, format_names, format_suggestion
from cutline.mastery.ability_design import DesignFile, read_test
from cutline.mastery.base import Test
from cutline.mastery.constraints import ItemPool
from cutline.mastery.procedure import Procedure
from cutline.reports.score_report import DEFAULT_VERDICT_LABELS
from cutline.server.content import Content, read_content
from cutline.server.markdown import Image


@dataclass(frozen=True)
class PretestGroup:
    """Unscored items that are assigned and administered together.

    Attributes
    ----------
    items
        The items' names.
    stage
        The bank's testlet into which the group's single item is inserted, or None for a separate page.
    """

    items: tuple[str, ...]
    stage: str | None


class Edition:
    """One version of a served test.

    Parameters
    ----------
    design_bytes
        The unmodified bytes of the design file, of any format version. They are migrated like a file's.
    content_json
        The JSON of the rendered `Content`.

    Attributes
    ----------
    id
        A digest of both parameters. It is computed before migration, so an upgrade does not change it.
    content
        The parsed content.
    bank
        The design's items.
    rules
        The design's procedure.
    stage_of_item
        The stage's name, by the name of each item in the bank.
    skills
        The skills' names, in profile order. Empty unless the test is diagnostic.
    dropped_items
        The items that are no longer scored or administered. Only `apply_corrections` sets any.

    Raises
    ------
    InputError
        If ``design_bytes`` is not a valid design.
    """

    def __init__(self, design_bytes: bytes, content_json: str) -> None:
        self.design_bytes = design_bytes
        self.content_json = content_json
        design_digest = hashlib.sha256(design_bytes).digest()
        self.id = hashlib.sha256(design_digest + content_json.encode()).hexdigest()[:16]
        self.content = Content.model_validate_json(content_json)
        # Corrected copies share this cache, so that a correction does not build the design in a request.
        self._read_test = cache(partial(read_test, design_bytes))
        self.skills: tuple[str, ...] = ()
        if read_format(design_bytes, "a cutline.test file is needed here") == "cutline.test":
            # Building the test loads its kernels, about 70 MB that an export does not need.
            document = load_document(design_bytes, DesignFile)
            self.bank: ItemPool = document.bank.to_bank(design_bytes)
            self.rules: Procedure = document.rules
        else:
            self.bank, self.rules = self.test.bank, self.test.rules
            self.skills = tuple(skill.attribute for skill in self.test.start(0).step.skills)
        bank = self.bank
        self.stage_of_item = {bank.items[index]: stage.name for stage in bank.stages for index in stage.items}
        self.dropped_items: frozenset[str] = frozenset()

    @cached_property
    def test(self) -> Test:
        """The design, which is built and validated on first use."""
        return self._read_test()

    @property
    def pool_id(self) -> str:
        """Identifies the design together with the items that it may administer."""
        return " ".join([self.id, *sorted(self.dropped_items & self.stage_of_item.keys())])

    def is_scored(self, item: str) -> bool:
        """Test whether an item affects the decision.

        Parameters
        ----------
        item
            The name of an item in the content.

        Returns
        -------
        bool
            False for a pretest item and a dropped item.
        """
        return not self.content.items[item].pretest and item not in self.dropped_items

    def get_testlet(self, item: str) -> str:
        """Look up the testlet of a scored or pretest item.

        Parameters
        ----------
        item
            The name of an item in the content.

        Returns
        -------
        str
            The name of the item's passage, or an empty string if it has none.
        """
        name = self.stage_of_item.get(item) or self.content.items[item].testlet
        return name if name in self.content.passages else ""

    def get_verdict_label(self, verdict: str) -> str:
        """Look up the text that a candidate reads for a verdict.

        Parameters
        ----------
        verdict
            A level of the design.

        Returns
        -------
        str
            The content's label, else the default label, else ``verdict`` itself.
        """
        return self.content.verdicts.get(verdict) or DEFAULT_VERDICT_LABELS.get(verdict, verdict)

    @cached_property
    def pretest_groups(self) -> list[PretestGroup]:
        """One group per testlet that is absent from the bank, and one per other pretest item."""
        stages = set(self.stage_of_item.values())
        single_item_groups = []
        items_by_testlet: dict[str, list[str]] = {}
        for name, item in self.content.items.items():
            if not item.pretest or name in self.dropped_items:
                continue
            if item.testlet and item.testlet not in stages:
                items_by_testlet.setdefault(item.testlet, []).append(name)
            else:
                single_item_groups.append(PretestGroup((name,), item.testlet or None))
        return single_item_groups + [PretestGroup(tuple(items), None) for items in items_by_testlet.values()]


def read_edition(test_path: FilePath, content_path: FilePath) -> tuple[Edition, dict[str, Image]]:
    """Read a design and its content, and validate them against each other.

    Parameters
    ----------
    test_path
        The file that ``design`` saved.
    content_path
        The TOML content file.

    Returns
    -------
    edition : Edition
        The edition of the two files.
    images : dict of str to Image
        The content's images, by digest.

    Raises
    ------
    InputError
        If either file is invalid, or their items, maximum scores, testlets or verdicts do not match.
    """
    design_bytes = read_bytes(Path(test_path), str(test_path))
    content, images = read_content(content_path)
    try:
        edition = Edition(design_bytes, content.model_dump_json())
        edition.test.start(0)
    except InputError:
        read_test(test_path)  # Raises the same error, with the path in its message.
        raise
    mismatches = [
        *_find_missing_items(edition),
        *_find_passage_mismatches(edition),
        *_find_item_mismatches(edition),
        *_find_score_mismatches(edition),
        *_find_setting_mismatches(edition),
    ]
    raise_input_errors([f"{content_path}: {mismatch}" for mismatch in mismatches])
    return edition, images


def _list_offered_items(edition: Edition) -> dict[str, list[str]]:
    """Return the names of the items that the design can administer, by stage name."""
    bank = edition.test.bank
    return {
        stage.name: [bank.items[index] for index in item_indices]
        for stage, item_indices in zip(bank.stages, edition.test.tables.offered_items, strict=True)
    }


def _find_missing_items(edition: Edition) -> Iterator[str]:
    """Yield a message for each item that the design can administer and the content lacks."""
    unmatched_names = [name for name in edition.content.items if name not in edition.stage_of_item]
    for names in _list_offered_items(edition).values():
        for name in names:
            if name not in edition.content.items:
                remedy = format_suggestion(name, unmatched_names) or " Add it."
                yield f"the bank's item {name!r} is missing.{remedy}"


def _find_passage_mismatches(edition: Edition) -> Iterator[str]:
    """Yield a message for each testlet without a passage, and each passage without a testlet."""
    content = edition.content
    testlets = {item.testlet for item in content.items.values() if item.pretest and item.testlet}
    for stage, names in _list_offered_items(edition).items():
        if names and names != [stage]:  # The stage of a standalone item has the item's name.
            testlets.add(stage)
    for name in sorted(testlets):
        if not content.passages.get(name):
            yield f"testlet {name!r} has no passage. Add it under [passages]."
    valid_names = testlets | set(edition.stage_of_item.values())
    for name in content.passages:
        if name not in valid_names:
            remedy = format_suggestion(name, valid_names) or " Delete it."
            yield f"passage {name!r} belongs to no testlet.{remedy}"


def _find_item_mismatches(edition: Edition) -> Iterator[str]:
    """Yield a message for each item whose ``pretest`` or ``testlet`` field contradicts the bank."""
    for name, item in edition.content.items.items():
        stage = edition.stage_of_item.get(name)
        if item.pretest:
            if stage is not None:
                yield f"pretest item {name!r} is in the bank, which scores it. Remove one or the other."
        elif stage is None:
            suggestion = format_suggestion(name, set(edition.test.bank.items) - set(edition.content.items))
            yield f"item {name!r} is not in the bank.{suggestion or ' Delete it, or set pretest = true.'}"
        elif item.testlet not in ("", stage):
            yield f"the bank does not assign item {name!r} to testlet {item.testlet!r}. Delete that line."


def _find_score_mismatches(edition: Edition) -> Iterator[str]:
    """Yield a message for each item whose maximum score differs from that of its model."""
    bank = edition.test.bank
    model_name = "diagnosis" if edition.skills else "bank"
    for name, max_score in zip(bank.items, bank.codes.max_scores.tolist(), strict=True):
        item = edition.content.items.get(name)
        if item is not None and not item.pretest and item.max_score != max_score:
            remedy = "Give the key's answers scores up to that"
            if item.selection_rule:
                remedy = f"Set max_score = {max_score} to rescale its points"
            yield (
                f"item {name!r} has a maximum score of {item.max_score}, but the {model_name} scores it from"
                f" 0"
                f" to {max_score}. {remedy}, or fit the {model_name} to responses that are scored as here."
            )


def _find_setting_mismatches(edition: Edition) -> Iterator[str]:
    """Yield a message for each oversized pretest testlet, and each unknown verdict or skill."""
    content = edition.content
    for group in edition.pretest_groups:
        if 0 < content.pretest_items < len(group.items):
            yield (
                f"pretest_items is {content.pretest_items}, so the pretest testlet of"
                f" {format_names(group.items)} would never be administered. Raise pretest_items to"
                f" {len(group.items)}."
            )
    levels = () if edition.skills else edition.test.rules.levels
    for name in content.verdicts:
        if name not in levels:
            remedy = f"Its verdicts are {format_names(levels)}." if levels else "Delete [verdicts]."
            yield f"the test has no verdict {name!r}. {remedy}"
    for name in content.skills:
        if name not in edition.skills:
            remedy = (
                f"Its skills are {format_names(edition.skills)}." if edition.skills else "Delete [skills]."
            )
            yield f"the test has no skill {name!r}. {remedy}"
