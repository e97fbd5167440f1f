"""The stored statuses and verdicts in the server's export of answers.

They cannot be recomputed from the responses: the test would continue after a timeout, and may continue after
a correction, or with other random numbers for exposure control.
"""

import numpy as np
import pandas as pd

from cutline.data.headers import find_columns, normalize_header
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.served_export import OUTCOME_HEADERS
from cutline.mastery.ability_design import Design
from cutline.mastery.engine.histories import Histories
from cutline.mastery.reporting_scale import SCALED_COLUMNS
from cutline.programme.cohort import Cohort


def read_stored_outcomes(cohort: Cohort, export: RawTable, reading: Reading) -> pd.DataFrame | None:
    """Replace the recomputed outcomes of a cohort with those that the server stored.

    Parameters
    ----------
    cohort
        The cohort, as it was decided from the responses in ``export``.
    export, reading
        The server's export, and the options with which it was read.

    Returns
    -------
    pandas.DataFrame or None
        The new `Cohort.persons`, in which an expired attempt has no scaled score. None if the export lacks
        the columns, or has an unknown status or a verdict that is not a level of the test.
    """
    headers = (normalize_header(reading.id_column or "person"), *OUTCOME_HEADERS)
    column_lists = [find_columns(export.names, (header,)) for header in headers]
    if not all(column_lists):
        return None
    ids, statuses, verdicts = (export.read_text(columns[0]) for columns in column_lists)
    stored = pd.DataFrame({"status": statuses, "verdict": verdicts}, index=ids)
    stored = stored[~stored.index.duplicated(keep="last")].reindex(cohort.persons["person"].astype(str))
    stored = stored.mask(stored == "").reset_index(drop=True)
    if not stored["status"].isin(("open", "finished", "expired")).all():
        return None
    if not stored["verdict"].dropna().isin(cohort.test.rules.levels).all():
        return None
    persons = cohort.persons.assign(status=stored["status"], verdict=stored["verdict"])
    if isinstance(test := cohort.test, Design) and (scorer := test.tables.scaled_scorer):
        is_finished = (persons["status"] == "finished") & persons["verdict"].notna()
        persons.loc[~is_finished, list(SCALED_COLUMNS)] = pd.NA
        rows = np.flatnonzero(is_finished & (persons["verdict"] != cohort.persons["verdict"]))
        if len(rows):
            responses, keys = cohort.responses.select_examinees(rows), np.zeros(len(rows), np.uint64)
            histories = Histories.from_responses(test.tables, responses.starts, responses.answers, keys, None)
            verdict_indices = pd.Index(test.rules.levels).get_indexer(pd.Index(persons["verdict"][rows]))
            scores = scorer.compute_scores(histories.posteriors, verdict_indices)
            for name, values in zip(SCALED_COLUMNS, scores, strict=True):
                persons.loc[rows.tolist(), name] = values
    return persons
