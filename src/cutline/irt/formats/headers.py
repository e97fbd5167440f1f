"""The headers of a bank table, and the quantity, or *role*, that each names.

A column whose role the user or a tool's layout has declared is renamed ``role=header``, as in
``intercept=beta``. Its role is then beyond doubt, and messages still show the header of the file.
"""

import re

from cutline.data.headers import TESTLET_WORDS, normalize_header

HEADERS_BY_ROLE = {
    "a": (
        "a", "a1", "alpha", "slope", "discrimination", "dscrmn", "z1", "bcat1dim1", "apar", "para",
        "aparameter", "alphaj",
    ),
    "b": ("b", "beta", "difficulty", "dffclt", "location", "bpar", "parb", "bparameter"),
    "c": ("c", "g", "guess", "guessing", "gussng", "lower", "lowerasymptote", "cpar", "parc", "cparameter"),
    "upper": ("upper", "u", "upperasymptote"),
    "d": ("d",),
    "intercept": ("intercept",),
    "xsi": ("axsicat1", "xsiitem", "xsi"),
    "testlet": TESTLET_WORDS,
    "testlet_variance": ("testletvariance", "testletvar"),
    "content": ("content", "contentarea", "group"),
    "withheld": ("withheld",),
    "ability_mean": ("abilitymean", "means"),
    "ability_sd": ("abilitysd",),
    "ability_variance": ("abilityvariance",),
}  # fmt: skip
"""The normalized headers that identify each role."""
LOCATION_ROLES = ("b", "d", "intercept", "xsi", "easiness")
"""The roles that can determine an item's difficulty, in order of precedence."""
STANDARD_ERROR_ROLES = ("se_a", "se_b", "se_c", "se_intercept", "se_testlet_variance")
DECLARABLE_ROLES = (
    "item",
    *(role for role in HEADERS_BY_ROLE if role != "d"),
    "easiness",
    *STANDARD_ERROR_ROLES,
)
"""The roles that ``bank_columns`` accepts."""
POLYTOMOUS_LAYOUT_REMEDY = "Save polytomous items as item, model, a, b1, b2 and so on, or from mirt or catR."
STEP_HEADER = re.compile(r"(b|d|ak|deltaj|betaj)(\d{1,3})")
"""The normalized header of one step of polytomous items: a prefix, and the number of the step."""

_ROLE_BY_HEADER = {header: role for role, headers in HEADERS_BY_ROLE.items() for header in headers}
_MARKER = "se|stderror|stderr|standarderror"
"""A marker precedes its own prefixes, because the first alternative that matches is used."""
_STANDARD_ERROR_HEADER = re.compile(rf"(?:{_MARKER})(?:of)?(.+)|(.+?)(?:{_MARKER})")
UNQUALIFIED_ERROR_HEADER = re.compile(rf"(?:model)?(?:{_MARKER})")
"""The normalized header of standard errors that does not name their parameter."""


def get_declared_role(header: str) -> str | None:
    """Return the role in a header of the form ``role=header``.

    Parameters
    ----------
    header
        Any header.

    Returns
    -------
    str or None
        One of `DECLARABLE_ROLES`; None for an ordinary header.
    """
    role, separator, _ = header.partition("=")
    return role if separator and role in DECLARABLE_ROLES else None


def normalize_bank_header(header: str) -> str:
    """Normalize a header, without the prefix that R adds to the columns of mirt's coefficient list.

    Parameters
    ----------
    header
        The header as written.

    Returns
    -------
    str
        The case-folded letters and digits of the header, or of its declared role.
    """
    return normalize_header(get_declared_role(header) or header.casefold().removeprefix("items."))


def get_column_role(header: str) -> str | None:
    """Return the role that a column header names.

    Parameters
    ----------
    header
        The header as written. It may name its role twice, as in ``"Difficulty (b)"``.

    Returns
    -------
    str or None
        A declared role or a key of `HEADERS_BY_ROLE`; None if the header is unknown or its parts disagree.
    """
    if role := get_declared_role(header) or _ROLE_BY_HEADER.get(normalize_bank_header(header)):
        return role
    roles = {_ROLE_BY_HEADER.get(normalize_header(part)) for part in header.split("(")}
    return roles.pop() if len(roles) == 1 else None


def parse_standard_error_header(header: str) -> str | None:
    """Find the parameter whose standard errors a column holds.

    Parameters
    ----------
    header
        A header such as ``se_a``, ``beta.se`` or ``SE(c)``.

    Returns
    -------
    str or None
        The normalized header of the parameter; None if ``header`` has no marker of a standard error.
    """
    match = _STANDARD_ERROR_HEADER.fullmatch(normalize_bank_header(header))
    return (match[1] or match[2]) if match else None
