"""Kills runs at random moments, restarts them, and compares their bits with a run that was left alone.

python -m bench.scale.kills [--kills 20] [--seed 0]
"""

import argparse
import random
import signal
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.scale.runs import STEP, Mishap, Run, mark

SETUPS = [
    (1, "deepspeed=zero0", "method.target=representations"),
    (2, "deepspeed=zero2", "method.target=gradients"),
    (1, "deepspeed=zero1", "method.target=gradients", "precision=bf16"),
    (2, "deepspeed=zero3", "method.target=representations"),
]
# What to wait for, how often a run does it, and the longest further wait in seconds.
MOMENTS = [
    (STEP, 24, 0.1),
    ("simreg.training.engine.Engine.save_checkpoint", 9, 0.01),
    (STEP, 24, 0.1),
    ("simreg.models.transformer.TransformerSpec.save", 3, 0.01),
    ("simreg.training.engine.Engine.save_checkpoint", 9, 0.03),
]


def kill_once(run: Run, moment: tuple[str, int, float], chance: random.Random) -> str:
    """Returns where the kill struck, judging by what it left behind."""
    where, calls, longest_wait = moment
    marker = run.output.with_name("marker")
    launch = run.start(mishaps=[Mishap(where, chance.randint(1, calls), partial(mark, marker))])
    while not marker.exists() and launch.processes[0].is_alive():
        time.sleep(0.001)
    time.sleep(chance.uniform(0, longest_wait))
    launch.kill()
    outcome = launch.wait()[0]
    if outcome.code != -signal.SIGKILL:
        raise SystemExit(f"The run ended before it was killed:\n{outcome.output}")
    if drafts := list(run.output.rglob(".*.part")):
        return f"saving {drafts[0].relative_to(run.output)}"
    logs = list(run.output.glob("work/*/log.jsonl"))
    return (
        f"after step {len(logs[0].read_bytes().splitlines())} of {logs[0].parent.name}"
        if logs
        else "between stages"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    identical = while_saving = 0
    with TemporaryDirectory() as scratch:
        wanted = {}
        for number in range(arguments.kills):
            ranks, *settings = setup = SETUPS[number % len(SETUPS)]
            if setup not in wanted:
                left_alone = Run(Path(scratch, f"left-alone-{number}"), *settings, ranks=ranks)
                left_alone.finish()
                wanted[setup] = left_alone.results()
            run = Run(Path(scratch, str(number)), *settings, ranks=ranks)
            place = kill_once(run, MOMENTS[number % len(MOMENTS)], chance)
            run.finish()
            same = run.results() == wanted[setup]
            identical += same
            while_saving += place.startswith("saving")
            print(
                f"{'identical' if same else 'DIFFERENT'}  ranks={ranks} {' '.join(settings)}: {place}",
                flush=True,
            )
    print(f"{identical} of {arguments.kills} ended bit-identical; {while_saving} were killed during a save.")
    raise SystemExit(identical != arguments.kills)


if __name__ == "__main__":
    main()
