"""Stopping, resuming, and everything that can go wrong on the way."""

import errno
import grp
import os
import pwd
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath
from tensorboardX import event_file_writer
from tensorboardX.record_writer import RecordWriter

from depthjax.data.loader import Examples
from depthjax.errors import InputError
from depthjax.evaluation.evaluator import Evaluator
from depthjax.training import run_folder
from depthjax.training.monitor import Monitor
from depthjax.training.step import Trainer
from depthjax.weights import checkpoints
from tests import toy
from tests.distributed.kill_and_resume import kill_and_resume, trace

RUN = Path("run")


@pytest.fixture
def command(rooms):
    return [toy.CONFIG, f"--config.data.root={rooms}", "--workdir=run"]


def at_step(monkeypatch, step, action):
    started = Monitor.started
    monkeypatch.setattr(
        Monitor, "started", lambda self, now, report: [started(self, now, report), now == step and action()]
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_ends_bit_identical(run, command, trained, monkeypatch, number):
    at_step(monkeypatch, 3, lambda: signal.raise_signal(number))
    assert "Stopped and saved at step 3" in run(*command, status=128 + number)
    assert not (RUN / "results.json").exists()
    assert "from step 3" in run(*command, "--config.checkpoint_every=5", "--config.profile_steps=6,7")
    assert toy.same(toy.weights(RUN), toy.weights(trained))
    assert (trace(RUN), toy.results(RUN)) == (trace(trained), toy.results(trained))
    assert list(RUN.rglob("*.xplane.pb"))


@pytest.mark.slow
def test_sigkill_costs_nothing(tmp_path):
    assert kill_and_resume(tmp_path, kills=3) >= 1


def flip_a_bit(folder):
    path = max((path for path in (folder / "variables").rglob("*") if path.is_file()), key=lambda p: p.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_short(folder):
    for path in folder.glob("optimizer/**/d/*"):
        os.truncate(path, 10)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, lambda folder: shutil.rmtree(folder / "variables")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, command, trained, damage):
    shutil.copytree(trained, RUN)
    damage(RUN / "checkpoints" / "10")
    corrupt_files = sorted(toy.contents(RUN / "checkpoints" / "10").values())
    printed = run(*command)
    assert sorted(toy.contents(RUN / "corrupt").values()) == corrupt_files
    assert "step 10 is damaged" in printed
    assert "Falling back to step 8" in printed
    assert toy.same(toy.weights(RUN), toy.weights(trained))
    assert trace(RUN) == trace(trained)


def test_if_every_checkpoint_is_damaged_none_is_deleted(refused, command, trained):
    shutil.copytree(trained, RUN)
    for folder in (RUN / "checkpoints").iterdir():
        cut_short(folder)
    before = toy.contents(RUN)
    assert "No checkpoint" in refused(*command)
    assert toy.contents(RUN) == before


def poison(monkeypatch, steps):
    gradients = Trainer.gradients

    def poisoned(self, variables, batch, step, seed):
        factor = jax.numpy.where(jax.numpy.isin(step + 1, np.array(steps)), np.nan, 1)
        return gradients(self, variables, batch._replace(image=batch.image * factor), step, seed)

    monkeypatch.setattr(Trainer, "gradients", poisoned)


def test_one_bad_step_is_skipped(run, command, monkeypatch):
    poison(monkeypatch, [4])
    assert "not finite at step 4" in run(*command)
    assert [(line["step"], line["loss"]) for line in toy.logged(RUN) if line["skipped_steps"]] == [(4, None)]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(toy.weights(RUN)))


def test_a_persistent_nan_stops_the_run_and_names_the_samples(refused, command, monkeypatch):
    poison(monkeypatch, range(3, 11))
    message = refused(*command)
    assert "at step 7, on room" in message
    assert message.count("room") == 4
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(toy.weights(RUN)))


def test_a_file_that_goes_bad_costs_no_finished_step(run, refused, command, trained, monkeypatch):
    prepare, calls = Examples._prepare, iter(range(1000))

    def failing(self, frame, rng):
        if next(calls) >= 26:
            raise InputError(f"Cannot read {frame.name}")
        return prepare(self, frame, rng)

    with monkeypatch.context() as patch:
        patch.setattr(Examples, "_prepare", failing)
        assert refused(*command, "--config.data.threads=1", "--config.checkpoint_every=0").startswith(
            "Cannot read room"
        )
    assert "from step 6" in run(*command)
    assert toy.same(toy.weights(RUN), toy.weights(trained))


@pytest.mark.slow
def test_a_disk_that_takes_no_more_gives_a_message_and_loses_nothing(run, rooms, trained, tmp_path):
    shutil.copytree(trained, RUN, ignore=shutil.ignore_patterns("10", "results*"))
    command = [toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={tmp_path / RUN}"]
    limit = "import resource, sys, depthjax.commands.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))"
    process = toy.start(f"{limit}; sys.exit(depthjax.commands.cli.main())", *command, program=["-c"])
    assert "Error: Cannot write a checkpoint" in toy.finish(process, status=1, timeout=120)
    assert "from step 8" in run(*command)
    assert toy.same(toy.weights(RUN), toy.weights(trained))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_logs_that_meet_a_full_disk_end_the_run(refused, command, monkeypatch):
    monkeypatch.setattr(event_file_writer, "RecordWriter", lambda path: RecordWriter("/dev/full"))
    assert "The disk is full" in refused(*command)


def test_a_due_save_does_not_depend_on_validation(run, command, trained, monkeypatch):
    def out_of_memory(self, method):
        assert (RUN / "checkpoints/5").is_dir()
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "score", out_of_memory)
        assert "MemoryError" in run(*command, "--config.checkpoint_every=5", status=1)
    assert "from step 5" in run(*command)
    assert toy.logged(RUN, "scores.jsonl") == toy.logged(trained, "scores.jsonl")


def test_blank_lines_and_zeros_in_the_logs_do_not_stop_a_resume(run, command, trained):
    shutil.copytree(trained, RUN, ignore=shutil.ignore_patterns("10", "results*"))
    lines = (RUN / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (RUN / "metrics.jsonl").write_bytes(b"".join([*lines[:2], b"\n", *lines[2:5], bytes(50), *lines[5:], b'{"st\0\0']))
    assert "from step 8" in run(*command)
    assert trace(RUN) == trace(trained)


def test_a_second_run_on_the_folder_is_refused(run, refused, command):
    with run_folder.claim(epath.Path(RUN)):
        assert "Another run is using" in refused(*command)
    assert "Scores" in run(*command)


def test_a_file_system_without_locks_falls_back_on_a_heartbeat(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(run_folder.fcntl, "flock", unsupported)
    monkeypatch.setattr(run_folder, "HEARTBEAT_SECONDS", 0.2)
    with run_folder.claim(epath.Path(RUN)), pytest.raises(InputError, match="Another run"):
        run_folder.claim(epath.Path(RUN)).__enter__()


def test_a_read_error_on_disk_is_no_damage(run, refused, command, trained, monkeypatch, impatient):
    shutil.copytree(trained, RUN)
    read, errors = checkpoints._read_here, [OSError(errno.EIO, "Input/output error")] * 8

    def failing(folder, shapes):
        if errors:
            raise errors.pop()
        return read(folder, shapes)

    monkeypatch.setattr(checkpoints, "_read_here", failing)
    before = toy.contents(RUN)
    assert "Input/output error. Nothing was changed" in refused(*command)
    assert toy.contents(RUN) == before
    assert "from step 10" in run(*command)


def test_files_whose_owner_has_no_name(run, rooms, trained, monkeypatch):
    def unnamed(number):
        raise KeyError(f"id not found: {number}")

    monkeypatch.setattr(pwd, "getpwuid", unnamed)
    monkeypatch.setattr(grp, "getgrgid", unnamed)
    shutil.copytree(trained, RUN, ignore=shutil.ignore_patterns("10", "results*"))
    Path("list.csv").write_text("".join(f"val/rgb/room{n}.png,val/depth/room{n}.png\n" for n in range(7)))
    run("prepare", "folder", f"--source={rooms}", "--config.data.val_list=list.csv", "--out=pack")
    assert "from step 8" in run(toy.CONFIG, "--config.data.root=pack", "--workdir=run")
    assert toy.same(toy.weights(RUN), toy.weights(trained))


@pytest.mark.slow
@pytest.mark.parametrize("leak", ["", "planted"])
def test_host_memory_is_flat(rooms, tmp_path, monkeypatch, leak):
    monkeypatch.setenv("PLANT_A_LEAK", leak)
    settings = [f"data.root={rooms}", "num_steps=1000", "log_every=50", "checkpoint_every=100", "eval_every=200"]
    command = [toy.CONFIG, *(f"--config.{setting}" for setting in settings), "--plugin=tests/distributed/heap.py"]
    toy.finish(toy.start(*command, f"--workdir={tmp_path}"))
    heap = {line["step"]: line["heap_mb"] for line in toy.logged(tmp_path)}
    assert (heap[950] - heap[350] < 10) == (not leak), heap
