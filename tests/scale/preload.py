"""Everything that a run imports, so that a process forked after this starts at once."""

import matplotlib.backends.backend_agg
import matplotlib.figure  # noqa: F401
import torch._dynamo  # noqa: F401
from transformers import BertForSequenceClassification  # noqa: F401

import simreg.bias.synthetic
import simreg.cli.tables
import simreg.methods.similarity
import simreg.pipeline.run
import simreg.recipes.load  # noqa: F401
from simreg.cli.main import build_parser
from simreg.training.deepspeed_import import import_deepspeed

build_parser()
import_deepspeed()
