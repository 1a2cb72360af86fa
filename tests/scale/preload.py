"""Everything that a run imports, so that a process forked after this starts at once."""

import atexit
import gc
from importlib import import_module
from tempfile import TemporaryDirectory

import transformers
from matplotlib.figure import Figure

from bench import pretend_gpu  # noqa: F401
from simreg.training.ds_config import import_deepspeed
from tests.regularizer.models import build

import_deepspeed()
for name in (
    "tests.scale.runs",
    "simreg.runs.pipeline.run",
    "simreg.report.page",
    "simreg.cli.commands",
    "simreg.cli.results",
    "simreg.api.training",
    "simreg.bias.synthetic",
    "simreg.methods.similarity",
    "functorch.compile",
    "peft",
    "transformers.models.gpt2.modeling_gpt2",
    "deepspeed.runtime.zero.muon.original_muon",
    "deepspeed.module_inject.auto_ep_layer",
):
    import_module(name)
# The first save fills tables inside Transformers.
transformers.logging.disable_progress_bar()
with TemporaryDirectory() as folder:
    build("bert", 0).save_pretrained(folder)

# No test looks at the figures of these runs.
Figure.savefig = lambda *_, **__: None

# DeepSpeed collects garbage often, which would walk, and so copy, all that the processes share.
gc.freeze()
gc.set_threshold(20_000)
atexit.register(gc.unfreeze)
