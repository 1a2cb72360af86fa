"""The similarity loss and the exact training step, generic or packed, on torch and Triton alone.

Other folders import from here alone.
"""

from simreg.step.accumulator import SimilarityAccumulator
from simreg.step.cache import RowCache, example_keys
from simreg.step.device import without_cudnn_attention
from simreg.step.forward import Selection, nodes_before
from simreg.step.generic import REPLAY_ADVICE, StepStats
from simreg.step.guide import Guide
from simreg.step.head import copy_head
from simreg.step.hooks import EarlyExit
from simreg.step.invariance import InvarianceCheck
from simreg.step.layers import Layer, default_layers, default_settings
from simreg.step.loss import SimilarityLoss, cka, coscor
from simreg.step.network import Network, resolve_number
from simreg.step.owned import Outcome, OwnedRegularizer
from simreg.step.packed.batch import Unsupported, about
from simreg.step.packed.families import describe
from simreg.step.packed.scoring import Scorer
from simreg.step.packed.weights import Gradient
from simreg.step.regularizer import Regularizer
from simreg.step.rows import Rows, select_rows
from simreg.step.trial import LEAST_LOGIT, TOLERANCES, attempt, difference, undisturbed

__all__ = [
    "LEAST_LOGIT",
    "REPLAY_ADVICE",
    "TOLERANCES",
    "EarlyExit",
    "Gradient",
    "Guide",
    "InvarianceCheck",
    "Layer",
    "Network",
    "Outcome",
    "OwnedRegularizer",
    "Regularizer",
    "RowCache",
    "Rows",
    "Scorer",
    "Selection",
    "SimilarityAccumulator",
    "SimilarityLoss",
    "StepStats",
    "Unsupported",
    "about",
    "attempt",
    "cka",
    "copy_head",
    "coscor",
    "default_layers",
    "default_settings",
    "describe",
    "difference",
    "example_keys",
    "nodes_before",
    "resolve_number",
    "select_rows",
    "undisturbed",
    "without_cudnn_attention",
]
