"""Amendments to the database of a served test. Only a call requires the ``server`` extra, not the import."""

from cutline.data.serialization import FilePath
from cutline.errors import emit_warnings
lazy from cutline.server.erasure import Erasure, erase_person
lazy from cutline.server.rescoring import rescore_item
lazy from cutline.server.rescoring_result import Rescore
lazy from cutline.server.service import open_service


def rescore(
    database: FilePath,
    *,
    item: str,
    key: str | None = None,
    accept: str | None = None,
    score: int | None = None,
    drop: bool = False,
    reason: str = "",
    edition: str | None = None,
    apply: bool = False,
) -> Rescore:
    """Change an item's key or drop the item, in past, open and future attempts of a served test.

    Parameters
    ----------
    database
        An SQLite path or a PostgreSQL URL, whether or not a server is running.
    item
        The item's name.
    key
        The new key: ``C``, ``A,C``, a number, a text, or a TOML array or table of answers as in the content
        file. It also restores a dropped item.
    accept
        An answer to add to the key instead: a further spelling, number or option.
    score
        The score of ``accept``; by default the item's maximum.
    drop
        Whether to stop scoring and administering the item instead.
    reason
        The reason, which stays on record. It is required with ``apply``.
    edition
        The id of an edition that has the wording to correct; by default the current one. Every edition with
        that wording is corrected.
    apply
        Whether to store the correction. By default it is only previewed.

    Returns
    -------
    Rescore
        The attempts whose results change.

    Raises
    ------
    InputError
        If an argument is invalid, the correction would change nothing, or another was applied meanwhile.
    """
    with open_service(str(database)) as service:
        result = rescore_item(
            service,
            item=item,
            key=key,
            accept=accept,
            score=score,
            drop=drop,
            reason=reason,
            edition=edition,
            apply=apply,
        )
    emit_warnings(result.warnings)
    return result


def erase(database: FilePath, person: str, *, apply: bool = False) -> Erasure:
    """Remove a person's identity, links and responses from a served test. Only the time and count are kept.

    Parameters
    ----------
    database
        An SQLite path or a PostgreSQL URL, whether or not a server is running.
    person
        The person's exact id.
    apply
        Whether to erase. By default the erasure is only previewed.

    Returns
    -------
    Erasure
        The attempts that are removed.

    Raises
    ------
    InputError
        If nobody has the id, or a reader of the SQLite file prevents clearing it. In the second case the
        rows are deleted, and a repeated call completes the erasure.
    """
    with open_service(str(database)) as service:
        return erase_person(service, person, apply=apply)
