"""The names inside a run's folder. Changing one needs a new FORMAT and a migration."""

from pathlib import Path

FORMAT = 1
RUN_FILE = "run.json"
METRICS_FILE = "metrics.json"
SPLIT_FILE = "split.json"
HISTOGRAM_FILE = "confidence.png"
REPORT_FILE = "report.html"
LOCK_FILE = ".lock"
# Checkpoints and logs of stages in progress.
WORK = "work"
# Inside each model's folder: its key, its log and its logits.
NOTES = "simreg"
STAGE_FILE = "stage.json"
LOG_FILE = "log.jsonl"
SCORED_STAGES = ("baseline", "bias", "guide", "main")


def stage_folder(run: Path, stage: str) -> Path:
    return run / ("model" if stage == "main" else stage)


def logits_file(stage: Path, subject: str) -> Path:
    """`subject` is the fingerprint of the examples."""
    return stage / NOTES / f"logits-{subject}.npy"
