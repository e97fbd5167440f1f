"""The ``cutline rescore`` command."""

from cutline.administration import rescore
from cutline.cli.common_options import DatabaseOption
from cutline.cli.output import OutputOptions


def run_rescore(
    *,
    item: str,
    database: DatabaseOption,
    key: str | None = None,
    accept: str | None = None,
    score: int | None = None,
    drop: bool = False,
    reason: str = "",
    edition: str | None = None,
    apply: bool = False,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Change an item's key or drop the item, in past, open and future attempts. Previews by default.

    Parameters
    ----------
    item
        The item's name.
    database
        The database that serve names when it starts.
    key
        The new key: a letter, letters such as A,C, a number, a text, or an array or table of answers as in
        the content file. It also restores a dropped item.
    accept
        An answer to add to the key: a further spelling, number or option.
    score
        The score that the answer of --accept earns; by default the item's maximum.
    drop
        Stop scoring and administering the item.
    reason
        Why the item is corrected. It stays on record, and is required with --apply.
    edition
        An edition that has the wording to correct, if that is not the current one.
    apply
        Store the correction.
    output
        The destinations of the result.
    """
    output.validate_paths()
    result = rescore(
        database,
        item=item,
        key=key,
        accept=accept,
        score=score,
        drop=drop,
        reason=reason,
        edition=edition,
        apply=apply,
    )
    output.write_result(result, result.table)
