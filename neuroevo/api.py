"""The public names. Use them as `neuroevo.NAME`."""

import neuroevo.reporting.export  # noqa: F401 (registers the results' plot and save)
from neuroevo.calibration.calibration import Calibration, calibrate
from neuroevo.calibration.results import CalibrationResult
from neuroevo.calibration.space import Choice, Range
from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.config.errors import ConfigError, ContractError, NeuroevoError
from neuroevo.config.fields import Count, Whole
from neuroevo.config.parameters import NonNegative, Number, Positive, Schedule, Share, Spread
from neuroevo.core.step import Step
from neuroevo.evolution.ask_tell import Populations
from neuroevo.evolution.base import Evolution
from neuroevo.evolution.imitation import Imitation
from neuroevo.evolution.imitation_by_rank import ImitationByRank
from neuroevo.evolution.plus_selection import PlusSelection
from neuroevo.evolution.self_adaptive import SelfAdaptive
from neuroevo.evolution.static import Static
from neuroevo.experiments.game_calibration import calibrate_game
from neuroevo.games.base import Chart, Game
from neuroevo.games.economy import Economy
from neuroevo.games.elfarol import ElFarol
from neuroevo.games.history import History
from neuroevo.games.learning import Group, LearningGame
from neuroevo.games.minority import Minority
from neuroevo.games.society import Society
from neuroevo.networks.graph import Graph
from neuroevo.networks.grown import Grown
from neuroevo.predictors.base import Predictor
from neuroevo.predictors.linear import Linear
from neuroevo.predictors.mlp import MLP
from neuroevo.predictors.module import Module
from neuroevo.predictors.rules import RulePool
from neuroevo.predictors.table import Table
from neuroevo.runtime.contract import check_game
from neuroevo.runtime.results import SimulationResult
from neuroevo.runtime.simulation import simulate
from neuroevo.storage.sweep import SweepResult, load
from neuroevo.storage.trials import estimate_relevance

__all__ = [
    "MLP",
    "Calibration",
    "CalibrationResult",
    "Chart",
    "Choice",
    "ConfigError",
    "ContractError",
    "Count",
    "Economy",
    "ElFarol",
    "Evolution",
    "Game",
    "Graph",
    "Group",
    "Grown",
    "History",
    "Imitation",
    "ImitationByRank",
    "LearningGame",
    "Linear",
    "Minority",
    "Module",
    "NeuroevoError",
    "NonNegative",
    "Number",
    "PlusSelection",
    "Populations",
    "Positive",
    "Predictor",
    "Range",
    "RelevanceResult",
    "RulePool",
    "Schedule",
    "SelfAdaptive",
    "Share",
    "SimulationResult",
    "Society",
    "Spread",
    "Static",
    "Step",
    "SweepResult",
    "Table",
    "Whole",
    "calibrate",
    "calibrate_game",
    "check_game",
    "estimate_relevance",
    "load",
    "simulate",
]
