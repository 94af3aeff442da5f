"""NYU, KITTI and SUN RGB-D in the layouts that people have, and `prepare` against a loopback server."""

import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from etils import epath
from PIL import Image

from depthjax.data import kitti, nyu, published, sunrgbd
from depthjax.data.loader import Examples, Loader
from depthjax.errors import InputError
from depthjax.profiles import ModelProfile
from tests import toy
from tests.helpers.published_data import opened

DRIVES = ["2011_09_26_drive_0001_sync", "2011_09_28_drive_0002_sync"]
ROWS, COLUMNS = np.mgrid[:480, :640]
NYU_IMAGE = np.stack([ROWS // 2, COLUMNS // 3, np.full_like(ROWS, 99)], -1).astype(np.uint8)
NYU_DEPTH = (1000 + 4 * ROWS + 2 * COLUMNS).astype(np.uint16)
NYU_METRES = ((NYU_DEPTH + 0.5) / 1000).astype(np.float32)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for every address that the data sets have."""
    files, requests, cut_short = {}, [], set()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.path not in files:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(files[self.path]) - start))
            self.end_headers()
            return start

        def do_GET(self):
            if (start := self.do_HEAD()) is not None:
                requests.append((self.path, start))
                self.wfile.write(files[self.path][start : 500 if self.path in cut_short else None])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        url = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(published, "LISTS_URL", url)
        monkeypatch.setattr(kitti, "BASE_URL", url)
        monkeypatch.setattr(nyu, "MAT_URL", f"{url}/{nyu.LABELLED_MAT}")
        monkeypatch.setattr(nyu, "SYNC_URL", f"{url}/sync.zip")
        monkeypatch.setattr(sunrgbd, "URL", f"{url}/SUNRGBD.zip")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        httpd.files, httpd.requests, httpd.cut_short = files, requests, cut_short
        yield httpd
        httpd.shutdown()


def zipped(folder):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, content in toy.contents(Path(folder)).items():
            archive.writestr(str(path.relative_to(folder)), content)
    return data.getvalue()


def write_nyu(folder, scene, number=1):
    toy.save(Path(folder, scene, f"rgb_{number:05d}.jpg"), NYU_IMAGE)
    toy.save(Path(folder, scene, f"sync_depth_{number:05d}.png"), NYU_DEPTH)
    return f"{scene}/rgb_{number:05d}.jpg {scene}/sync_depth_{number:05d}.png 518.8579\n"


def write_mat(path):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["images"] = np.stack([0 * NYU_IMAGE.T, NYU_IMAGE.T])
        file["rawDepths"] = np.stack([0 * NYU_METRES.T, NYU_METRES.T])
        file["depths"] = np.full((2, 640, 480), 7, np.float32)
        file["refs/a"] = np.array([[ord(letter)] for letter in "kitchen"], np.uint16)
        file.create_dataset("sceneTypes", data=[[file["refs/a"].ref] * 2], dtype=h5py.ref_dtype)
    return path


def write_kitti(images, depths, drive, number, suffix=".png"):
    image = f"{drive[:10]}/{drive}/image_02/data/{number:010d}"
    depth = f"{drive}/proj_depth/groundtruth/image_02/{number:010d}.png"
    toy.save(Path(images, image + suffix), np.full((375, 1242, 3), number, np.uint8))
    toy.save(Path(depths, depth), np.full((375, 1242), 256 * number, np.uint16))
    return f"{image}.png {depth} 721.5377\n"


@pytest.mark.parametrize(("train", "test"), [("sync", "official_splits/test"), ("", "")])
def test_nyu_bts_and_merged_layouts(train, test):
    Path("nyu").mkdir()
    Path("nyu/nyu_train.txt").write_text("/" + write_nyu(f"nyu/{train}", "kitchen_0028b").replace(" k", " /k"))
    Path("nyu/nyu_test.txt").write_text(write_nyu(f"nyu/{test}", "kitchen"))
    for split, scene in (("train", "kitchen_0028b"), ("val", "kitchen")):
        frame = opened("nyu", "nyu", split)[0]
        assert (frame.name, frame.focal) == (f"{scene}/rgb_00001", None)
        np.testing.assert_allclose(frame.depth, NYU_DEPTH / 1000, rtol=1e-6)


def test_nyu_training_ignores_labels_in_the_margin():
    Path("list.txt").write_text(write_nyu("nyu/sync", "kitchen_0028b"))
    config = toy.get_config()
    config.augment.update(flip_probability=0.0, rotate_degrees=0.0)
    camera = ModelProfile.from_sizes((480, 640), (480, 640), 518.86).sources[0]
    with Loader(Examples(opened("nyu", "nyu", "train", "list.txt"), camera, config)).batches(0) as batches:
        rows, columns = np.nonzero(next(batches).depth[0])
    assert (rows.min(), rows.max() + 1, columns.min(), columns.max() + 1) == (45, 472, 43, 608)


@pytest.mark.parametrize("chosen_by", ["list", "splits.mat"])
def test_nyu_mat_gives_raw_depth_the_right_way_round(chosen_by):
    write_mat(Path("nyu", nyu.LABELLED_MAT))
    if chosen_by == "list":
        Path("nyu/nyu_test.txt").write_text("kitchen/rgb_00001.jpg kitchen/sync_depth_00001.png 518.8579")
    else:
        scipy.io.savemat("nyu/splits.mat", {"testNdxs": np.array([[2]], np.uint16)})
    frame = opened("nyu", "nyu", "val")[0]
    assert frame.name == "kitchen/rgb_00001"
    np.testing.assert_allclose(frame.depth, NYU_DEPTH / 1000, rtol=1e-6)
    np.testing.assert_array_equal(frame.image[7:474, 7:632], NYU_IMAGE[7:474, 7:632])
    assert not frame.image[:7].any()


def test_fastdepth_scores_say_that_they_are_in_painted(run, trained, tmp_path):
    Path("nyu/nyudepthv2/val/official").mkdir(parents=True)
    with h5py.File("nyu/nyudepthv2/val/official/00001.h5", "w") as file:
        file["rgb"], file["depth"] = np.moveaxis(NYU_IMAGE, -1, 0), NYU_METRES
    np.testing.assert_array_equal(opened("nyu", "nyu", "val")[0].image, NYU_IMAGE)
    printed = run("evaluate", trained, "--config.data.name=nyu", "--config.data.root=nyu", "--out=results.json")
    assert "in-painted" in printed
    assert "in-painted" in toy.results(tmp_path)["notes"][0]


def test_the_795_labelled_frames_are_not_the_training_set():
    Path("nyu/official_splits/train/kitchen").mkdir(parents=True)
    for index in range(795):
        Path(f"nyu/official_splits/train/kitchen/rgb_{index:05d}.jpg").touch()
        Path(f"nyu/official_splits/train/kitchen/sync_depth_{index:05d}.png").touch()
    for root in ("nyu", "nyu/official_splits/train"):
        with pytest.raises(InputError, match=r"24,231 frames, but .* has 795 images"):
            opened("nyu", root, "train")


@pytest.mark.parametrize(
    ("images", "depths", "suffix"),
    [
        ("raw", ["data_depth_annotated/train", "data_depth_annotated/val"], ".png"),
        ("", ["train", "val"], ".jpg"),
        ("input", ["gt_depth", "gt_depth"], ".png"),
        ("", ["2011_09_26", "2011_09_28"], ".png"),
    ],
)
def test_kitti_layouts(images, depths, suffix):
    lines = [write_kitti(f"k/{images}", f"k/{depths[i]}", DRIVES[i], 5 + i, suffix) for i in range(2)]
    Path("list.txt").write_text("".join([*lines, f"2011_09_26/{DRIVES[0]}/image_02/data/0000000000.png None 721.5"]))
    split = opened("kitti", "k", "val", "list.txt")
    assert [(frame.name, frame.depth[0, 0], frame.image[0, 0, 0]) for frame in split.frames(range(len(split)))] == [
        (f"{DRIVES[0]}/0000000005", 5, 5),
        (f"{DRIVES[1]}/0000000006", 6, 6),
    ]
    next(Path("k").rglob("groundtruth/image_02/0000000006.png")).unlink()
    with pytest.raises(InputError, match=r"missing .*0000000006\.png"):
        opened("kitti", "k", "val", "list.txt")


@pytest.mark.parametrize("config", ["dwin_large_kitti", "trap_s_nyu", "trap_l_kitti_benchmark"])
def test_without_data_it_says_what_to_download(refused, server, config):
    command = f"depthjax prepare {config.split('_', 2)[2]} --download"
    assert command in refused(f"--config={config}")
    assert command in refused(f"--config={config}", "--config.data.root=.")
    assert not server.requests


def test_sunrgbd_bit_rotation():
    stored = np.array([8000, 65528, 1, 6465, 0], np.uint16)
    np.testing.assert_allclose(sunrgbd.decode(stored, 1000), [1, 8.191, 8.192, 9, 0])


def test_real_sunrgbd_frames(run, trained, real_data, tmp_path):
    root = real_data / "samples" / "sunrgbd"
    pairs = [(image, next(image.parents[1].glob("depth/*"))) for image in sorted(root.rglob("image/*.jpg"))]
    Path("list.txt").write_text("".join(f"{a.relative_to(root)} {b.relative_to(root)}\r\n" for a, b in pairs))
    split = opened("sunrgbd", root, "val", "list.txt")
    assert sorted(round(float((split[i].depth > 0).mean()), 2) for i in range(2)) == [0.68, 0.87]
    data = ["--config.data.name=sunrgbd", f"--config.data.root={root}", "--config.data.val_list=list.txt"]
    assert "2 images, protocol sunrgbd" in run("evaluate", trained, *data)


@pytest.mark.parametrize(
    "listing",
    [*published.NYU_LISTS.values(), *published.KITTI_LISTS.values(), published.SUNRGBD_LIST],
    ids=lambda x: x.file,
)
def test_the_published_lists_download_and_are_recognised(real_data, server, listing):
    server.files[f"/{listing.file}"] = (real_data / "splits" / listing.file).read_bytes()
    for _ in range(2):
        rows, notes = listing.rows(epath.Path("."), "")
        assert (len(rows), notes) == (listing.frames, [])
    assert len(server.requests) == 1


def test_a_list_with_the_wrong_hash_is_not_kept(server):
    server.files["/nyu_test.txt"] = b"a.jpg a.png"
    with pytest.raises(InputError, match="SHA-256"):
        published.NYU_LISTS["val"].rows(epath.Path("."), "")
    assert not toy.contents(Path())


def test_prepare_kitti_keeps_listed_frames_and_survives_a_broken_connection(run, refused, server, monkeypatch):
    for split, drive in zip(("train", "val"), DRIVES, strict=True):
        text = write_kitti(drive, f"labels/{split}", drive, 5).encode()
        write_kitti(drive, f"labels/{split}", drive, 6)
        server.files[f"/raw_data/{drive[:-5]}/{drive}.zip"] = zipped(drive)
        listing = replace(published.KITTI_LISTS[split], sha256=hashlib.sha256(text).hexdigest())
        monkeypatch.setitem(published.KITTI_LISTS, split, listing)
        server.files[f"/{listing.file}"] = text
    server.files["/data_depth_annotated.zip"] = zipped("labels")
    last = f"/raw_data/{DRIVES[1][:-5]}/{DRIVES[1]}.zip"
    server.cut_short.add(last)
    printed = run("prepare", "kitti", "--download", status=1)
    assert printed.startswith("Downloading 3 files")
    assert "again to continue" in printed

    server.cut_short.clear()
    server.requests.clear()
    run("prepare", "kitti", "--download")
    assert server.requests == [(last, 499)]
    assert [path.name for path in toy.contents(Path("data/kitti_files"))] == ["0000000005.png"] * 4
    assert opened("kitti", "", "val")[0].name == f"{DRIVES[1]}/0000000005"
    assert "already there" in run("prepare", "kitti", "--download")
    assert "pack of kitti" in refused(toy.CONFIG, "--config.data.root=data/kitti")


def test_prepare_nyu_and_sunrgbd(run, server):
    Path("train.txt").write_text(write_nyu("archive/sync", "kitchen_0028b"))
    Path("val.txt").write_text("kitchen/rgb_00001.jpg kitchen/sync_depth_00001.png")
    server.files["/sync.zip"] = zipped("archive")
    server.files[f"/{nyu.LABELLED_MAT}"] = write_mat(Path("a.mat")).read_bytes()
    run("prepare", "nyu", "--download", "--config.data.train_list=train.txt", "--config.data.val_list=val.txt")
    for split in ("train", "val"):
        assert toy.same(opened("nyu", "", split)[0], opened("nyu", "data/nyu_files", split, f"{split}.txt")[0])

    toy.save(Path("sun/SUNRGBD/kv1/a/image/1.jpg"), NYU_IMAGE)
    toy.save(Path("sun/SUNRGBD/kv1/a/depth/2.png"), NYU_DEPTH << 3)
    Path("sun.txt").write_text("SUNRGBD/kv1/a/image/1.jpg SUNRGBD/kv1/a/depth/2.png")
    server.files["/SUNRGBD.zip"] = zipped("sun")
    run("prepare", "sunrgbd", "--download", "--config.data.val_list=sun.txt")
    np.testing.assert_allclose(opened("sunrgbd", "", "val")[0].depth, NYU_DEPTH / 1000, rtol=1e-6)


def test_the_kitti_benchmark_from_download_to_submission(run, server, tmp_path):
    write_kitti("drive", "labels/train", DRIVES[0], 5)
    write_kitti("other", "labels/val", DRIVES[1], 5)
    image, selection = np.full((352, 1216, 3), 9, np.uint8), Path("selection/depth_selection")
    name = f"{DRIVES[1]}_KIND_0000000005_image_03.png"
    for kind, pixels in (("image", image), ("groundtruth_depth", np.full((352, 1216), 2560, np.uint16))):
        toy.save(selection / "val_selection_cropped" / kind / name.replace("KIND", kind), pixels)
    for index in range(2):
        toy.save(selection / f"test_depth_prediction_anonymous/image/{index:010d}.png", image)
    server.files["/data_depth_annotated.zip"] = zipped("labels")
    server.files["/data_depth_selection.zip"] = zipped("selection")
    server.files[f"/raw_data/{DRIVES[0][:-5]}/{DRIVES[0]}.zip"] = zipped("drive")
    run("prepare", "kitti_benchmark", "--download")

    settings = ["data.name=kitti_benchmark", "data.focal=None", "model.max_depth=88", "num_steps=1"]
    run(toy.CONFIG, *(f"--config.{setting}" for setting in settings), "--workdir=run")
    assert {"silog", "sq_error_rel", "abs_error_rel", "irmse"} < set(toy.results(tmp_path / "run"))
    assert "subset of the benchmark's 500" in run("evaluate", "run", "--submission=out.zip")
    with zipfile.ZipFile("out.zip") as archive:
        assert archive.namelist() == ["0000000000.png", "0000000001.png"]
        stored = np.asarray(Image.open(archive.open("0000000001.png")))
    assert stored.dtype == np.uint16
    np.testing.assert_allclose(stored / 256, toy.depthjax.load("run")(image), atol=1 / 500)
