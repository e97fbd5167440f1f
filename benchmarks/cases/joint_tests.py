"""Decisions of multidimensional mastery tests."""

from benchmarks.cases import BenchmarkJob, register_case
from benchmarks.quality.joint_tests import build_joint_bank, design_joint_test


def register_decision_case(dimension_count, combine):
    @register_case(f"one decision, {combine} {dimension_count}D", (1,))
    def build_job(_scale):
        test = design_joint_test(build_joint_bank(dimension_count), combine, 1e-5)
        session = test.start(0).answer([1, 0, 1] * 3)
        return BenchmarkJob(f"100 items each, {test.rules.horizon} items ahead", lambda: session.answer(1))


for count in (3, 6):
    register_decision_case(count, "conjunctive")
    register_decision_case(count, "compensatory")
