"""The names inside a run's folder. Changing one needs a new FORMAT and a migration."""

from pathlib import Path

VERSION = "0.1.0"
FORMAT = 5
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
FILE_LIST = ".files.json"
# The rows whose labels would settle the verdict. It is the user's, and a run only adds rows to it.
TO_LABEL_FILE = "to-label.csv"
# The model to use: a copy of main/ if the verdict accepts that, and otherwise of baseline/.
MODEL = "model"
# Copies of the tables that `simreg.debias` was given in memory.
TABLES = ".data"
# Checkpoints and logs of stages in progress.
WORK = "work"
MANIFEST_FILE = "manifest.json"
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
# In model/ and main/: what was mended, on what, and at what cost.
CARD_FILE = "README.md"
# The recipe that `simreg mend` chose.
RECIPE_FILE = "recipe.yaml"
# In the folder of a comparison.
COMPARISON_FILES = ("comparison.md", "comparison.csv", "trade-off.png")
SCORED_STAGES = ("baseline", "bias", "guide", "main")


def logits_file(stage: Path, subject: str) -> Path:
    """`subject` is the fingerprint of the examples."""
    return stage / NOTES / f"logits-{subject}.npy"
