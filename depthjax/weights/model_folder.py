"""Models on disk. Each carries its config, and so its depth range, and its `ModelProfile`."""

import json
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from ml_collections import ConfigDict

from depthjax import __version__, plugin_sources, sharding
from depthjax.config.build import build_model, list_network_plugins
from depthjax.config.encoders import PUBLISHED_WEIGHTS
from depthjax.config.loading import from_dict
from depthjax.config.sources import data_sections
from depthjax.data import training_record
from depthjax.data.training_record import TrainingRecord
from depthjax.errors import InputError, some_of
from depthjax.files.outputs import check_outputs, write_outputs
from depthjax.files.paths import as_path, is_remote, write_json
from depthjax.models.depth_model import variable_shapes
from depthjax.profiles import ModelProfile
from depthjax.shapes import Tree
from depthjax.weights import depth_anything
from depthjax.weights.files import locate, read_safetensors

# Version 1 lacks `kind`, `identities`, and all but the camera's first three fields.
# Version 2 lacks `software`, mixtures, averaged weights, the best checkpoint and uncertainty.
# Version 3 lacks the training record, `step`, `plugins`, `layer_plan` and the metadata of checkpoints.
FORMAT_VERSION = 4
CARD = "config.json"
CHECKPOINTS = "checkpoints"  # In a run folder,
WEIGHTS = "model.safetensors"  # or else this.
RESULTS = "results.json"
BEST = "best"  # The folder of a run's best checkpoint, and its name after an @.
# It is true only of scores on those frames, so scoring adds it.
_FORMAT_3_CALIBRATION_NOTE = "Training: The uncertainty is calibrated on this run's val frames"
log = logging.getLogger(__name__)


class Kind(StrEnum):
    RUN = "run"
    EXPORTED = "exported"
    DEPTH_ANYTHING = "depth_anything"  # As Transformers stores it.


@dataclass(frozen=True)
class Card:
    """What config.json holds."""

    config: ConfigDict
    profile: ModelProfile  # In a run, each checkpoint has its own, with the calibration of its weights.
    kind: Kind = Kind.EXPORTED
    training_frames: int | None = None  # Of a run.
    notes: tuple[str, ...] = ()  # How its training departed from the recipe.
    identities: dict[str, str] = field(default_factory=dict)  # Of its "train" and "val" frames.
    software: tuple[dict[str, Any], ...] = ()  # Each commit and set of libraries that it was trained with.
    kept_profiles: dict[str, ModelProfile] = field(default_factory=dict)  # Of format 3's RUN@best and RUN@STEP.
    kept_steps: tuple[int, ...] = ()  # Checkpoints retained under an earlier value of keep_every.
    step: int | None = None  # The training step of the weights, in an exported model.
    plugins: plugin_sources.PluginRecord = field(default_factory=dict)
    layer_plan: dict[str, Any] | None = None  # The fields of a run's `LayerPlan`.
    checksums: dict[str, int] = field(default_factory=dict)  # CRC-32 of an exported model's other files, by name.

    def write(self, folder: epath.Path, overwrite: bool = True) -> None:
        values = {
            "format_version": FORMAT_VERSION,
            "depthjax_version": __version__,
            "config": self.config.to_dict(),
            "camera": self.profile.to_json(),
            "kind": self.kind,
            "training_frames": self.training_frames,
            "notes": self.notes,
            "identities": self.identities,
            "software": self.software,
            "kept_cameras": {name: profile.to_json() for name, profile in self.kept_profiles.items()},
            "kept_steps": self.kept_steps,
            "step": self.step,
            "plugins": self.plugins,
            "layer_plan": self.layer_plan,
            "checksums": self.checksums,
        }
        write_json(folder / CARD, values, overwrite)

    @classmethod
    def read(cls, folder: epath.Path) -> "Card":
        values = _card_values(folder)
        if depth_anything.is_depth_anything(values):
            return cls(depth_anything.config_for(values, folder), depth_anything.PROFILE, Kind.DEPTH_ANYTHING)
        try:
            if values["format_version"] <= FORMAT_VERSION:
                kind_in_version_1 = Kind.EXPORTED if values["training_frames"] is None else Kind.RUN
                return cls(
                    _migrate_config(from_dict(values["config"]), values["format_version"]),
                    ModelProfile.from_json(values["camera"]),
                    Kind(values.get("kind", kind_in_version_1)),
                    values["training_frames"],
                    tuple(note for note in values["notes"] if not note.startswith(_FORMAT_3_CALIBRATION_NOTE)),
                    values.get("identities", {}),
                    tuple(values.get("software", ())),
                    {name: ModelProfile.from_json(x) for name, x in values.get("kept_cameras", {}).items()},
                    tuple(values.get("kept_steps", ())),
                    values.get("step"),
                    values.get("plugins", {}),
                    values.get("layer_plan"),
                    values.get("checksums", {}),
                )
        except InputError as error:
            raise InputError(f"{folder / CARD} may be from a newer depthjax. {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _not_a_model(folder) from error
        raise InputError(f"{folder} was written by depthjax {values['depthjax_version']}. Upgrade to read it.")


def _migrate_config(config: ConfigDict, format_version: int) -> ConfigDict:
    """States what releases up to format 3 assumed about a user's own data."""
    for data in data_sections(config) if format_version <= 3 else ():
        data.assumed_depth_scale = 1000.0
        if data.name == "folder":
            data.sequence_level = 1
            data.val_fraction = 0.1 if data.val_fraction is None else data.val_fraction
    return config


def _not_a_model(folder: epath.Path) -> InputError:
    return InputError(f"{folder} is not a depthjax model: its {CARD} is missing or not one of ours.")


def _card_values(folder: epath.Path) -> Any:
    try:
        return json.loads((folder / CARD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError) as error:
        raise _not_a_model(folder) from error


def _find_folder(name: epath.PathLike) -> epath.Path:
    """A local or remote folder, or a Hugging Face repository, which is downloaded."""
    if as_path(name).exists() and not as_path(name).is_dir():
        raise InputError(f"{name} is a file, but a model is a folder. `depthjax convert` reads PyTorch files.")
    folder = locate(os.fspath(name), CARD).parent
    if not as_path(name).exists():
        card = Card.read(folder)  # Before the weights of somebody else's kind of model are fetched.
        locate(os.fspath(name), WEIGHTS)
        if card.kind == Kind.EXPORTED:
            with suppress(InputError):  # Without it, the scores say that they could not be checked.
                locate(os.fspath(name), training_record.FILENAME)
    return folder


def is_run_directory(directory: epath.Path) -> bool:
    try:
        return Card.read(directory).kind == Kind.RUN
    except InputError:
        return False


def check_model_outputs(directory: epath.Path, overwrite: bool, inputs: Iterable[epath.PathLike] = ()) -> None:
    """Raises `InputError` unless `write_model` may write to `directory`. `overwrite` never applies to a run."""
    if is_run_directory(directory):
        raise InputError(f"{directory} is a run directory, and a model would replace its {CARD}. Choose another --out.")
    check_outputs([directory / name for name in (WEIGHTS, training_record.FILENAME, CARD)], overwrite, inputs)


def _remove_local_paths(config: ConfigDict) -> ConfigDict:
    config = from_dict(config.to_dict())
    for data in data_sections(config):
        for key in ("images", "depths", "masks", "intrinsics"):
            relative = data[key].removeprefix(f"{data.root}/") if data.root else data[key]
            data[key] = os.path.basename(relative) if os.path.isabs(relative) or is_remote(relative) else relative
        data.update(root="", train_list="", val_list="")
    if config.model.pretrained not in PUBLISHED_WEIGHTS.values():
        config.model.pretrained = os.path.basename(config.model.pretrained)
    config.model.start_from = ""
    return config


def write_model(
    folder: epath.Path, card: Card, variables: Tree, record: TrainingRecord | None = None, overwrite: bool = False
) -> None:
    """A folder to share: the weights, their `record` if known, and the card, less the paths of this machine."""
    config = _remove_local_paths(card.config)
    arrays = {name: np.ascontiguousarray(x, np.float32) for name, x in flatten_dict(variables, sep="/").items()}
    _check_fit(arrays, variable_shapes(build_model(config)), "These variables do not fit the config")
    record = record or TrainingRecord.create_empty(is_complete=False)
    files = {WEIGHTS: safetensors.numpy.save(arrays), training_record.FILENAME: record.to_bytes()}
    checksums = {name: zlib.crc32(content) for name, content in files.items()}
    card = replace(card, config=config, kind=Kind.EXPORTED, training_frames=None, checksums=checksums)
    # The card goes first, so that an interrupted overwrite never leaves files that pass for one model.
    replace(card, kept_profiles={}, kept_steps=(), layer_plan=None).write(folder, overwrite)
    write_outputs(folder, files, overwrite)


def _check_fit(arrays: dict[str, np.ndarray], shapes: Tree, complaint: str) -> None:
    stored, expected = (
        {(name, x.shape) for name, x in tree.items()} for tree in (arrays, flatten_dict(shapes, sep="/"))
    )
    if stored != expected:
        raise InputError(f"{complaint}, at {some_of(sorted({name for name, _ in stored ^ expected}))}.")


def _read_exported(path: epath.Path, shapes: Tree) -> Tree:
    arrays = read_safetensors(path)
    _check_fit(arrays, shapes, f"{path} does not fit its {CARD}")
    return unflatten_dict(arrays, sep="/")


@dataclass(frozen=True)
class StoredModel:
    """A MODEL: a folder or a repository, or one of a run's checkpoints, as RUN@best or RUN@STEP."""

    name: str  # The same from any working folder.
    folder: epath.Path
    card: Card
    checkpoint: str = ""  # Empty for the last.

    @classmethod
    def open(cls, model: epath.PathLike) -> "StoredModel":
        found = None if as_path(model).exists() else re.fullmatch(rf"(.+?)/?@({BEST}|\d+)", os.fspath(model))
        where, checkpoint = found.groups() if found else (os.fspath(model), "")
        folder = _find_folder(where)
        card, name = Card.read(folder), str(as_path(where)) if as_path(where).exists() else where
        if checkpoint and card.kind != Kind.RUN:
            raise InputError(f"{where} is not a run folder, so it has no checkpoint @{checkpoint}.")
        card = replace(card, profile=card.kept_profiles.get(checkpoint, card.profile))
        return cls(f"{name}@{checkpoint}" if checkpoint else name, folder, card, checkpoint)

    def read_training_record(self) -> TrainingRecord:
        return TrainingRecord.read(self.folder)

    def read_weights(self) -> tuple[Tree, Card]:
        """The variables, and the card with their own step, profile and warnings."""
        folder, card = self.folder, self.card
        shapes = variable_shapes(build_model(card.config))
        current_plugins = plugin_sources.get_record(list_network_plugins(card.config))
        card = replace(
            card, notes=(*card.notes, *plugin_sources.check_unchanged(card.plugins, current_plugins, self.name))
        )
        if card.kind == Kind.DEPTH_ANYTHING:
            return depth_anything.convert_depth_anything(read_safetensors(folder / WEIGHTS), shapes, str(folder)), card
        if card.kind == Kind.EXPORTED:
            self._verify_files()
            return _read_exported(folder / WEIGHTS, shapes), card
        mesh = sharding.make_mesh()
        shapes = sharding.placed(shapes, jax.tree.map(lambda _: sharding.replicated(mesh), shapes))
        step, variables, metadata = self._restore(shapes, mesh)
        profile = ModelProfile.from_json(metadata["camera"]) if metadata else card.profile
        notes = (*card.notes, *self._describe_checkpoint(step, metadata))
        return sharding.local_copy(variables, mesh), replace(card, profile=profile, step=step, notes=notes)

    def _verify_files(self) -> None:
        for name, checksum in self.card.checksums.items():
            path = self.folder / name
            if path.exists() and zlib.crc32(path.read_bytes()) != checksum:
                raise InputError(f"{path} is not the file that its {CARD} was written with. Export the model again.")

    def _describe_checkpoint(self, step: int, metadata: dict[str, Any] | None) -> Iterator[str]:
        if step < (num_steps := self.card.config.num_steps):
            yield f"These weights are from step {step:,} of {num_steps:,}."
            if not self.checkpoint:
                log.warning(f"{self.name} is unfinished: its newest checkpoint is step {step:,} of {num_steps:,}.")
        if metadata and (calibration_step := metadata["calibration_step"]) != step:
            calibration = (
                "not calibrated" if calibration_step is None else f"calibrated as at step {calibration_step:,}"
            )
            yield f"These weights were saved when the run stopped, and are {calibration}."
        if self.checkpoint == BEST:
            yield "This checkpoint was chosen for its score on the run's val frames, which flatters its scores there."

    def _restore(self, shapes: Tree, mesh: Mesh) -> tuple[int, Tree, dict[str, Any] | None]:
        from depthjax.weights import best, checkpoints  # Orbax takes a second to import.

        wanted, steps = self.checkpoint, checkpoints.saved_steps(self.folder / CHECKPOINTS)
        if not wanted or (wanted != BEST and int(wanted) in steps):
            name = "average" if self.card.config.optimizer.ema else "variables"
            restored = checkpoints.restore(
                self.folder / CHECKPOINTS, {name: shapes}, step=int(wanted) if wanted else None
            )
            if restored is None:
                raise InputError(f"{self.folder} has no weights yet: its run has not reached a checkpoint.")
            return restored.step, restored.trees[name], restored.metadata
        chosen = best.restore(self.folder / BEST, mesh, shapes)
        if chosen and (wanted == BEST or int(wanted) == chosen[0].step):
            return chosen[0].step, chosen[1].trees["variables"], chosen[1].metadata
        kept = [*map(str, sorted(steps)), *([f"{BEST} (step {chosen[0].step})"] if chosen else [])]
        raise InputError(f"{self.folder} has no checkpoint @{wanted}. It keeps: {some_of(kept, 20) or 'none yet'}.")
