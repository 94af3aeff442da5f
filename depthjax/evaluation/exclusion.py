"""Keeps a model's training frames out of its scores."""

from depthjax.data.survey import Survey, survey
from depthjax.data.training_record import INCOMPLETE_WARNING, TrainingRecord
from depthjax.errors import InputError


class OnlyTrainingFramesError(InputError):
    pass


def exclude_training_frames(
    frames: Survey, record: TrainingRecord | None, include_training_frames: bool
) -> tuple[Survey, list[str]]:
    """Returns the `frames` to score, and the warnings for their scores. Saved predictions have no `record`."""
    if record is None:
        return frames, []
    unseen, frame_count = record.exclude_from(frames.split), len(frames.split)
    seen_count, warnings = frame_count - len(unseen), [] if record.is_complete else [INCOMPLETE_WARNING]
    if not seen_count:
        return frames, warnings
    seen = f"{seen_count:,} of the {frame_count:,} frames were trained on"
    if include_training_frames:
        return frames, [f"{seen} and are scored, so these scores say little about new frames.", *warnings]
    if not len(unseen):
        raise OnlyTrainingFramesError(
            f"All {frame_count:,} frames were trained on. Give other frames or, to score these with a warning, add "
            "--config.eval.include_training_frames=true."
        )
    return survey(unseen), [f"{seen}, and are excluded.", *warnings]
