"""Report pages for file validation and bank export."""

import re

from cutline.irt.formats.export import BankExport
from cutline.reports.page import Block, Page, Table, build_blocks, compose_page
from cutline.reports.pages.items import build_partial_credit_section
from cutline.validation.report import Check

NUMBERED_COLUMN_DEFINITIONS = {
    r"a\d+": "the slope on one factor",
    r"ak\d+": "the weight of that score",
    r"d\d+": "the intercept of that score",
    "alphaj": "the slope",
    r"(beta|delta)j\d+": "the threshold of that point",
}
"""The columns of mirt and catR, by regular expression."""


@compose_page.register
def _compose_validation_page(check: Check) -> Page:
    """Compose the report of `check`, with errors listed before warnings."""
    finding, *file_summaries = check.summary()
    method = "Each file was read as the other commands read it, and responses were matched with the rest."
    warnings = [*file.notes for file in check.files]
    return Page(
        title="Check of input files",
        finding=[str(finding)],
        evidence=build_blocks(file_summaries),
        method=[method],
        attention=[*check.problems, *warnings],
    )


@compose_page.register
def _compose_export_page(export: BankExport) -> Page:
    """Compose the report of `export`, with column definitions for the target package."""
    upper_asymptote = "the chance at the highest ability"
    definitions = {
        str(name): definition
        for name in export.items
        for pattern, definition in NUMBERED_COLUMN_DEFINITIONS.items()
        if re.fullmatch(pattern, str(name))
    }
    definitions |= {
        "d": upper_asymptote if export.to == "catR" else "the intercept",
        "g": "the chance of a right answer by guessing",
        "u": upper_asymptote,
    }
    evidence: list[Block] = [Table(export.items.reset_index(names="item"), definitions=definitions)]
    if export.covariance is not None:
        variances = export.covariance.reset_index(names="factor")[["factor"]]
        variances["variance"] = export.covariance.to_numpy().diagonal()
        variance_definitions = {"variance": "that of ability, then of each testlet's effect"}
        evidence.append(Table(variances, definitions=variance_definitions))
    evidence += build_partial_credit_section(export.bank)
    method = f"The bank's parameters are rewritten in {export.to}'s form. Nothing is estimated again."
    return Page(f"Item bank for {export.to}", [str(export.summary()[0])], evidence, method=[method])
