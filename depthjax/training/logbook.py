"""metrics.jsonl, scores.jsonl and TensorBoard events."""

import json
import math
import tempfile
import time
import uuid
from pathlib import Path

from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from depthjax.files.failures import optional
from depthjax.files.paths import is_remote
from depthjax.shapes import Photo
from depthjax.training.run_folder import METRICS, SCORES

UPLOAD_SECONDS = 120


def _step_of(line: bytes) -> float:
    """Infinite for a line that is blank or was cut off."""
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return math.inf


def _forget_after(path: Path, step: int) -> list[float]:
    """Drops the lines that a resumed run will write again, and any broken ones. Returns the steps that stay."""
    path.touch()
    lines = path.read_bytes().replace(b"\0", b"\n").splitlines()  # A crash can leave a run of zeros.
    kept = [line for line in lines if _step_of(line) <= step]
    with path.open("r+b") as file:  # In place, because the run's lock is on this file.
        file.writelines(line + b"\n" for line in kept)
        file.truncate()
    return list(map(_step_of, kept))


class Logbook:
    """Appends to local files. For a bucket, which has no append, it uploads them whole now and then."""

    def __init__(self, folder: epath.Path, finished_steps: int):
        self._folder = folder
        self._staging = tempfile.TemporaryDirectory() if is_remote(folder) else None
        self._local = Path(self._staging.name if self._staging else folder)
        self._uploaded: dict[Path, int] = {}
        self._upload_time = time.monotonic()
        for name in (METRICS, SCORES):
            if self._staging and (folder / name).exists():
                (self._local / name).write_bytes((folder / name).read_bytes())
        _forget_after(self._local / METRICS, finished_steps)
        self.scored_steps = _forget_after(self._local / SCORES, finished_steps)  # Before this process started.
        (self._local / "tensorboard").mkdir(exist_ok=True)
        # Not SummaryWriter, which waits for ever on its background thread once a full disk has killed that.
        self._events = EventsWriter(str(self._local / "tensorboard" / "events"), f".{uuid.uuid4().hex[:8]}")
        self._event(
            finished_steps + 1, session_log=SessionLog(status=SessionLog.START)
        )  # TensorBoard drops later steps.

    def _event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))

    def _write(self, name: str, prefix: str, step: int, values: dict[str, float]) -> None:
        finite = {key: value if math.isfinite(value) else None for key, value in values.items()}
        with (self._local / name).open("a") as file:
            file.write(json.dumps({"step": step, **finite}) + "\n")
        for key, value in finite.items():
            if value is not None:
                self._event(step, summary=summary.scalar(f"{prefix}/{key}", value))
        self._events.flush()
        if time.monotonic() - self._upload_time > UPLOAD_SECONDS:
            self.upload()

    def training(self, step: int, values: dict[str, float]) -> None:
        self._write(METRICS, "train", step, values)

    def validation(self, step: int, scores: dict[str, float], sheet: Photo) -> None:
        self._event(step, summary=summary.image("val/examples", sheet, dataformats="HWC"))
        self._write(SCORES, "val", step, scores)

    def abs_rel_at(self, step: int) -> float | None:
        lines = (self._local / SCORES).read_bytes().splitlines()
        return next((json.loads(line)["abs_rel"] for line in lines if _step_of(line) == step), None)

    def upload(self) -> None:
        """Call it before a checkpoint, so that the logs are not behind one. What fails goes with the next."""
        if not self._staging:
            return
        with optional("upload the logs"):
            for path in self._local.rglob("*"):
                if path.is_file() and self._uploaded.get(path) != path.stat().st_size:
                    data = path.read_bytes()
                    (self._folder / path.relative_to(self._local).as_posix()).write_bytes(data)
                    self._uploaded[path] = len(data)
        self._upload_time = time.monotonic()

    def close(self) -> None:
        self._events.close()
        self.upload()
        if self._staging:
            self._staging.cleanup()
