"""The estimates behind a bank whose reported model was rejected in favor of one with guessing."""

from dataclasses import replace

from cutline.irt.bank import Bank


def apply_offsets(bank: Bank) -> Bank:
    """Return the estimates to which the sampling errors of a bank refer.

    Parameters
    ----------
    bank
        Any bank.

    Returns
    -------
    Bank
        The 3PL fit of a 2PL bank whose pilot showed guessing; otherwise ``bank`` itself.
    """
    errors = bank.sampling_errors
    if errors is None:
        return bank
    table = bank.slope_intercept_table
    offsets = errors.select_items(bank.items, table.shape[1]).offsets
    if not offsets.any():
        return bank
    variances = dict(bank.testlet_variances)
    for name in variances.keys() & errors.variance_errors.keys():
        variances[name] = max(variances[name] + errors.variance_errors[name].offset, 0)
    return replace(bank.with_slope_intercept_table(table + offsets), testlet_variances=variances)
