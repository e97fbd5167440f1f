"""Recognize column headers, and match names between inputs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

_EXAMINEE_NOUNS = (
    "person", "student", "candidate", "examinee", "respondent", "participant", "subject", "learner",
    "pupil", "testtaker", "user", "case",
)  # fmt: skip
EXAMINEE_ID_WORDS = (
    "person", "id", "pid", "sid", "uid", "idstud", "cntstuid",
    *(noun + suffix for suffix in ("id", "no", "nr", "number", "code") for noun in _EXAMINEE_NOUNS),
    *_EXAMINEE_NOUNS[1:], "username", "idnumber", "email", "emailaddress",
    "name", "studentname", "candidatename", "fullname", "responseid",
)  # fmt: skip
"""The normalized headers of an id column, in order of precedence."""
ITEM_WORDS = (
    "item", "itemid", "itemname", "itemcode", "items", "question", "questionid", "itemno", "itemnumber",
    "questionnumber", "problemid",
)  # fmt: skip
RESPONSE_WORDS = ("resp", "response", "answer", "score", "correct", "iscorrect", "scored", "value")
TESTLET_WORDS = ("testlet", "testletid", "itemfamily", "passage")
KEY_WORDS = ("key", "answerkey", "correctanswer", "rightanswer", "correct", "answer", "solution")
ATTRIBUTE_WORDS = tuple(
    noun + suffix
    for noun in ("attribute", "skill", "kc", "knowledge", "knowledgecomponent", "concept")
    for suffix in ("", "s", "id", "ids", "name", "names", "code", "codes")
)
FREQUENCY_WORDS = ("freq", "frequency", "frequencies", "count", "counts", "n", "obs", "observed", "ncases")
HEADER_WORDS = frozenset((*EXAMINEE_ID_WORDS, *ITEM_WORDS))
"""The normalized headers that identify their row as the header row."""
_COVARIATE_WORDS = frozenset(EXAMINEE_ID_WORDS) | {
    "total", "totalscore", "sum", "sumscore", "score", "rawscore", "percent", "grade", "pass", "passed",
    "age", "sex", "gender", "female", "male", "group", "class", "school", "country", "booklet", "form",
    "weight", "date", "time", "duration", "notes", "comment", "comments", "remark", "remarks",
    "firstname", "lastname", "surname",
}  # fmt: skip
_COVARIATE_PATTERN = re.compile(
    r"(?<![a-z])(group|grp|cohort|sex|gender|race|ethnic[a-z]*|country|cnt|region|site|cent(er|re)|school"
    r"|class|lang(uage)?|year|wave|strat(um|a)|cluster|booklet|form|condition|treatment|age|total|sum|wt|w)s?"
    r"(?![a-z])|weight|wgt|stuwt"
)
_ITEM_PATTERN = re.compile(
    r"\d|item|question|essay|task|problem|part|open|writ|rubric|constructed|poly|^cr$", re.IGNORECASE
)
IMPORT_ID_PATTERN = re.compile(r"""\{["']ImportId["']: ?["'](?P<name>[^"']*)""")
"""A cell of the third header row of a Qualtrics export."""
_ROW_NAMES_PATTERN = re.compile(r"|unnamed: 0|\.\.\.1|rownames?|row\.names", re.IGNORECASE)


def normalize_name(name: str) -> str:
    """Normalize the whitespace and Unicode form of a header, item name or id.

    Parameters
    ----------
    name
        The text of a cell.

    Returns
    -------
    str
        NFC text with single spaces, no byte-order mark, and no apostrophe before a formula prefix.
    """
    name = " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())
    return name[1:] if name.startswith(("'=", "'+", "'-", "'@")) else name


@lru_cache(maxsize=4096)
def normalize_header(name: str) -> str:
    """Reduce a header to the form that the word lists of this module use.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    str
        Its case-folded letters and digits: ``"Student ID"`` gives ``"studentid"``.
    """
    return re.sub(r"[\W_]+", "", name.casefold())


def find_columns(names: Sequence[str], words: Collection[str]) -> list[int]:
    """Find the columns whose normalized header is one of ``words``.

    Parameters
    ----------
    names
        The headers of a table.
    words
        Normalized headers, in order of precedence.

    Returns
    -------
    list of int
        Column indices, sorted by the precedence of their headers.
    """
    indices = [index for index, name in enumerate(names) if normalize_header(name) in words]
    return sorted(indices, key=lambda index: list(words).index(normalize_header(names[index])))


def is_covariate_header(name: str) -> bool:
    """Test whether a header denotes an examinee variable, such as an id, age or total score.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    bool
        True for a listed word, or the Item Response Warehouse's prefix ``cov_``.
    """
    return normalize_header(name) in _COVARIATE_WORDS or name.casefold().startswith("cov_")


def is_item_header(name: str) -> bool:
    """Test whether a header is typical of an item.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    bool
        True if it contains a digit, or a word such as ``essay`` or ``task``.
    """
    return bool(_ITEM_PATTERN.search(name))


def is_item_word(name: str) -> bool:
    """Test whether a header consists of a word for an item and an optional number.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    bool
        True for ``essay`` or ``Task 2``, but not for ``essay_minutes``.
    """
    return bool(_ITEM_PATTERN.fullmatch(normalize_header(name).rstrip("0123456789")))


def mentions_covariate(name: str) -> bool:
    """Test whether a header contains a word for a group or a weight, as ``age_group`` and ``TOTWGT`` do.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    bool
        True if it does, unless it is a question's text, or is numbered like ``W1`` and ``form_a_3``.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    is_item_label = re.fullmatch(r"w\d+|.+[\W_]\D*\d+", words)
    return len(words.split()) <= 3 and not is_item_label and bool(_COVARIATE_PATTERN.search(words))


def is_row_names_header(name: str) -> bool:
    """Test whether a header is one that R or pandas gives to its column of row names.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    bool
        True for an empty header, ``Unnamed: 0``, ``...1``, ``rowname``, ``rownames`` or ``row.names``.
    """
    return bool(_ROW_NAMES_PATTERN.fullmatch(name))


def match_names(names: Sequence[str], known_names: Sequence[str]) -> list[str | None]:
    """Match names exactly, or else by `fold_name` where that identifies one known name.

    Parameters
    ----------
    names
        The names to look up.
    known_names
        The names to match against.

    Returns
    -------
    list of str or None
        For each of ``names``, its spelling in ``known_names``, or None if there is no unique match.
    """
    exact_names = set(known_names)
    if exact_names.issuperset(names):
        return list(names)
    folded_names = [fold_name(name) for name in known_names]
    counts = Counter(folded_names)
    name_of_folded = {
        folded: name for folded, name in zip(folded_names, known_names, strict=True) if counts[folded] == 1
    }
    return [name if name in exact_names else name_of_folded.get(fold_name(name)) for name in names]


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """Remove the differences of case and separator that other programs introduce into names.

    R and SPSS turn ``Item 1`` into ``Item.1`` and ``Item_1``, and pandas turns ``7`` into ``7.0``.

    Parameters
    ----------
    name
        An item or column name.

    Returns
    -------
    str
        A comparison key. Separators are unified, not deleted, so ``Q1.1`` and ``Q11`` remain different.
    """
    return re.sub(r"(?<=\w)[ ._-](?=\w)", " ", strip_zero_decimal(normalize_name(name)).casefold())


def strip_zero_decimal(name: str) -> str:
    """Undo the conversion of an integer name to floating point.

    Parameters
    ----------
    name
        An item or testlet name.

    Returns
    -------
    str
        ``"7"`` for ``"7.0"``; any other form unchanged.
    """
    return re.sub(r"^(\d+)\.0$", r"\1", name)


def generate_names(count: int, prefix: str = "", first: int = 1) -> tuple[str, ...]:
    """Generate consecutively numbered names, such as ``item1``, ``item2``.

    Parameters
    ----------
    count
        The number of names.
    prefix
        The text before each number.
    first
        The first number.

    Returns
    -------
    tuple of str
        The names in ascending order.
    """
    return tuple(f"{prefix}{number}" for number in range(first, first + count))


def are_row_numbers(names: Sequence[str]) -> bool:
    """Test whether names only number their rows.

    Parameters
    ----------
    names
        A non-empty sequence of item names or ids.

    Returns
    -------
    bool
        True if they are the consecutive integers from 0 or from 1.
    """
    return names[0] in ("0", "1") and tuple(names) == generate_names(len(names), first=int(names[0]))
