"""The report content of each result type. Importing a module registers its pages with `compose_page`."""

from cutline.reports.pages import (
    banks,
    checks,
    diagnosis,
    diagnostic_tests,
    dimensions,
    discovery,
    evaluation,
    files,
    joint_tests,
    mastery,
    studies,
)

__all__ = [
    "banks",
    "checks",
    "diagnosis",
    "diagnostic_tests",
    "dimensions",
    "discovery",
    "evaluation",
    "files",
    "joint_tests",
    "mastery",
    "studies",
]
