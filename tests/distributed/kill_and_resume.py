"""Kills a run with SIGKILL at random moments, and checks that it ends as if it had never stopped.

python -m tests.distributed.kill_and_resume [KILLS]
"""

import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests import toy

STEPS_PER_KILL = 60


def wait_until(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.001)


def lines_logged(folder):
    return (folder / "metrics.jsonl").read_bytes().count(b"\n") if (folder / "metrics.jsonl").exists() else 0


def trace(folder):
    return [(line["step"], line["loss"], line["learning_rate"]) for line in toy.logged(folder)]


def kill_and_resume(scratch, kills):
    """Returns how many kills came during a save."""
    rooms, steady, shaken = toy.write_rooms(scratch / "rooms"), scratch / "steady", scratch / "shaken"
    settings = [
        f"data.root={rooms}",
        f"num_steps={STEPS_PER_KILL * (kills + 1)}",
        "checkpoint_every=7",
        "eval_every=50",
    ]
    command = [toy.CONFIG, *(f"--config.{setting}" for setting in settings)]
    toy.finish(toy.start(*command, f"--workdir={steady}"))

    def saving():
        return any(shaken.glob("checkpoints/*tmp*"))

    rng, during_saves = random.Random(0), 0
    for kill in range(kills):
        process = toy.start(*command, f"--workdir={shaken}")
        if kill % 4 == 3:  # Somewhere in its start-up.
            time.sleep(rng.uniform(0, 3))
        else:
            target = lines_logged(shaken) + rng.randrange(1, STEPS_PER_KILL // 2)
            wait_until(lambda target=target: lines_logged(shaken) >= target, process)
            if kill % 2 == 0:
                wait_until(saving, process)
            time.sleep(rng.uniform(0, 0.02))
        process.kill()
        toy.finish(process, -signal.SIGKILL)
        during_saves += kill % 4 != 3 and saving()

    toy.finish(toy.start(*command, f"--workdir={shaken}"))
    assert toy.same(toy.weights(shaken), toy.weights(steady))
    assert trace(shaken) == trace(steady)
    assert toy.logged(shaken, "scores.jsonl") == toy.logged(steady, "scores.jsonl")
    assert toy.results(shaken) == toy.results(steady)
    return during_saves


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    with tempfile.TemporaryDirectory() as folder:
        print(f"Identical after {count} kills, {kill_and_resume(Path(folder), count)} of them during a save.")
