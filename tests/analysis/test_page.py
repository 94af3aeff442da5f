"""`depthjax attention`, and its page in a browser."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from depthjax import analysis
from depthjax.analysis import page
from depthjax.models import variants
from depthjax.models.records import Attention
from tests import toy
from tests.analysis.planted import LAYER, planted, with_red_token
from tests.helpers.pages import HOSTILE, in_chromium, stored_model


@pytest.fixture
def planted_page(run, monkeypatch):
    model, variables = planted("shifted")
    monkeypatch.setitem(variants.MODELS, "planted", (model.encoder, model.decoder))
    # Twice the size that the model works at.
    photo = toy.save(Path(f"{HOSTILE}.png"), with_red_token((64, 96), 16, 32).repeat(2, 0).repeat(2, 1))
    run("attention", stored_model(variables, name="planted"), photo, "--out=out", "--pixel=100,20")
    return Path(f"out/{HOSTILE}.html")


@contextmanager
def opened(path):
    with in_chromium(path) as (tab, expect):
        expect(tab.locator("#status")).to_contain_text("Row")
        yield tab, expect


def click(tab, row, column):
    box = tab.locator("#picture").bounding_box()
    tab.click("#picture", position={"x": (column + 0.5) / 96 * box["width"], "y": (row + 0.5) / 64 * box["height"]})


def test_the_command_writes_figures_numbers_and_a_page(planted_page):
    endings = {path.name.removeprefix(HOSTILE) for path in Path("out").iterdir()}
    assert endings == {".html", "_attention.png", "_receptive_field.png", "_statistics.png", "_statistics.json"}
    assert len(json.loads(Path(f"out/{HOSTILE}_statistics.json").read_text())[LAYER]["entropy"]) == 2
    assert "<img src=x" not in planted_page.read_text()


def test_mistakes_are_refused(refused, trained, rooms):
    photo = rooms / "val" / "rgb" / "room0.png"
    assert "outside an image of 64 by 96" in refused("attention", trained, photo, "--out=out", "--pixel=64,0")
    assert "matches 'global'" in refused("attention", trained, photo, "--out=out", "--layers=global")
    assert "Cannot read" in refused("attention", trained, "missing.jpg", "--out=out")
    assert not Path("out").exists()


def test_a_large_page_keeps_fewer_queries(monkeypatch):
    records = analysis.capture(*planted("local"), with_red_token((64, 96), 0, 0), LAYER).records
    assert "one token in" not in page.attention_views(records, (64, 96))[0]["note"]
    monkeypatch.setattr(page, "MOST_WEIGHTS", 16 * 24 * 2 * 49 // 4)
    assert "one token in 2 " in page.attention_views(records, (64, 96))[0]["note"]


@pytest.mark.slow
def test_clicking_a_pixel_shows_where_it_attends(planted_page):
    def colour_at(row, column):
        read = """([y, x]) => { const c = document.getElementById("picture");
            return [...c.getContext("2d").getImageData(x / 96 * c.width, y / 64 * c.height, 1, 1).data]; }"""
        return tab.evaluate(read, [row, column])[:3]

    with opened(planted_page) as (tab, expect):
        assert tab.title() == tab.inner_text("h1") == f"{HOSTILE}.png in model"
        expect(tab.locator("#status")).to_contain_text("Row 50, column 10: 5.00 m")
        tab.click("#heads button:nth-child(2)")
        click(tab, 38, 14)
        expect(tab.locator("#strongest")).to_have_text("strongest: 100.0% on rows 16-19, columns 32-35")
        assert colour_at(18, 34)[1] > 220  # Yellow,
        assert colour_at(30, 30)[1] <= 124  # the rest of the window,
        assert colour_at(50, 70) == [124] * 3  # and the photo.
        tab.keyboard.press("ArrowDown")  # Into the next window, which has no red.
        expect(tab.locator("#status")).to_contain_text("Row 42, column 14")
        expect(tab.locator("#strongest")).not_to_contain_text("100.0%")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "own_figure", "views"), [("dwin_nano", "without_global", 8), ("xcit_nano", "channel_attention", 1)]
)
def test_every_layer_and_head_of_a_whole_model_can_be_shown(run, encoder, own_figure, views):
    photo = toy.save(Path("a.jpg"), np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8))
    run("attention", stored_model(encoder=encoder), photo, "--out=.")
    for name in (own_figure, "trap_attention", "traps", "block_selection", "statistics", "receptive_field"):
        assert Path(f"a_{name}.png").is_file()
    with opened(Path("a.html")) as (tab, expect):
        names = tab.locator("#layer option").all_inner_texts()
        assert len(names) == views
        for name in names:
            tab.select_option("#layer", name)
            expect(tab.locator("#status")).to_contain_text(name)
            for head in tab.locator("#heads button").all():
                head.click()
            click(tab, 63, 95)
            expect(tab.locator("#status")).to_contain_text("Row 63, column 95")
            expect(tab.locator("#strongest")).not_to_contain_text("NaN")
        assert tab.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")


@pytest.mark.slow
def test_the_class_tokens_share_stands_apart_from_the_colours():
    patches = np.array([[0, 0, 64, 48], [0, 48, 64, 96]], np.float32)
    queries, keys = (np.vstack([[first], patches])[None] for first in ([64, 96, 64, 96], [0, 0, 64, 96]))
    weights = np.tile(np.float32([0.8, 0.0, 0.2]), (1, 1, 3, 1))
    record = Attention(weights, None, None, queries, keys, "global", has_class_token=True)
    views = page.attention_views({"block": record}, (64, 96))
    photo, depth = np.zeros((64, 96, 3), np.uint8), np.ones((64, 96))
    Path("a.html").write_text(page.render_page("a", photo, depth, (9, 9), views, {}))
    with opened(Path("a.html")) as (tab, expect):
        expect(tab.locator("#class-token")).to_contain_text("takes 80.0%")
        expect(tab.locator("#strongest")).to_contain_text("on rows 0-63, columns 48-95")
        left = "[...document.getElementById('picture').getContext('2d').getImageData(99, 99, 1, 1).data]"
        assert tab.evaluate(left) == [0, 0, 0, 255]
