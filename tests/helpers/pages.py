import shutil
from contextlib import contextmanager

import pytest

from depthjax.config.build import build_model
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.files.paths import as_path
from depthjax.profiles import ModelProfile
from depthjax.weights.model_folder import Card, write_model
from tests import toy

HOSTILE = '<img src=x onerror="document.title=1"> $title & "photo"'


def stored_model(variables=None, **settings):
    config = resolve(override(load_config("quickstart"), {f"model.{key}": value for key, value in settings.items()}))
    card = Card(config, ModelProfile.from_sizes((64, 96), (64, 96), None))
    write_model(as_path("model"), card, variables or toy.random_variables(build_model(config)))
    return "model"


@contextmanager
def in_chromium(path):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    problems = []
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        tab = playwright.chromium.launch(executable_path=chromium, args=offline).new_page()
        tab.on("pageerror", problems.append)
        tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        tab.goto(path.absolute().as_uri())
        yield tab, expect
    assert not problems
