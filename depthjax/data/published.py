"""The published split lists. They are downloaded, not bundled, because of their licences."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from etils import epath

from depthjax.data.downloads import fetch_checked
from depthjax.data.lists import Row, read_list, stem
from depthjax.errors import InputError
from depthjax.files.paths import as_path, cache_folder

LISTS_URL = (
    "https://raw.githubusercontent.com/ICSResearch/TrapAttention/077d8f69d80fa162eca18c9d916b63eaa22c59e5/splits"
)


def fingerprint(names: Iterable[str]) -> str:
    """Tells sets of frames apart, whatever their order."""
    return hashlib.sha256("\n".join(sorted(names)).encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class PublishedList:
    file: str
    frames: int  # Those with a label.
    frames_fingerprint: str
    sha256: str

    def _own_copy(self, root: epath.Path) -> epath.Path:
        for folder in (root, root / "splits"):
            if (folder / self.file).exists():
                return folder / self.file
        path = cache_folder() / "splits" / self.file
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256:
            fetch_checked(f"{LISTS_URL}/{self.file}", self.sha256, path)
        return epath.Path(path)

    def rows(self, root: epath.Path, listed: str) -> tuple[list[Row], list[str]]:
        """The labelled rows of this list, or of the user's in its place, and a note if they differ."""
        path = as_path(listed) if listed else self._own_copy(root)
        # The focal lengths are dropped: the published protocols do not correct for them.
        rows = [Row(row.image.lstrip("/"), row.depth.lstrip("/")) for row in read_list(path) if row.depth]
        if not rows:
            raise InputError(f"No frame in {path} has a label.")
        if fingerprint(stem(row.image) for row in rows) == self.frames_fingerprint:
            return rows, []
        return rows, [self.subset_note(len(rows))]

    def subset_note(self, frames: int) -> str:
        return f"These {frames:,} frames are a subset or another list, not the {self.frames:,} of {self.file}."


NYU_LISTS = {
    "train": PublishedList(
        "nyu_train.txt", 24_231, "cc8aa211aea15232", "11dcd508d3c669b2fed27eff2919a076484eea8ab6b1f889f32da6fc0a395354"
    ),
    "val": PublishedList(
        "nyu_test.txt", 654, "b69a1438e6b67601", "e92c191d5835a22589b843c11b80cd7235d5bd0d4136e42a6debcea4511bf906"
    ),
}
KITTI_LISTS = {
    "train": PublishedList(
        "kitti_eigen_train.txt",
        23_158,
        "e46b267e308e7f52",
        "3655308ee4a017094dc620402db3fc587d769cfbfa9a16c6d0f8de6dcbe109ec",
    ),
    "val": PublishedList(
        "kitti_eigen_test.txt",
        652,
        "b2603830d8f27010",
        "8d0499af9ab4c0d1cd7944d572b0e0e4412feab1e73f4003038426fde699b53a",
    ),
}
SUNRGBD_LIST = PublishedList(
    "SUNRGBD_val_splits.txt",
    5_050,
    "f82fa3c92ab0f2c0",
    "a3f59e7fce9db49690f6993e9fe8c4ad1cb556a359f512138ee710b60bf5f0f2",
)
