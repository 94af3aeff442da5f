"""Runs in a bucket, through gcsfs, TensorStore and ArrayRecord themselves."""

import signal
import time
from urllib.parse import unquote

import numpy as np
import pytest

from depthjax.errors import InputError
from depthjax.training import run_folder
from depthjax.training.logbook import Logbook
from tests import impatience, toy
from tests.bucket import at_random
from tests.distributed.kill_and_resume import trace, wait_until
from tests.helpers.processes import start_two


@pytest.fixture
def command(rooms, bucket):
    return [toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={bucket.root}"]


def upload(folder, root):
    for path, content in toy.contents(folder).items():
        (root / str(path.relative_to(folder))).write_bytes(content)


def failing(status, method, part, times=10**9):
    """Fails the first requests of a method whose paths have `part`."""
    left = iter(range(times))
    return lambda used, path: status if used == method and part in unquote(path) and next(left, -1) >= 0 else None


def deletions(bucket):
    return [
        path for method, path in bucket.requests if method == "DELETE" or "batch" in path if "heartbeat" not in path
    ]


def assert_same_run(folder, expected):
    assert toy.same(toy.weights(folder), toy.weights(expected))
    assert (trace(folder), toy.results(folder)) == (trace(expected), toy.results(expected))
    assert toy.logged(folder, "scores.jsonl") == toy.logged(expected, "scores.jsonl")


def test_data_are_read_and_results_written(run, bucket, rooms, trained):
    upload(rooms, bucket.root)
    run("evaluate", trained, f"--config.data.root={bucket.root}", f"--out={bucket.root}/results.json")
    assert toy.results(bucket.root)["abs_rel"] == pytest.approx(toy.results(trained)["abs_rel"])


@pytest.mark.slow
def test_an_uncommitted_first_save_starts_again_from_the_given_weights(run, command, bucket, trained, tmp_path):
    tuning = [f"--config.model.start_from={trained}", "--config.num_steps=3"]
    run(*command, *tuning, "--workdir=steady")
    upload(tmp_path / "steady", bucket.root)
    (bucket.root / "checkpoints/3/commit_success.txt").unlink()
    assert "Resuming" not in run(*command, *tuning)
    assert_same_run(bucket.root, tmp_path / "steady")


def test_a_checkpoint_that_cannot_be_read_is_tried_again_and_never_deleted(run, refused, command, bucket, trained):
    upload(trained, bucket.root)
    bucket.fault = failing(401, "GET", "checkpoints/10/variables/ocdbt.process_0/d/")
    assert "Invalid Credentials" in refused(*command)
    bucket.fault = failing(401, "GET", "checkpoints/10/variables/ocdbt.process_0/d/", times=3)
    assert "from step 10" in run(*command)
    assert not deletions(bucket)


def test_a_damaged_checkpoint_is_replaced(run, command, bucket, trained):
    upload(trained, bucket.root)
    for path in (bucket.root / "checkpoints/10/variables/ocdbt.process_0/d").iterdir():
        path.write_bytes(path.read_bytes()[:10])
    assert "Falling back to step 8" in run(*command)
    assert_same_run(bucket.root, trained)
    (quarantined,) = (bucket.root / "corrupt").iterdir()
    assert {len(path.read_bytes()) for path in (quarantined / "variables/ocdbt.process_0/d").iterdir()} == {10}


@pytest.mark.parametrize("step", [4, 10])
@pytest.mark.slow
def test_a_save_that_meets_an_expired_token_is_made_up_for(run, command, bucket, trained, step):
    bucket.fault = failing(401, "POST", f"checkpoints/{step}/optimizer/ocdbt.process_0/", times=1)
    assert "A checkpoint was not written" in run(*command)
    assert sorted(path.name for path in (bucket.root / "checkpoints").iterdir()) == ["10", "8"]
    assert_same_run(bucket.root, trained)


def test_saves_that_keep_failing_end_the_run(refused, command, bucket):
    bucket.fault = failing(403, "POST", "checkpoints/")
    assert "Cannot write a checkpoint" in refused(*command)


@pytest.mark.parametrize("status", [401, 429, 500, 503])
def test_a_lasting_failure_is_retried_and_then_explained(run, command, bucket, status):
    bucket.fault = lambda method, path: status
    printed = run(*command, status=1)
    assert printed.startswith("Error: A bucket keeps failing")
    assert (str(status) in printed, printed.count("\n")) == (True, 1)
    assert bucket.failures > 5


def test_logs_that_cannot_be_uploaded_go_with_the_next_upload(bucket):
    logbook = Logbook(bucket.root, 0)
    logbook.training(1, {"loss": 0.5})
    bucket.fault = lambda method, path: 503
    logbook.upload()
    assert bucket.failures
    bucket.heal()
    logbook.validation(2, {"abs_rel": 0.1}, np.zeros((4, 4, 3), np.uint8))
    logbook.close()
    assert toy.logged(bucket.root) == [{"step": 1, "loss": 0.5}]
    assert any("tfevents" in path.name for path in (bucket.root / "tensorboard").iterdir())


def test_the_heartbeat_outlives_an_outage_and_a_dead_runs_does_not_count(bucket):
    (bucket.root / "heartbeat").write_text("left by a killed run")
    with run_folder.claim(bucket.root):
        bucket.fault = lambda method, path: 429
        while bucket.failures < 8:  # More than one write's tries.
            time.sleep(0.01)
        bucket.heal()
        with pytest.raises(InputError, match="Another run"):
            run_folder.claim(bucket.root).__enter__()


@pytest.mark.slow
def test_with_one_request_in_ten_failing_and_two_kills_it_ends_as_on_disk(run, bucket, rooms, trained, tmp_path):
    folder, unreliable = bucket.root / "run", at_random(0.1)
    command = [toy.CONFIG, f"--config.model.start_from={trained}"]
    run(*command, f"--config.data.root={rooms}", "--workdir=steady")
    bucket.fault = unreliable
    run("prepare", "folder", f"--source={rooms}", f"--out={bucket.root}/pack")
    command += [f"--config.data.root={bucket.root}/pack", f"--workdir={folder}", f"--plugin={impatience.__file__}"]

    for step in (4, 8):
        process = toy.start(*command)

        def kill_before_the_commit(method, path, process=process, step=step):
            if method == "POST" and f"checkpoints/{step}/variables/ocdbt.process_0/" in unquote(path):
                process.kill()
            return unreliable(method, path)

        bucket.fault = kill_before_the_commit
        assert "Resuming" not in toy.finish(process, -signal.SIGKILL)
        assert (folder / f"checkpoints/{step}").exists()
        assert not (folder / f"checkpoints/{step}/commit_success.txt").exists()
    bucket.fault = unreliable
    assert "from step 4" in toy.finish(toy.start(*command))
    assert 0.07 < bucket.failures / len(bucket.requests) < 0.13
    bucket.heal()
    assert_same_run(folder, tmp_path / "steady")


@pytest.mark.slow
def test_two_hosts_resume_from_a_checkpoint_that_one_of_them_missed_once(command, bucket):
    command += ["--config.num_steps=100000", "--config.checkpoint_every=40", "--config.eval_every=0"]
    command += ["--config.fsdp=true", f"--plugin={impatience.__file__}"]

    def run_until(condition):
        first, second = start_two(*command)
        wait_until(condition, first)
        second.send_signal(signal.SIGTERM)
        toy.finish(second, 143)
        return toy.finish(first, 143)

    run_until((bucket.root / "checkpoints/80/commit_success.txt").exists)
    newer = max(int(path.name) for path in (bucket.root / "checkpoints").iterdir())
    bucket.fault = failing(404, "GET", f"checkpoints/{newer}/checksums/metadata?alt=media", times=1)
    assert f"from step {newer}." in run_until(
        (bucket.root / f"checkpoints/{newer // 40 * 40 + 40}/commit_success.txt").exists
    )
    assert bucket.failures == 1
