"""Export of a bank in the parameterizations of the R packages catR and mirt.

catR uses Cutline's logit, ``a (theta - b)``, and calls the upper asymptote ``d``. mirt uses
``a1 theta + a2 gamma_1 + a3 gamma_2 + ... + d``, with ``d = -a b`` and one factor ``gamma`` for each testlet,
on which the testlet's items have the slope ``a1``. `step_columns` lists both packages' polytomous layouts.
"""

import os
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.data.writers import require_distinct_output, write_table
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, format_names, require_choice
from cutline.irt.bank import Bank
from cutline.irt.formats.json import read_bank
from cutline.numerics.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class BankExport(Result):
    """A bank in another package's parameterization, as `export` returns it."""

    to: str
    """The target package: ``"catR"`` or ``"mirt"``."""
    items: pd.DataFrame
    """The item parameters, indexed by item name (R's row names)."""
    covariance: pd.DataFrame | None
    """mirt's factor covariance matrix, if a testlet variance is positive or the ability SD is not 1."""
    files: tuple[str, ...]
    """The paths that were written."""
    warnings: tuple[str, ...]
    """The properties of the bank that the tables cannot represent."""
    bank: Bank
    """The bank that was converted."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "to": self.to,
            "items": convert_to_records(self.items.reset_index(names="item")),
            "covariance": None if self.covariance is None else self.covariance.to_numpy().tolist(),
            "files": list(self.files),
            "warnings": list(self.warnings),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        if self.files:
            return [f"Wrote {len(self.items):,} items for {self.to} to {' and '.join(self.files)}."]
        tables = [self.items.reset_index(names="item")]
        if self.covariance is not None:
            tables.append(self.covariance.reset_index(names="factor"))
        return [f"{len(self.items):,} items for {self.to}.", *tables]


class _ConvertedBank(NamedTuple):
    """The fields of `BankExport` that depend on the target package."""

    package: str
    items: pd.DataFrame
    covariance: pd.DataFrame | None
    warnings: tuple[str, ...]


def export(
    bank: Source,
    to: Literal["catr", "catR", "mirt"],
    out: FilePath | None = None,
    *,
    reading: Reading | None = None,
) -> BankExport:
    """Convert a bank to the parameterization of catR or mirt, and optionally write it.

    Parameters
    ----------
    bank
        Any source that `read_bank` accepts.
    to
        The target package.
    out
        The path of the item table. mirt's covariance matrix, if there is one, is written to the same
        directory, with ``_cov`` appended to the stem.
    reading
        Options for reading ``bank``, if it is a table.

    Returns
    -------
    BankExport
        The converted tables and the paths that were written.

    Raises
    ------
    InputError
        If ``to`` or ``bank`` is invalid, or an output path is an input or cannot be written.
    """
    require_choice("to", to.lower(), tuple(_CONVERTERS))
    source_bank = read_bank(bank, reading)
    package, items, covariance, warnings = _CONVERTERS[to.lower()](source_bank)
    if source_bank.withheld:
        withheld_names = format_names(source_bank.withheld)
        warnings += (f"Cutline's tests withhold {withheld_names}. Exclude those items in {package} too.",)
    if source_bank.marks:
        recoded_names = format_names(list(source_bank.marks))
        warnings += (
            f"The table omits the marks of {recoded_names}. Give {package} their scores: 0, 1, 2 and so on.",
        )

    tables_by_path = {}
    if out is not None:
        items_path = Path(out)
        tables_by_path[items_path] = items
        if covariance is not None:
            tables_by_path[items_path.with_stem(f"{items_path.stem}_cov")] = covariance
    for path in tables_by_path:
        require_distinct_output(path, [bank, *(reading.files if reading else ())])
    for path, table in tables_by_path.items():
        write_table(table.reset_index(names=""), path)
    emit_warnings(warnings)
    return BankExport(
        package, items, covariance, tuple(map(os.fspath, tables_by_path)), warnings, source_bank
    )


def _convert_to_catr(bank: Bank) -> _ConvertedBank:
    """Build catR's item table, which has content areas but no testlets or ability distribution."""
    warnings = []
    if bank.is_dichotomous:
        columns = {"a": bank.a, "b": bank.b, "c": bank.c, "d": bank.upper}
    else:
        model, columns = _build_catr_steps(bank)
        warnings.append(f'Pass model = "{model}" to catR\'s functions.')
    items = pd.DataFrame(columns, index=list(bank.items))
    if any(bank.content):
        items["Group"] = list(bank.content)
    if any(bank.testlets):
        warnings.append(
            "catR has no testlets: it will treat their items as independent and overstate precision."
        )
    if (bank.ability_mean, bank.ability_sd) != (0, 1):
        warnings.append(
            f"Pass the bank's prior to catR: priorPar = c({bank.ability_mean:g}, {bank.ability_sd:g})."
        )
    return _ConvertedBank("catR", items, None, tuple(warnings))


def _build_catr_steps(bank: Bank) -> tuple[str, dict[str, Floats]]:
    """Return catR's name of the bank's polytomous model, and its columns. A 2PL item is one with one step."""
    families = set(bank.families) - {"logistic"}
    if len(families) > 1:
        raise InputError(
            "catR takes one model for a bank, and this one has gpcm and graded items. Use --to mirt."
        )
    if items := list(compress(bank.items, (bank.c > 0) | (bank.upper < 1))):
        raise InputError(
            f"catR's polytomous models have no asymptotes, which {format_names(items)} have. Use --to mirt."
        )
    prefix = "betaj" if "graded" in families else "deltaj"
    steps = {f"{prefix}{step}": values for step, values in enumerate(bank.thresholds.T, start=1)}
    if "gpcm" in families and (bank.a == 1).all():
        return "PCM", steps
    return "GRM" if "graded" in families else "GPCM", {"alphaj": bank.a, **steps}


def _build_mirt_intercepts(bank: Bank) -> dict[str, Floats]:
    """Return the columns that follow mirt's slopes, with NaN where an item's model lacks the parameter."""
    families = np.array(bank.families)
    is_logistic, is_gpcm = families == "logistic", families == "gpcm"
    intercepts = 0.0 - bank.a[:, None] * bank.thresholds  # Unary minus would write -0.0 for b = 0.
    columns = {}
    for name, values in (("d", intercepts[:, 0]), ("g", bank.c), ("u", bank.upper)):
        columns[name] = np.where(is_logistic, values, np.nan)
    intercepts[is_gpcm] = np.cumsum(intercepts[is_gpcm], axis=1)
    intercepts[is_logistic] = np.nan
    intercepts = np.column_stack([np.where(is_gpcm, 0.0, np.nan), intercepts])
    for score in range(intercepts.shape[1]):
        columns[f"ak{score}"] = np.where(is_gpcm & (score <= bank.max_scores), score, np.nan)
    columns |= {f"d{score}": values for score, values in enumerate(intercepts.T)}
    return {name: values for name, values in columns.items() if not np.isnan(values).all()}


def _convert_to_mirt(bank: Bank) -> _ConvertedBank:
    """Build mirt's bifactor item table and its diagonal factor covariance matrix."""
    # A testlet with zero variance changes no probability, and would make the covariance matrix singular.
    testlets = [name for name in dict.fromkeys(bank.testlets) if name and bank.testlet_variances[name] > 0]
    testlet_of_item = np.array(bank.testlets)
    testlet_slopes = {
        f"a{factor_number}": np.where(testlet_of_item == testlet, bank.a, 0.0)
        for factor_number, testlet in enumerate(testlets, start=2)
    }
    columns = {"a1": bank.a, **testlet_slopes, **_build_mirt_intercepts(bank)}

    covariance = None
    if testlets or bank.ability_sd != 1:
        general_factor = "G"
        while general_factor in testlets:
            general_factor += "0"
        factors = [general_factor, *testlets]
        variances = [bank.ability_sd**2, *(bank.testlet_variances[testlet] for testlet in testlets)]
        covariance = pd.DataFrame(np.diag(variances), index=factors, columns=factors)
    elif (np.abs(bank.a) == 1).all():
        # Without it the table could not be told from that of a Rasch fit, whose variance mirt estimates.
        columns["ability_variance"] = np.ones(len(bank))
    warnings = (
        (f"Pass the bank's mean ability, {bank.ability_mean:g}, to mirt.",) if bank.ability_mean else ()
    )
    return _ConvertedBank("mirt", pd.DataFrame(columns, index=list(bank.items)), covariance, warnings)


_CONVERTERS = frozendict(catr=_convert_to_catr, mirt=_convert_to_mirt)
"""The converter for each lower-case value of ``to``."""
