import gc
import os
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

from tests.bucket import NAME, OFFLINE, Bucket

# Set before anything imports JAX or Google's clients, and inherited by the processes that tests start.
os.environ.update(OFFLINE, JAX_PLATFORMS="cpu")
# Most of a test's time is compiling. This leaves out only LLVM's passes, and `XLA_FLAGS=` puts them back.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
if "DEPTHJAX_TEST_CACHE" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory()
    os.environ["DEPTHJAX_TEST_CACHE"] = _CACHE.name
os.environ["DEPTHJAX_CACHE"] = os.environ["DEPTHJAX_TEST_CACHE"]

import hypothesis
import jax
import pytest

from depthjax import runtime
from depthjax.commands import cli
from depthjax.files.paths import as_path
from depthjax.runtime.allocator import release_freed_memory
from tests import impatience, toy

runtime.tune_for_cpu()
runtime.cache_compilations(Path(os.environ["DEPTHJAX_CACHE"]))
hypothesis.settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--notebook-installs", action="store_true", help="let a notebook pip install into this environment"
    )


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _frees_a_full_size_tests_memory(request):
    yield
    if request.node.get_closest_marker("full_size"):
        jax.clear_caches()
        gc.collect()
        release_freed_memory()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DEPTHJAX_TEST_DATA")
    if not folder:
        pytest.skip("DEPTHJAX_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def run(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture
def refused(run):
    """Runs a command that must fail with a message, and returns the message."""
    return lambda *arguments: run(*arguments, status=1).rpartition("Error: ")[2]


@pytest.fixture(scope="session")
def rooms(tmp_path_factory):
    """A small data set in the `folder` layout. Tests that change it must copy it."""
    return toy.write_rooms(tmp_path_factory.mktemp("rooms"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, rooms):
    """A finished run of the toy model."""
    folder = tmp_path_factory.mktemp("trained")
    assert cli.main([toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={folder}"]) == 0
    return folder


@pytest.fixture
def impatient(monkeypatch):
    impatience.shorten_pauses(monkeypatch.setattr)


@pytest.fixture(scope="session")
def _served_bucket():
    """One for the whole process, because the clients remember their endpoints."""
    with closing(Bucket()) as served:
        os.environ.update(served.environment)
        yield served


@pytest.fixture
def bucket(_served_bucket, impatient):
    """A bucket that works until told otherwise. Its `root` is an empty folder in it."""
    _served_bucket.heal()
    _served_bucket.root = as_path(f"gs://{NAME}/{uuid.uuid4().hex}")
    yield _served_bucket
    _served_bucket.heal()
