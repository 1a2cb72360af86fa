"""The run's main model: trained by its method or put together from others, and cut back to `max_loss`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from simreg.console import say
from simreg.methods.base import Evidence
from simreg.methods.subtract import Subtract
from simreg.pipeline.guide_check import guide_warning
from simreg.pipeline.max_loss import trace_curve
from simreg.pipeline.repairs import Blend, Repair, Subtraction
from simreg.pipeline.scores import conflicting_rows
from simreg.ranks import world
from simreg.recipes.schema import Recipe, development_set
from simreg.stages.runner import Trained, fingerprint
from simreg.storage.files import write_json
from simreg.storage.layout import CURVE_FILE, UNBLENDED


def make_main_model(
    recipe: Recipe, evidence: Evidence, bias_logits: Mapping[str, np.ndarray], output: Path
) -> None:
    stages, development = evidence.stages, development_set(recipe.data.eval)
    repair: Repair
    if isinstance(recipe.method, Subtract):
        assert evidence.bias_model is not None
        repair = Subtraction(evidence.baseline(), evidence.bias_model, recipe.method.strength)
    elif recipe.max_loss is None:
        _train("main", recipe, evidence, bias_logits)
        return
    else:
        repair = Blend(evidence.baseline(), _train(UNBLENDED, recipe, evidence, bias_logits))

    share = 1.0
    if recipe.max_loss is not None:
        conflicting = conflicting_rows(stages.task, bias_logits)
        curve = trace_curve(repair, stages.task, development, conflicting, recipe.max_loss)
        world.on_first(lambda: write_json(output / CURVE_FILE, curve))
        share = curve["share"]
        say(f"main: {share:.0%} of the repair fits within max_loss: {recipe.max_loss:g}")
    logits = {each.fingerprint: repair.logits(share, each) for each in stages.task.data.evals.values()}
    stages.assemble("main", fingerprint(repair.identity(), share), partial(repair.save, share), logits)


def _train(name: str, recipe: Recipe, evidence: Evidence, bias_logits: Mapping[str, np.ndarray]) -> Trained:
    stages, plan = evidence.stages, recipe.method.plan(evidence)
    if plan.regularization and "guide" in stages.trained:
        development = development_set(recipe.data.eval)
        if warning := guide_warning(stages, evidence.split, development, bias_logits):
            evidence.warn(warning)
    is_plain = not (plan.criterion or plan.regularization or plan.start)
    sources = {name: each.key for name, each in stages.trained.items() if name != "baseline" or plan.start}
    more = plan.regularization.key_parts if plan.regularization else []
    depends_on = None if is_plain else [recipe.method.model_dump(mode="json"), sources, *more]
    return stages.train(name, plan=plan, depends_on=depends_on)
