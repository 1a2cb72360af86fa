"""The parts of a full report that run the models: heat-maps, probes and recovery."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simreg.data.labels import training_ids
from simreg.data.scoring import METRIC_NAMES
from simreg.diagnosis.analysis.figures import MEASURE_NAMES, plot_compression, plot_heatmap, plot_recovery
from simreg.diagnosis.analysis.heatmap import heatmap
from simreg.diagnosis.analysis.probe import Compression, probe
from simreg.diagnosis.analysis.properties import ProbeSet, attribute_set, natural_sets, property_set
from simreg.diagnosis.analysis.recover import Recovery, Retrainer
from simreg.diagnosis.analysis.states import Encoder, chosen_layers
from simreg.errors import InputError
from simreg.models.transformer import TransformerSpec
from simreg.report.answer import Answer
from simreg.report.figures import WIDTH, Picture, plot_compression_against_accuracy
from simreg.report.scores import scores_of
from simreg.report.study import Model, Study
from simreg.runs.recovery import recover_run
from simreg.support.console import say
from simreg.support.plots import Colours

HEATMAP_ROWS, PROBE_ROWS, RECOVERY_ROWS = 1000, 2000, 5000
PROBE_SEEDS = (0, 1, 2, 3, 4)
# Negation is a partial-input model's shortcut only where it moves a label's share by this much.
_LEAST_SHIFT = 0.15
# Two compressions differ when they are further apart than this share, and than their seeds are.
_LEAST_DIFFERENCE = 0.05
_NEAR_CHANCE = 1.1


@dataclass(frozen=True)
class Heatmaps:
    method: str
    pictures: list[Picture]


@dataclass(frozen=True)
class Probes:
    # By property: its number of rows, and each model's top layer.
    counts: dict[str, int]
    top: dict[str, dict[Model, Compression]]
    verdicts: list[str]
    pictures: list[Picture]


@dataclass(frozen=True)
class Recoveries:
    count: int
    # On the first of the parts in focus.
    scores: dict[Model, Recovery]
    verdicts: list[str]
    pictures: list[Picture]


def draw_heatmaps(study: Study, answer: Answer) -> Heatmaps:
    examples = study.data.evals[answer.focus.cost.set].sample(HEATMAP_ROWS)
    # One measure for all maps, or they could not be compared.
    trained: dict[str, str] = next(
        (m for main in (answer.leader, *study.mains) if "measure" in (m := main.run.recipe["method"])), {}
    )
    measure, tokens = trained.get("measure", "coscor"), trained.get("tokens")
    pairs = dict.fromkeys(
        (model, guide)
        for main in study.mains
        if (guide := _guide_of(study, main))
        for model in (study.stage_of(main, "baseline"), main)
        if model and model.has_layers
    )
    if not pairs:
        raise InputError("There is no guide, and no bias model with layers, to compare with.")
    pictures = []
    for model, guide in pairs:
        say(f"heat-map: {model.name} against {guide.name}")
        specs = [TransformerSpec.open(m.path, examples, allow_code=study.allow_code) for m in (model, guide)]
        found = heatmap(specs, examples, measure, None if tokens == "all" else tokens)
        rows = {"all": "every token", "cls": "the classifying token", "mean": "mean of tokens"}[found.tokens]
        when = "Before" if model.stage == "baseline" else "After"
        description = f"{when}: {model.name} against the {guide.name} ({rows})"
        pictures.append(
            Picture("heatmap", description, plot_heatmap(found.values, model.name, guide.name, measure))
        )
    return Heatmaps(f"{MEASURE_NAMES[measure]} over {len(examples):,} rows of {answer.focus.cost}", pictures)


def run_probes(study: Study, answer: Answer, properties: Sequence[str], colours: Colours) -> Probes:
    sets = _probe_sets(study, properties)
    found: dict[str, dict[Model, list[Compression]]] = {rows.name: {} for rows in sets}
    for model in study.models:
        if model.stage in ("baseline", "main") and model.has_layers:
            say(f"probe: {model.name}")
            spec = TransformerSpec.open(model.path, sets[0].examples, allow_code=study.allow_code)
            encoder = Encoder(spec)
            for rows in sets:
                found[rows.name][model] = probe(encoder, rows, chosen_layers(spec, None), "cls", PROBE_SEEDS)
    top = {name: {model: layers[-1] for model, layers in models.items()} for name, models in found.items()}
    part, baseline = answer.focus.pair[0], study.stage_of(answer.leader, "baseline")
    pictures, verdicts, metric = [], [], METRIC_NAMES[study.run.metric]
    for name, models in found.items():
        points = {
            model.name: (
                100 * scores_of(model.run, model.stage)[part]["score"],
                each.mean,
                each.deviation or 0,
            )
            for model, each in top[name].items()
        }
        scatter = plot_compression_against_accuracy(points, name, f"{metric} on {part}", colours)
        by_layer = plot_compression({name: {m.name: layers for m, layers in models.items()}}, colours, WIDTH)
        pictures += [
            Picture("compression", f"Compression against {metric} on {part}. Lower right is better", scatter),
            Picture("probe", "Compression in each layer", by_layer),
        ]
        if baseline and answer.leader.has_layers:
            verdicts.append(compression_verdict(name, top[name][baseline], top[name][answer.leader]))
    return Probes({rows.name: len(rows.values) for rows in sets}, top, verdicts, pictures)


def compression_verdict(name: str, before: Compression, after: Compression) -> str:
    noise = max(_LEAST_DIFFERENCE * before.mean, (before.deviation or 0) + (after.deviation or 0))
    if max(before.mean, after.mean) <= _NEAR_CHANCE:
        ease = "can hardly be read from the top layer, here or in the baseline"
    elif abs(after.mean - before.mean) <= noise:
        ease = "is about as easy to read from the top layer as in the baseline"
    elif after.mean > before.mean:
        ease = "is easier to read from the top layer than in the baseline"
    elif after.mean <= _NEAR_CHANCE:
        ease = "can hardly be read from the top layer any more"
    else:
        ease = "is still in the top layer, but harder to read than in the baseline"
    subject = "The planted token" if name == "synthetic" else name.capitalize()
    return f"{subject} {ease}: compression {after.mean:.2f} against {before.mean:.2f}, where 1 is chance."


def run_recoveries(study: Study, answer: Answer) -> Recoveries:
    retrainer = Retrainer(study.data, RECOVERY_ROWS, allow_code=study.allow_code)
    found: dict[Model, dict[str, Recovery]] = {}
    for main in study.mains:
        say(f"recovery: {main.name}")
        for stage, sets in recover_run(main.run, retrainer).items():
            found.setdefault(main if stage == "main" else study.stage_of(main, stage) or main, sets)
    names = [str(part) for part in answer.focus.pair]
    if not all(name in sets for name in names for sets in found.values()):
        raise InputError(f"The run does not record which rows make up {names[0]}.")
    pictures = [
        Picture(
            "recovery",
            f"Accuracy on {name}, before and after",
            plot_recovery({name: {model.name: sets[name] for model, sets in found.items()}}, WIDTH),
        )
        for name in names
    ]
    scores = {model: sets[names[0]] for model, sets in found.items()}
    verdicts = []
    if answer.has_helped and answer.leader in scores and (left := scores[answer.leader].left) is not None:
        share = "none" if left <= 0 else "all" if left >= 1 else f"{left:.0%}"
        verdicts.append(
            f"With the last layer retrained on the biased data, {share} of the gain on {names[0]} is left."
        )
    return Recoveries(len(retrainer.train), scores, verdicts, pictures)


def _guide_of(study: Study, main: Model) -> Model | None:
    """A method that trains no guide borrows another setting's, or else is held against its bias model."""
    is_away = main.run.recipe["method"].get("direction") == "away"
    guides = [study.stage_of(main, "guide"), *(model for model in study.models if model.stage == "guide")]
    candidates = [*([] if is_away else guides), study.stage_of(main, "bias")]
    return next(
        (each for each in candidates if each and (Path(each.path) / "tokenizer_config.json").is_file()), None
    )


def _probe_sets(study: Study, properties: Sequence[str]) -> list[ProbeSet]:
    run = study.run
    # The training set is larger, but a planted one has its tokens already.
    examples = study.data.evals[run.development] if run.is_planted else study.data.train
    if properties or run.is_planted:
        return [
            property_set(examples, name, PROBE_ROWS) for name in dict.fromkeys(properties or ["synthetic"])
        ]
    if run.is_named:
        return [attribute_set(examples, study.data.groups(examples), PROBE_ROWS)]
    if run.bias.get("kind") == "lexical-overlap":
        return natural_sets(examples, PROBE_ROWS, ["overlap", "subsequence"])
    if run.bias.get("kind") == "partial-input" and examples.field_role(run.bias.get("field")) == "second":
        (negation,) = natural_sets(examples, PROBE_ROWS, ["negation"])
        if _label_shift(negation) >= _LEAST_SHIFT:
            return [negation]
    raise InputError(
        "No property that a probe knows is this run's shortcut. To probe one anyway, name it with --property."
    )


def _label_shift(rows: ProbeSet) -> float:
    """The most by which a label's share differs between the rows with and without the property."""
    labels = training_ids(rows.examples)
    without, having = (
        np.bincount(labels[rows.values == value], minlength=labels.max() + 1) for value in (0, 1)
    )
    return float(np.abs(having / having.sum() - without / without.sum()).max())
