"""The commands of docs/scaling.md, under Slurm and Open MPI themselves."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthjax.errors import InputError
from depthjax.runtime import launchers
from tests import toy
from tests.distributed.cluster import Cluster, can_start
from tests.distributed.kill_and_resume import lines_logged, trace
from tests.helpers.processes import start_two

PROBE = [sys.executable, "-m", "tests.distributed.probe"]
GPUS = [f"node{node}:{number}" for node in (1, 2) for number in range(4)]


@pytest.fixture(scope="module")
def cluster():
    if not can_start():
        pytest.skip("Slurm needs root, and Debian's slurmctld, slurmd, slurm-client and iproute2")
    with closing(Cluster()) as started:
        yield started


def documented(marker, program):
    """Writes the docs' script that has `marker`. Its `python launch.py` runs `program` with the same arguments."""
    blocks = re.findall(r"```sh\n(.*?)```", (toy.CHECKOUT / "docs/scaling.md").read_text(), re.DOTALL)
    (script,) = (block for block in blocks if marker in block)
    Path("python").write_text(f"#!/bin/sh\nshift\nexec {program}\n")
    Path("python").chmod(0o755)
    Path("job.sh").write_text(script)
    return ["env", f"PATH={Path.cwd()}:{os.environ['PATH']}"], Path("job.sh").absolute()


def found(printed, key="gpus"):
    (report,) = re.findall(r"Found (\[.*\])", printed)
    return [process[key] for process in json.loads(report)]


@pytest.mark.slow
def test_the_documented_job_gives_each_task_one_gpu(cluster, tmp_path):
    env, script = documented("#SBATCH", f'{shlex.join(PROBE)} "$@"')
    cluster.run(*env, "sbatch", "--wait", f"--output={tmp_path}/out", script)
    assert found(Path("out").read_text()) == [[gpu] for gpu in GPUS]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--nodes=2 --ntasks-per-node=1 --gpus-per-node=4", [GPUS[:4], GPUS[4:]]),
        ("--nodes=1 --nodelist=node1 --ntasks=2 --gpus-per-task=1", [GPUS[:1], GPUS[1:2]]),
        ("--nodes=1 --nodelist=node1 --ntasks=2 --gpus-per-node=4", [GPUS[:2], GPUS[2:4]]),
        ("--nodes=1 --nodelist=node1 --ntasks=1 --gpus-per-node=3", [GPUS[:3]]),
    ],
)
def test_every_allotted_gpu_is_used_once(cluster, options, expected):
    assert found(cluster.run("srun", *options.split(), *PROBE)) == expected


@pytest.mark.slow
def test_a_lone_process_in_an_allocation_runs_alone(cluster):
    allocation = ["--nodes=1", "--nodelist=node1", "--ntasks=4", "--gpus-per-node=4"]
    assert found(
        cluster.run("sbatch", *allocation, "--wait", f"--output={Path.cwd()}/out", "--wrap", shlex.join(PROBE))
        + Path("out").read_text()
    ) == [GPUS[:4]]
    shell = shlex.join(["srun", *allocation, "--pty", "bash", "--norc"])
    typed = (
        f"echo {shlex.quote(shlex.join(PROBE) + '; exit')} | script --quiet --command {shlex.quote(shell)} /dev/null"
    )
    assert found(cluster.run("sh", "-c", typed)) == [GPUS[:4]]


@pytest.mark.slow
def test_a_requeued_job_saves_and_resumes(cluster, run, rooms, tmp_path):
    settings = [f"data.root={rooms}", "num_steps=300", "checkpoint_every=0", "eval_every=0"]
    command = [toy.CONFIG, *(f"--config.{setting}" for setting in settings)]
    launch = f'{sys.executable} launch.py "$@" {shlex.join(command)} --workdir={tmp_path}/run'
    env, script = documented("#SBATCH", launch)
    job = cluster.run(*env, "sbatch", "--parsable", "--ntasks-per-node=1", f"--output={tmp_path}/out", script).strip()
    cluster.wait_for(lambda: lines_logged(tmp_path / "run") >= 5)
    cluster.run("scontrol", "requeue", job)
    cluster.wait_for(lambda: not cluster.run("squeue", "--noheader"))
    printed = Path("out").read_text()
    stopped = re.search(r"Stopped and saved at step (\d+)", printed)
    assert stopped and f"from step {stopped[1]}." in printed, printed
    assert "on 2 x cpu" in printed
    run(*command, "--workdir=steady")
    np.testing.assert_allclose(trace(tmp_path / "run"), trace(tmp_path / "steady"), rtol=2e-3)


@pytest.mark.slow
def test_mpirun(cluster, rooms, trained, tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI's mpirun on the PATH")
    allowed = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
    allowed += ["PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"]
    env, script = documented("mpirun -", f'{shlex.join(PROBE)} "$@"')
    assert found(cluster.run(*env, *allowed, "sh", script)) == [[gpu] for gpu in GPUS[:4]]
    command = [toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={tmp_path}/run"]
    assert "on 2 x cpu" in cluster.run("env", *allowed, "mpirun", "-n", 2, sys.executable, "launch.py", *command)
    np.testing.assert_allclose(trace(tmp_path / "run"), trace(trained), rtol=2e-3)


def test_processes_with_a_coordinator_share_their_nodes_gpus_and_its_cache():
    printed = "".join(map(toy.finish, start_two(program=PROBE[1:])))
    assert (found(printed), found(printed, "caches")) == ([GPUS[:2], GPUS[2:4]], [True, True])


@pytest.mark.slow
def test_hosts_that_do_not_share_a_cache_all_go_without(tmp_path):
    own_cache = f"import os, runpy; os.environ['DEPTHJAX_CACHE'] = f'{tmp_path}/{{os.getpid()}}'"
    program = ["-c", f"{own_cache}; runpy.run_module({PROBE[-1]!r}, run_name='__main__')"]
    assert found("".join(map(toy.finish, start_two(program=program))), "caches") == [False, False]


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.booleans(), st.randoms())
def test_sharing_out_takes_every_gpu_once(nodes, tasks, each, bound, rng):
    on_nodes = [[f"{node}:{number}" for number in range(tasks * each)] for node in range(nodes)]
    visible = [gpus[task::tasks] if bound else gpus for gpus in on_nodes for task in range(tasks)]
    rng.shuffle(visible)
    taken = [
        [seen[place] for place in share] for seen, share in zip(visible, launchers.share_out(visible), strict=True)
    ]
    assert {len(share) for share in taken} == {each}
    assert sorted(gpu for share in taken for gpu in share) == sorted(gpu for gpus in on_nodes for gpu in gpus)


@pytest.mark.parametrize("visible", [["abc", "abc"], ["a", "a"], ["abc", "d"]])
def test_gpus_that_cannot_be_shared_evenly_are_refused(visible):
    with pytest.raises(InputError, match="cannot be shared evenly among 2 processes"):
        launchers.share_out(visible)


def test_the_distributed_runtime_starts_only_when_asked(run, refused, monkeypatch, trained):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **options: calls.append(options))
    monkeypatch.setattr(launchers, "_exchange", lambda topic, value: [value])
    run("evaluate", trained)
    assert not calls
    run("evaluate", trained, "--distributed")
    assert len(calls) == 1
    assert "Give all of" in refused("evaluate", trained, "--coordinator=127.0.0.1:1")
