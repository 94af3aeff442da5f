"""Paths that may be local or in a bucket."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def as_path(path: epath.PathLike) -> epath.Path:
    """Absolute, because Orbax refuses relative paths."""
    if not is_remote(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    import fsspec

    # gcsfs would trust a listing for ever, and so miss what TensorStore, other hosts and other runs write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(path)


def size_in_bytes(path: epath.Path) -> int:
    """`epath`'s own `stat` fails on a local file whose owner has no name, as in Docker and on NFS."""
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def move_directory(source: epath.Path, destination: epath.Path) -> None:
    """`destination` must not exist. In a bucket, every object is copied before any is deleted."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if not is_remote(source):
        source.rename(destination)
        return
    import fsspec

    filesystem, key = fsspec.url_to_fs(os.fspath(source))
    filesystem.mv(key, os.fspath(destination), recursive=True)


def cache_folder() -> Path:
    return Path(os.environ.get("DEPTHJAX_CACHE") or Path.home() / ".cache" / "depthjax")


def _publish_exclusively(draft: Path, path: epath.Path) -> None:
    """Gives `draft` the name `path`, or raises `FileExistsError`. It takes no lock, so SIGKILL leaves none."""
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:  # FAT and some network file systems have no hard links.
        Path(path).touch(exist_ok=False)
        draft.replace(path)


@contextmanager
def _open_upload(path: epath.Path, overwrite: bool) -> Iterator[IO[bytes]]:
    import fsspec

    filesystem, key = fsspec.url_to_fs(os.fspath(path))
    with filesystem.open(key, "wb" if overwrite else "xb") as file:
        try:
            yield file
        except BaseException:
            file.closed = True  # Otherwise close() would commit the truncated object.
            raise


@contextmanager
def _open_draft(path: epath.Path, overwrite: bool) -> Iterator[IO[bytes]]:
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
        if overwrite:
            draft.replace(path)
        else:
            _publish_exclusively(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing_whole(path: epath.Path, overwrite: bool = True) -> Iterator[IO[bytes]]:
    """Writes `path` atomically. Without `overwrite`, all concurrent writers but one get `FileExistsError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (_open_upload if is_remote(path) else _open_draft)(path, overwrite) as file:
            yield file
    except FileExistsError as error:
        raise FileExistsError(
            f"Another process created {path} while this command ran, and it was not replaced. "
            "Give each command its own output path, or pass --overwrite."
        ) from error


def write_whole(path: epath.Path, data: bytes | bytearray, overwrite: bool = True) -> None:
    with writing_whole(path, overwrite) as file:
        file.write(data)


def write_json(path: epath.Path, values: Any, overwrite: bool = True) -> None:
    write_whole(path, (json.dumps(values, indent=2, allow_nan=False) + "\n").encode(), overwrite)
