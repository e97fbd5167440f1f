"""Mastery tests that stop by expected loss, and tests of attribute hierarchies.

The public names are lazy imports, so ``import cutline`` loads no dependency.
"""

from cutline.version import __version__ as __version__
lazy from cutline.administration import erase, rescore
lazy from cutline.cdm.classification import Classification
lazy from cutline.cdm.diagnosis import Diagnosis
lazy from cutline.cdm.fit import classify, diagnose
lazy from cutline.cdm.hierarchy.graph import Hierarchy, read_hierarchy
lazy from cutline.cdm.hierarchy.result import HierarchyCheck
lazy from cutline.cdm.hierarchy.testing import check_hierarchy
lazy from cutline.cdm.model import DiagnosisModel
lazy from cutline.data.pipeline import read_responses
lazy from cutline.data.read_options import Reading
lazy from cutline.data.responses import Responses
lazy from cutline.data.writers import write_table
lazy from cutline.demo import run_demo
lazy from cutline.discovery.discover import discover
lazy from cutline.discovery.result import Discovery
lazy from cutline.errors import CutlineWarning, InputError
lazy from cutline.evaluation.compare import Comparison, compare
lazy from cutline.evaluation.curve import Curve, curve
lazy from cutline.evaluation.exact import Evaluation, evaluate
lazy from cutline.evaluation.performance import Performance
lazy from cutline.evaluation.replay import Replay, replay
lazy from cutline.evaluation.simulate import simulate
lazy from cutline.fairness.analysis import dif
lazy from cutline.fairness.result import DifAnalysis
lazy from cutline.irt.bank import Bank
lazy from cutline.irt.calibrate import calibrate
lazy from cutline.irt.calibration import Calibration
lazy from cutline.irt.dimensions import Dimensions
lazy from cutline.irt.formats.export import export
lazy from cutline.irt.formats.json import read_bank, save_bank
lazy from cutline.irt.information import Information, information
lazy from cutline.irt.models.priors import Priors
lazy from cutline.irt.multidimensional.calibration import MultidimensionalCalibration
lazy from cutline.irt.multidimensional.scores import MultidimensionalScores
lazy from cutline.irt.scoring import Scores, score
lazy from cutline.irt.simulation import draw_responses
lazy from cutline.mastery.ability_design import Design, read_test
lazy from cutline.mastery.base import Test
lazy from cutline.mastery.callbacks import State
lazy from cutline.mastery.decide import Decisions, decide
lazy from cutline.mastery.design.api import design
lazy from cutline.mastery.design.cut_scores import Angoff, PercentCorrect
lazy from cutline.mastery.design.redesign import redesign
lazy from cutline.mastery.diagnostic.design import SkillDesign
lazy from cutline.mastery.engine.tables import Skill
lazy from cutline.mastery.joint_design import JointDesign
lazy from cutline.mastery.rules.confidence_interval import Interval
lazy from cutline.mastery.rules.glr import Glr
lazy from cutline.mastery.rules.minimax import Minimax
lazy from cutline.mastery.rules.sprt import Sprt
lazy from cutline.mastery.session import Session, Step
lazy from cutline.model_fit.assess import assess
lazy from cutline.model_fit.bank import BankAssessment
lazy from cutline.model_fit.diagnosis import DiagnosisAssessment
lazy from cutline.model_fit.model_comparison import Ranking, rank
lazy from cutline.programme.monitoring import Monitoring, monitor
lazy from cutline.programme.score_reports import write_score_reports
lazy from cutline.programme.technical_report import TechnicalReport, technical_report
lazy from cutline.reports.write import report
lazy from cutline.studies.hierarchy import HierarchyStudy, study_hierarchy
lazy from cutline.studies.mastery import MasteryStudy, study_mastery
lazy from cutline.studies.power import Power, power
lazy from cutline.validation.report import Check
lazy from cutline.validation.validate_files import check

__all__ = [
    "Angoff",
    "Bank",
    "BankAssessment",
    "Calibration",
    "Check",
    "Classification",
    "Comparison",
    "Curve",
    "CutlineWarning",
    "Decisions",
    "Design",
    "Diagnosis",
    "DiagnosisAssessment",
    "DiagnosisModel",
    "DifAnalysis",
    "Dimensions",
    "Discovery",
    "Evaluation",
    "Glr",
    "Hierarchy",
    "HierarchyCheck",
    "HierarchyStudy",
    "Information",
    "InputError",
    "Interval",
    "JointDesign",
    "MasteryStudy",
    "Minimax",
    "Monitoring",
    "MultidimensionalCalibration",
    "MultidimensionalScores",
    "PercentCorrect",
    "Performance",
    "Power",
    "Priors",
    "Ranking",
    "Reading",
    "Replay",
    "Responses",
    "Scores",
    "Session",
    "Skill",
    "SkillDesign",
    "Sprt",
    "State",
    "Step",
    "TechnicalReport",
    "Test",
    "assess",
    "calibrate",
    "check",
    "check_hierarchy",
    "classify",
    "compare",
    "curve",
    "decide",
    "design",
    "diagnose",
    "dif",
    "discover",
    "draw_responses",
    "erase",
    "evaluate",
    "export",
    "information",
    "monitor",
    "power",
    "rank",
    "read_bank",
    "read_hierarchy",
    "read_responses",
    "read_test",
    "redesign",
    "replay",
    "report",
    "rescore",
    "run_demo",
    "save_bank",
    "score",
    "simulate",
    "study_hierarchy",
    "study_mastery",
    "technical_report",
    "write_score_reports",
    "write_table",
]
