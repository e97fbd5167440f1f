"""Definitions of table columns, keyed by the names that the columns have in files and in Python."""

import re

COLUMN_DEFINITIONS = {
    # Banks and abilities
    "a": "the slope: how sharply the item separates lower from higher ability",
    "b": "the difficulty, on the scale of ability",
    "max_score": "the item's number of points",
    "marks": "the value that the file has for each score",
    "c": "the chance of a right answer by guessing",
    "upper": "the chance of a right answer at the highest ability",
    "testlet": "a set of items that share a passage or problem",
    "variance": "how much a person's ability varies with the testlet; 0 means that it adds no dependence",
    "se": "the standard error of the figure before it",
    "answers": "how many answers it rests on",
    "answered": "how many items the person answered",
    "flag": "what to look into, if anything",
    "theta": "the ability",
    "sd": "the uncertainty of that ability, as a standard deviation",
    # Pass/fail tests
    "accuracy": "the share who are classed rightly",
    "pass_rate": "the share who pass",
    "90% interval": "the range of the true figure, given the uncertainty of the item parameters",
    "false_pass_interval": "the 90% interval of the true false-pass rate",
    "false_fail_interval": "the 90% interval of the true false-fail rate",
    "cohort": "who sits the test",
    "low": "the lower limit of the 90% interval",
    "high": "the upper limit of the 90% interval",
    "false_pass_rate": "the share of true nonmasters who pass",
    "false_fail_rate": "the share of true masters who fail",
    "mean_items": "the mean number of items given",
    "mean_loss": "the mean cost of wrong verdicts and of items, in the test's own units",
    "max_exposure": "the share of candidates who see the most used item",
    "item_cost": "the cost of one item, in the unit of the errors' costs",
    "Monte Carlo SE": "the uncertainty that comes from simulating only so many candidates",
    "error bound": "the maximum error from the histories that were not visited",
    "from": "the lower edge of a band of true ability",
    "to": "its upper edge",
    "p_master": "the probability of being at the highest level, given the answers",
    "action": "the verdict, or continue",
    "call": "the attribute, or the level above the cut",
    "ready": "the attributes not mastered whose prerequisites are",
    "next": "the testlet or item to give next",
    "reason": "why that action was taken",
    # Diagnosis
    "attribute": "a skill that a person has either mastered or not",
    "attributes": "the skills that the item needs",
    "profile": "one digit for each attribute, 1 where it is mastered",
    "proportion": "the estimated share of people with the profile",
    "masters": "the estimated share of people who master it",
    "probability": "the probability that this is the person's profile",
    "none": "the chance of a right answer with none of the item's attributes",
    "all": "the chance with all of them",
    "model": "the form of the item's model",
    "accuracy_lower": "the lower limit of its 90% interval",
    "accuracy_upper": "the upper limit",
    "slope": "how strongly mastery depends on the general ability",
    "intercept": "the log odds of mastery at the average ability",
    "violators": "the estimated share of people who master the attribute without its prerequisite",
    "lr": "the likelihood ratio of imposing this prerequisite alone; larger is more doubtful",
    "statistic": "the distance of the data from the hypothesis; larger is further",
    "df": "degrees of freedom",
    "p_chi_square": "the p-value by large-sample theory, which is unreliable here",
    "p_bootstrap": "the share of samples drawn under the hierarchy that lie as far from it as the data",
    "se_xpd": "the standard error, from the outer products of the scores",
    "z_xpd": "the proportion divided by that",
    "se_obs": "the standard error, from the observed information",
    "z_obs": "the proportion divided by that",
    "found": "whether the search found this arrow, directly or through others",
    "support": "the share of resamples in which it held",
    "criterion": "the misfit plus a penalty for size; lower is better",
    "behind": "the distance from the best",
    "chosen": "the share of resamples that it won",
    # Checks
    "p": "the chance of a result this extreme if the model were true",
    "p_adjusted": "the same, allowing for the number of tests",
    "z": "the departure from the model, in standard errors",
    "rmsd": "the typical gap between the observed and modelled share right",
    "share_right": "the share of answers that are right, or of the points that were earned",
    "shift": "the change in difficulty since calibration; below 0 is easier",
    "se_shift": "the standard error of that change",
    "p_shift": "the p-value of that change, adjusted for the number of items",
    "item_rest": "the correlation with the person's other answers",
    "other": "the pair's second item",
    "q3": "the correlation that remains once ability is allowed for",
    "observed": "the pair's correlation in the data",
    "expected": "that under the model",
    "scaled_score": "the score on the reporting scale",
    "consistency": "the chance of the same call on a retest",
    "consistency_lower": "the lower limit of its 90% interval",
    "consistency_upper": "the upper limit",
    "pvaf": "the share of the variance in success that the item's attributes explain",
    "suggested": "the attributes that the data suggest instead",
    "pvaf_suggested": "the share that those explain",
    "aic_change": "what the change does to AIC; below 0 is better",
    "bic_change": "the same for BIC",
    "log_likelihood": "how well the model fits; higher is better",
    "n_parameters": "the number of parameters",
    "aic": "Akaike's criterion; lower is better",
    "bic": "Schwarz's criterion; lower is better",
    "delta_aic": "the distance from the lowest AIC",
    "delta_bic": "the distance from the lowest BIC",
    "narrower": "the simpler of two models",
    "wider": "the one that contains it",
    "a_now": "the slope in the new answers",
    "b_now": "the difficulty in the new answers",
    "gap": "the typical distance between the old and new curves",
    "drifted": "whether the item has changed",
}

_DEFINITION_TEMPLATE_BY_PREFIX = {
    "se_": "the standard error of {}",
    "loss_": "the expected cost of the action {}",
    "p_": "the probability of mastering {}",
}


def get_column_definition(column_name: str) -> str:
    """Look up a column's definition by its full name, and then by its prefix.

    Parameters
    ----------
    column_name
        The column's header, such as ``theta`` or ``se_a``.

    Returns
    -------
    str
        The definition, or an empty string if the column has none.
    """
    if column_name in COLUMN_DEFINITIONS:
        return COLUMN_DEFINITIONS[column_name]
    if threshold := re.fullmatch(r"b(\d+)", column_name):
        return f"the threshold of point {threshold[1]}"
    for prefix, template in _DEFINITION_TEMPLATE_BY_PREFIX.items():
        if column_name.startswith(prefix):
            return template.format(column_name.removeprefix(prefix))
    return ""
