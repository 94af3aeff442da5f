"""Fetches files and unpacks the wanted parts of archives. A rerun picks up where the last one ended."""

import hashlib
import http.client
import logging
import shutil
import urllib.request
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from etils import epath
from tqdm import tqdm

from depthjax.errors import InputError, some_of
from depthjax.files.listing import absent
from depthjax.files.paths import write_whole
from depthjax.files.streams import map_in_threads

TIMEOUT_SECONDS = 30
log = logging.getLogger(__name__)


def _size(url: str) -> int | None:
    try:
        with urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=TIMEOUT_SECONDS) as reply:
            return int(reply.headers["Content-Length"])
    except (OSError, TypeError):
        return None


def fetch_checked(url: str, sha256: str, path: Path) -> None:
    """For small files, which several hosts may fetch at once."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply:
            data = reply.read()
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download {url}: {error}. Fetch it another way and save it as {path}.") from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise InputError(f"{url} does not have the expected SHA-256, {sha256}, so it was not kept.")
    write_whole(epath.Path(path), data)


def fetch(url: str, path: Path) -> None:
    """`path` appears only once it is whole. An interrupted download continues."""
    part = path.with_name(f"{path.name}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    have = part.stat().st_size if part.exists() else 0
    # Asking for the last byte again keeps the range valid when the part is already whole.
    request = urllib.request.Request(url, headers={"Range": f"bytes={have - 1}-"} if have else {})
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as reply, part.open("ab") as file:
            start = file.truncate(have - 1 if reply.status == http.HTTPStatus.PARTIAL_CONTENT else 0)
            total = reply.length and start + reply.length
            with tqdm.wrapattr(reply, "read", total, desc=path.name, initial=start, disable=None) as stream:
                shutil.copyfileobj(stream, file, 2**20)
        if total and part.stat().st_size != total:
            raise ConnectionError("the connection closed early")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download {url}: {error}. Run the same command again to continue.") from error
    part.replace(path)


@dataclass(frozen=True)
class Download:
    """A plain file, or a zip archive to unpack under the folder `into`."""

    url: str
    into: str = ""
    members: Collection[str] | None = None  # The ends of the paths to keep, which are where they go,
    prefix: str | None = None  # or else the start of the paths to keep as they are.

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def _receipt(self, root: Path) -> Path:
        return root / self.into / f".{self.name}.unpacked"

    def is_done(self, root: Path) -> bool:
        if self.members is not None:
            return not absent(epath.Path(root / self.into), self.members)
        return (root / self.name if self.prefix is None else self._receipt(root)).exists()

    def run(self, root: Path) -> None:
        """An archive that the user put in `root` is used, and kept. One that is fetched is deleted once unpacked."""
        is_archive = self.members is not None or self.prefix is not None
        users_own, fetched = root / self.name, root / f"{self.name}.fetched"
        path = fetched if is_archive and not users_own.exists() else users_own
        if not path.exists():
            fetch(self.url, path)
        if not is_archive:
            return
        try:
            with zipfile.ZipFile(path) as archive:
                self._unpack(archive, root)
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is damaged ({error}). Delete it and run the same command again.") from error
        fetched.unlink(missing_ok=True)

    def _unpack(self, archive: zipfile.ZipFile, root: Path) -> None:
        """Files that are there already stay as they are."""
        if self.members is None:
            files = [name for name in archive.namelist() if name.startswith(self.prefix or "") and name[-1] != "/"]
            inside = [name for name in files if not name.startswith("/") and ".." not in name.split("/")]
            for name in absent(epath.Path(root / self.into), inside):
                write_whole(epath.Path(root / self.into / name), archive.read(name))
            write_whole(epath.Path(self._receipt(root)), b"")
            return
        wanted = set(absent(epath.Path(root / self.into), self.members))
        for name in archive.namelist():
            parts = name.split("/")
            for member in wanted.intersection("/".join(parts[start:]) for start in range(len(parts))):
                write_whole(epath.Path(root / self.into / member), archive.read(name))
                wanted.remove(member)
        if wanted:
            raise InputError(f"{self.url} lacks {len(wanted):,} listed files: {some_of(sorted(wanted))}.")


def download_all(downloads: Sequence[Download], root: Path) -> None:
    """One archive at a time, so the disk needs room only for the largest and for what is kept."""
    pending = [download for download in downloads if not download.is_done(root)]
    if not pending:
        return
    sizes = list(map_in_threads(_size, [download.url for download in pending], threads=8))
    known = [size for size in sizes if size is not None]
    unknown = f", and {sizes.count(None)} of unknown size" if None in sizes else ""
    log.info(
        f"Downloading {len(known)} files, {tqdm.format_sizeof(sum(known), 'B')} in all{unknown}, to {root}. "
        f"The largest is {tqdm.format_sizeof(max(known, default=0), 'B')}; each archive is deleted once unpacked."
    )
    for number, download in enumerate(pending, start=1):
        log.info(f"{number} of {len(pending)}: {download.name}")
        download.run(root)
