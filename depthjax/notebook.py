"""For notebooks: the files that their users bring, and pages to show."""

import hashlib
import html
import zipfile
from pathlib import Path

from depthjax.commands.cli import run
from depthjax.errors import InputError
from depthjax.files.paths import as_path
from depthjax.images import read_photo
from depthjax.shapes import Photo
from depthjax.weights.files import PICKLE_SUFFIXES
from depthjax.weights.model_folder import CARD


def _given(name: str) -> str:
    """The name as it is, except that "upload" asks for a file in Colab."""
    if name.strip().lower() != "upload":
        return name.strip()
    try:
        from google.colab import files
    except ImportError as error:
        raise InputError('"upload" works only in Colab. Give the path of the file instead.') from error
    names = list(files.upload())
    if len(names) != 1:
        raise InputError(f"Upload one file, not {len(names)}. Zip a folder first.")
    return names[0]


def _folder_for(name: str) -> Path:
    """Named after the file's contents, so that running a cell again finds the same folder, and a run resumes."""
    try:
        with open(name, "rb") as file:
            return Path("uploads") / hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error


def _unzipped(name: str, marker: str) -> str:
    """The folder in a zip file that holds `marker`, however deeply it was wrapped. Other names pass through."""
    if not name.lower().endswith(".zip"):
        return name
    try:
        with zipfile.ZipFile(name) as archive:
            wanted = [member for member in archive.namelist() if not member.startswith("__MACOSX")]
            archive.extractall(folder := _folder_for(name), wanted)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot unzip {name}: {error}") from error
    found = list(folder.rglob(marker, case_sensitive=False))
    if len(found) != 1:
        raise InputError(f"{name} should hold one {marker}, but it holds {len(found)}.")
    return str(found[0].parent)


def data_folder(name: str) -> str:
    """From a data set in the `folder` layout, or a zip file of one."""
    return _unzipped(_given(name), "train")


def model_folder(name: str, trap_config: str = "trap_s_nyu") -> str:
    """From any MODEL, a zip file of one, or a checkpoint of the Trap authors that `trap_config` describes."""
    name = _given(name)
    if not name.lower().endswith(PICKLE_SUFFIXES):
        return _unzipped(name, CARD)
    folder = _folder_for(name) / Path(trap_config).stem
    if not (folder / CARD).exists():
        run("convert", f"--config={trap_config}", f"--out={folder}", "--", name)
    return str(folder)


def photo(name: str) -> Photo:
    return read_photo(as_path(_given(name)))


def framed(page: bytes) -> str:
    """HTML that shows a whole page inside a cell's output."""
    return (
        f'<div><iframe srcdoc="{html.escape(page.decode())}" style="width:100%;height:900px;border:0"></iframe></div>'
    )
