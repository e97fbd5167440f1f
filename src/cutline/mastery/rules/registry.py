"""The built-in stopping rules, and the only conversion of a ``rule`` argument to a `StoppingRule`."""

import operator
from dataclasses import fields
from functools import reduce
from typing import Annotated, Any, Literal

from pydantic import GetCoreSchemaHandler, GetPydanticSchema

from cutline.errors import require_choice
from cutline.mastery.callbacks import StoppingCallback
from cutline.mastery.rules.base import StoppingRule
from cutline.mastery.rules.bayes import BayesRule
from cutline.mastery.rules.boundaries import TabulatedBayesRule
from cutline.mastery.rules.callback import CallbackRule
from cutline.mastery.rules.confidence_interval import Interval
from cutline.mastery.rules.fixed_length import FixedLengthRule
from cutline.mastery.rules.glr import Glr
from cutline.mastery.rules.minimax import Minimax
from cutline.mastery.rules.sprt import Sprt

RULE_CLASSES: list[type[Any]] = [
    BayesRule,
    Sprt,
    Glr,
    Interval,
    FixedLengthRule,
    Minimax,
]
"""Every rule that can be selected by name and saved. Each setting of each class must have a default."""

BETA_BINOMIAL = "beta-binomial"
"""The ``rule`` argument that selects the Bayes rule together with a beta prior and an uncalibrated bank."""


def _build_saved_rule_schema(_source_type: Any, handler: GetCoreSchemaHandler) -> Any:
    """Build the schema of a saved rule: the name of a rule without settings, or an object of settings."""
    saved_types: list[Any] = [cls if fields(cls) else Literal[cls.name] for cls in RULE_CLASSES]
    return handler.generate_schema(reduce(operator.or_, [*saved_types, TabulatedBayesRule]))


Rule = Annotated[str | StoppingRule | StoppingCallback, GetPydanticSchema(_build_saved_rule_schema)]
"""A ``rule`` argument: a name, a rule with its settings, or a user's function."""


def resolve_rule(rule: Rule) -> StoppingRule:
    """Convert a ``rule`` argument to the object that implements it.

    Parameters
    ----------
    rule
        A name, a `StoppingRule` or a function of a `State`.

    Returns
    -------
    StoppingRule
        For a name, the registered rule with its default settings.

    Raises
    ------
    InputError
        If ``rule`` is none of these, or is an unknown name.
    """
    if isinstance(rule, StoppingRule):
        return rule
    if callable(rule):
        return CallbackRule(rule)
    classes_by_name = {cls.name: cls for cls in RULE_CLASSES} | {BETA_BINOMIAL: BayesRule}
    require_choice("rule", rule, list(classes_by_name))
    stopping_rule: StoppingRule = classes_by_name[rule]()
    return stopping_rule


def normalize_rule(rule: Rule) -> Rule:
    """Convert a ``rule`` argument to the form that `Procedure.rule` and saved files hold.

    Parameters
    ----------
    rule
        A name, a `StoppingRule` or a function of a `State`.

    Returns
    -------
    str or StoppingRule or callable
        The name of a registered rule that has no settings; otherwise the rule or the function.

    Raises
    ------
    InputError
        If ``rule`` is an unknown name.
    """
    stopping_rule = resolve_rule(rule)
    if stopping_rule.is_callback:
        return rule
    is_saved_by_name = is_registered(stopping_rule) and not stopping_rule.get_settings()
    return stopping_rule.name if is_saved_by_name else stopping_rule


def is_registered(rule: StoppingRule) -> bool:
    """Test whether a saved file can represent ``rule``.

    Parameters
    ----------
    rule
        A stopping rule.

    Returns
    -------
    bool
        Whether the rule's class is in `RULE_CLASSES`, or is the tabulated form of the Bayes rule.
    """
    return type(rule) in (*RULE_CLASSES, TabulatedBayesRule)


def list_tunable_rule_names() -> list[str]:
    """List the registered rules that support error targets and the trade-off curve.

    Returns
    -------
    list of str
        The names, in the order of `RULE_CLASSES`.
    """
    return [cls.name for cls in RULE_CLASSES if cls().get_tuning_parameters()]
