"""Report pages for the design and simulation of multidimensional mastery tests."""

from dataclasses import replace

from cutline.evaluation.joint_performance import JointPerformance
from cutline.evaluation.simulate import simulate
from cutline.mastery.joint_design import FORECAST_CANDIDATES, FORECAST_SEED, JointDesign
from cutline.reports.page import Heading, Page, build_blocks, compose_page
from cutline.reports.pages.mastery import (
    MODEL_CAVEAT,
    STATISTIC_DEFINITIONS,
    build_performance_headline,
    compose_simulation_page,
)

_BAND_DEFINITION = "limit of the true distance above the standard; negative below it"
_DEFINITIONS = frozendict(
    {
        "figure": STATISTIC_DEFINITIONS,
        "dimension": "an ability that the test measures",
        "items": "how many items of the bank can measure it",
        "min_items": "the fewest items on it that a candidate receives",
        "cut": "the standard on it; a compensatory test requires only the weighted sum of the cuts",
        "weight": "its share of the weighted sum",
        "untested": "the share of candidates who receive no item on it",
        "from": f"the lower {_BAND_DEFINITION}",
        "to": f"the upper {_BAND_DEFINITION}",
    }
)


@compose_page.register
def _compose_joint_simulation_page(performance: JointPerformance) -> Page:
    """Compose the report of `simulate`."""
    test = performance.test
    assert isinstance(test, JointDesign)
    overview, *method = test.describe_settings()
    content = Page(
        title="Simulation of a multidimensional test",
        finding=[performance.uncertainty_note, overview],
        evidence=[Heading("What is tested?"), *build_blocks([test.tabulate_dimensions()], _DEFINITIONS)],
        method=[*method, MODEL_CAVEAT],
        headline=build_performance_headline(performance),
    )
    return compose_simulation_page(performance, content, _DEFINITIONS)


@compose_page.register
def _compose_joint_design_page(test: JointDesign) -> Page:
    """Compose the report of `design`, from the same candidates as its summary."""
    page = compose_page(simulate(test, FORECAST_CANDIDATES, seed=FORECAST_SEED))
    return replace(page, title="Design of a multidimensional test")
