"""The names inside a run's folder. Changing one needs a new FORMAT and a migration."""

from pathlib import Path

VERSION = "0.1.0"
FORMAT = 3
READABLE_FORMATS = (1, 2, 3)
RUN_FILE = "run.json"
METRICS_FILE = "metrics.json"
VERDICT_FILE = "verdict.json"
CURVE_FILE = "curve.json"
SPLIT_FILE = "split.json"
# The bias-conflicting rows of each evaluation set, by its fingerprint.
PARTS_FILE = "conflicting.npz"
HISTOGRAM_FILE = "confidence.png"
REPORT_FILE = "report.html"
LOCK_FILE = ".lock"
# Copies of the tables that `simreg.debias` was given in memory.
TABLES = ".data"
# Checkpoints and logs of stages in progress.
WORK = "work"
# Inside each model's folder: its key, its log and its logits.
NOTES = "simreg"
STAGE_FILE = "stage.json"
LOG_FILE = "log.jsonl"
# In model/, where that holds the two models of `subtract`.
SUBTRACT_FILE = "subtract.json"
# The main model as it was trained, before `max_loss` blended it with the baseline.
UNBLENDED = "unblended"
# Holds a folder of stages for each method that `auto` trained.
CANDIDATES = "candidates"
# In model/: what was mended, on what, and at what cost.
CARD_FILE = "README.md"
# The recipe that `simreg mend` chose.
RECIPE_FILE = "recipe.yaml"
SCORED_STAGES = ("baseline", "bias", "guide", "main")


def stage_folder(run: Path, stage: str) -> Path:
    return run / ("model" if stage == "main" else stage)


def logits_file(stage: Path, subject: str) -> Path:
    """`subject` is the fingerprint of the examples."""
    return stage / NOTES / f"logits-{subject}.npy"
