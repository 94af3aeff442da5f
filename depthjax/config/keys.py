"""The one definition of every config key: its default, its type and its meaning."""

from typing import Any, NamedTuple


class Key(NamedTuple):
    value_type: type
    default: Any  # None for a key that is unset by default.
    meaning: str
    nullable: bool = False  # Whether None is valid although the default is not None.


RUN_KEYS = {
    "seed": Key(int, 0, "Seeds the initial weights, the order of the frames, augmentation and stochastic depth."),
    "batch_size": Key(int, 8, "Examples in a step, over all devices."),
    "num_examples": Key(int, 80_000, "Examples in the whole run, so changing `batch_size` changes the step count."),
    "num_steps": Key(int, None, "Steps in the whole run. If set, it takes precedence over `num_examples`."),
    "dtype": Key(
        str,
        "auto",
        "The compute type: `bfloat16`, `float32`, or `auto` for bfloat16 only where the devices have instructions for "
        "it. A run records the resolved type and resumes with it. Weights are always float32.",
    ),
    "log_every": Key(int, 50, "Steps between lines of metrics.jsonl."),
    "eval_every": Key(int, 2_000, "Steps between validations. With 0, only the last step is scored."),
    "checkpoint_every": Key(
        int, 1_000, "Steps between checkpoints, of which the two newest are retained. With 0, only the last is saved."
    ),
    "keep_every": Key(int, 0, "Steps between checkpoints that are retained permanently. 0 retains none."),
    "profile_steps": Key(tuple, None, "The first and last step to profile for TensorBoard."),
    "fsdp": Key(bool, False, "Shards the weights and the optimizer state over the devices."),
    "remat": Key(bool, False, "Recomputes each block in the backward pass, to save memory."),
    "accumulation": Key(int, 1, "Micro-batches in each batch."),
    "per_device_batch_size": Key(
        int,
        None,
        "Sets `batch_size` to this times the device count. If that is k times the recipe's, the learning rates are "
        "multiplied by sqrt(k) and, unless `num_steps` is set, the steps are divided by k.",
    ),
}

MODEL_KEYS = {
    "name": Key(
        str,
        "trap_s",
        "`trap_{s,m,l}`, `dwin_{xxtiny,xtiny,tiny,small,base,large}`, `depth_anything_{small,base,large}` or "
        "`dinov2_{small,base}_light`.",
    ),
    "encoder": Key(str, "", "Replaces the named model's encoder, as with `swin_tiny`."),
    "decoder": Key(str, "", "Replaces the named model's decoder, as with `dpt`."),
    "head": Key(str, "", "Replaces the depth head with a plug-in's."),
    "encoder_options": Key(dict, {}, "Sets any field of the encoder, as in `model.encoder_options.width=32`."),
    "decoder_options": Key(dict, {}, "Sets any field of the decoder."),
    "head_options": Key(dict, {}, "Sets any field of the head."),
    "pretrained": Key(
        str,
        "",
        "Encoder weights: a file, a Hugging Face repository, `auto` for the encoder's published weights if it has "
        "any, or empty for random weights.",
    ),
    "start_from": Key(str, "", "A `MODEL` to fine-tune. Its architecture and weights replace those named here."),
    "max_depth": Key(
        float, None, "Meters. Depth is this times a sigmoid. Unset: that of `start_from`, or `data.max_depth`, or 10."
    ),
    "start_depth": Key(
        float, None, "Meters that an untrained head predicts. Unset: half the range, or half the shortest source's."
    ),
    "earlier_max_depths": Key(tuple, None, "Recorded by fine-tuning when `max_depth` changes. Leave it unset."),
    "uncertainty": Key(bool, None, "Adds a head that predicts each pixel's error. Unset: as in `start_from`, or off."),
    "drop_path": Key(float, None, "The encoder's highest stochastic depth rate. Unset: the encoder's own."),
    "decoder_widths": Key(tuple, None, "Channels, fine to coarse: 5 for Trap, 4 for others. Unset: the model's own."),
    "blocks_per_span": Key(int, None, "Trap: encoder blocks in each block selection. 1 disables the selection."),
    "spans": Key(tuple, None, "Trap: five explicit (start, end) ranges of encoder blocks."),
    "trap_attention": Key(bool, None, "Trap: false removes trap attention."),
    "attention_traps": Key(
        str,
        None,
        "Trap: the functions of trap attention. `rounded` (the paper's), `unrounded`, `sine_of_square`, `none`, "
        "`relu`, `gelu`, `silu` or `learned`.",
    ),
    "interpolation_traps": Key(
        str, None, "Trap: the functions of trap interpolation, as for `attention_traps`, or `bilinear`."
    ),
    "batch_norm_momentum": Key(
        float, None, "Of the encoder's BatchNorm. Unset: the encoder's own, or for XCiT 10 / `num_steps` if larger."
    ),
    "normalize_global_window": Key(bool, None, "Dwin-SAT: normalizes the global window, as GCViT does."),
    "pad_to": Key(int, None, "Images are padded to multiples of this: 32 if unset, or 16 for DINOv2 with DPT."),
}

OPTIMIZER_KEYS = {
    "learning_rate": Key(float, 1e-4, "AdamW's peak learning rate, at the end of the warm-up."),
    "initial_learning_rate": Key(float, 0.0, "The learning rate at the start of the warm-up."),
    "warmup_fraction": Key(float, 0.05, "The fraction of the steps that the linear warm-up takes."),
    "warmup_steps": Key(int, None, "If set, it takes precedence over `warmup_fraction`."),
    "decay": Key(
        str, "linear", "The decay to zero: `linear`, `cosine`, or `plateau`, which holds the peak and then is linear."
    ),
    "decay_fraction": Key(
        float, 0.2, "With `plateau`, the final fraction of the steps that decays. Until then `num_steps` may be raised."
    ),
    "weight_decay": Key(float, 0.01, "AdamW's weight decay, which excludes norms, position tables and class tokens."),
    "encoder_multiplier": Key(
        float,
        1.0,
        "The encoder's learning rate over `learning_rate`. 0 freezes the encoder. `None` follows the encoder: 0.04 for "
        "a trained DINOv2, 0.25 for another trained encoder, and 1 for random weights.",
        nullable=True,
    ),
    "frozen_share": Key(
        float,
        0.0,
        "The fraction of a trained encoder's blocks that is frozen, from the first. `None` follows the encoder: two "
        "thirds for a trained DINOv2, and otherwise 0.",
        nullable=True,
    ),
    "only_uncertainty": Key(bool, False, "Freezes all but the uncertainty head, to add one to a trained model."),
    "layer_decay": Key(float, 1.0, "Each encoder block's learning rate is this times the next one's. 1 disables it."),
    "ema": Key(float, 0.0, "The decay of a moving average of the weights, which is then the model. 0 disables it."),
    "clip_norm": Key(float, None, "Clips the gradient to this global norm."),
}

LOSS_KEYS = {
    "terms": Key(str, "silog", "Names and weights, as in `silog,gradient=0.5`. `silog` is the scale-invariant loss."),
    "group_size": Key(int, 1, "Consecutive images whose pixels `silog` pools."),
    "scale_invariance": Key(float, 0.85, "The papers' lambda in `silog`: 1 ignores global scale errors entirely."),
}

DATA_KEYS = {
    "name": Key(
        str,
        "folder",
        "`folder`, `scenes`, `tfds`, `nyu`, `kitti`, `kitti_benchmark`, `sunrgbd`, `moge` or a plug-in's.",
    ),
    "root": Key(str, "", "The directory of the files, or a pack from `depthjax prepare`. Empty: `data/<name>`."),
    "train_list": Key(str, "", "A list or CSV of training frames, in place of the data set's own."),
    "val_list": Key(str, "", "A list or CSV of validation frames, in place of the data set's own."),
    "images": Key(str, "", "A glob for images under the root, as in `*/*.color.png`. For `tfds`, a feature name."),
    "depths": Key(str, "", "A glob for depth maps, with the wildcards of `images`. For `tfds`, a feature name."),
    "masks": Key(str, "", "A glob for masks, which are 0 at invalid pixels. For `tfds`, a feature name."),
    "time_tolerance": Key(float, 0.02, "The most seconds between an image and a depth map that pair by timestamp."),
    "val_fraction": Key(float, None, "The fraction that is held out if there is no val split. Unset: 0.1."),
    "sequence_level": Key(
        int,
        None,
        "Which directory above an image is its sequence, for holding out and for intervals: 1 for its own, 2 for that "
        "one's parent. Unset: 1, but directories that resemble single frames or cameras are rejected.",
    ),
    "depth_scale": Key(
        float, None, "Stored units per meter. Required unless the data set, the files or their calibration state it."
    ),
    "assumed_depth_scale": Key(
        float, None, "Recorded for a run of format 3 or earlier, which assumed this unit if none was stated."
    ),
    "depth_offset": Key(float, 0.0, "Subtracted from each stored value before `depth_scale` is applied."),
    "depth_channel": Key(str, "", "The name or index of the map in a file of several, or `rgb24` or `bgr24`."),
    "depth_kind": Key(
        str,
        None,
        "`depth`, `distance`, `disparity` or `inverse`. Unset: depth, but labels that resemble another are rejected.",
    ),
    "baseline": Key(float, None, "Meters between the stereo cameras, for disparity."),
    "max_depth": Key(float, None, "Meters beyond which labels are invalid, if less than `model.max_depth`."),
    "focal": Key(float, None, "The focal length in pixels of the stored images. Unset: the data set's, if known."),
    "intrinsics": Key(str, "", "A calibration file, or a glob for several. Empty searches for one; `none` does not."),
    "size": Key(tuple, None, "The (height, width) that frames are resized to. Scores use the labels' own size."),
    "longest_side": Key(
        int,
        None,
        "If `size` is unset, larger frames are downscaled to this many pixels. 0 means 640, except that fine-tuning "
        "keeps the input size of `model.start_from`.",
    ),
    "crop": Key(tuple, None, "The (height, width) of the random training crop."),
    "threads": Key(
        int, 0, "Threads that read and augment. 0: one for each core, up to 32; for a bucket, 8 each, up to 64."
    ),
}

SOURCE_KEYS = {
    "weight": Key(float, 1.0, "This source's relative sampling weight, whatever its frame count."),
    "protocol": Key(str, "", "Replaces `eval.protocol` for this source."),
}

AUGMENT_KEYS = {
    "flip_probability": Key(float, 0.5, "The probability of a horizontal flip."),
    "rotate_probability": Key(float, 0.5, "The probability of a rotation."),
    "rotate_degrees": Key(float, 0.0, "The largest rotation, in either direction."),
    "zoom": Key(float, 1.0, "The largest factor by which the focal length changes, in either direction."),
    "small_fraction": Key(float, 0.0, "Progressive resizing: this first fraction of the steps has frames of 3/4 size."),
    "color_probability": Key(float, 0.5, "The probability of `gamma` to `hue_degrees`, which are applied together."),
    "gamma": Key(float, 0.0, "The gamma exponent is uniform in 1 ± this."),
    "gamma_on_255": Key(bool, False, "Applies gamma to 0..255 as Trap's code does, adding a gain of 255^(gamma - 1)."),
    "brightness": Key(float, 0.0, "The gain of all channels is uniform in 1 ± this."),
    "channel_gain": Key(float, 0.0, "Each channel's own gain is uniform in 1 ± this."),
    "contrast": Key(float, 0.0, "The contrast factor is uniform in 1 ± this."),
    "hue_degrees": Key(float, 0.0, "The largest hue rotation, in either direction."),
    "grey_probability": Key(float, 0.0, "The probability of conversion to grayscale."),
    "noise_probability": Key(float, 0.0, "The probability of Gaussian noise."),
    "noise": Key(float, 0.02, "The standard deviation of that noise, on the 0..1 scale."),
}

EVAL_KEYS = {
    "protocol": Key(str, "", "The crop and depth range that are scored, by name. Empty: the data set's own."),
    "max_depth": Key(float, None, "The scored range in meters, if the protocol has none. Unset: the model's."),
    "align": Key(
        str, "none", "Fits each prediction to its labels: `none`, `median`, `scale_shift` or `scale_shift_inverse`."
    ),
    "metrics": Key(str, "", "Further metrics, separated by commas: `boundary_f1`, or a plug-in's."),
    "include_training_frames": Key(
        bool, False, "Also scores the frames that the model was trained on, with a warning."
    ),
    "flip": Key(bool, False, "Averages each prediction with that of the mirrored image."),
}

ANY_SOURCE = "sources.NAME"
SECTIONS = {
    "": RUN_KEYS,
    "model": MODEL_KEYS,
    "optimizer": OPTIMIZER_KEYS,
    "loss": LOSS_KEYS,
    "data": DATA_KEYS,
    ANY_SOURCE: SOURCE_KEYS,
    "augment": AUGMENT_KEYS,
    "eval": EVAL_KEYS,
}


def find_key(dotted_name: str) -> Key | None:
    """Returns the definition of a key such as "data.root" or "sources.kitti.root", or None if there is none."""
    section, _, name = dotted_name.rpartition(".")
    return (DATA_KEYS | SOURCE_KEYS if section.startswith("sources.") else SECTIONS.get(section, {})).get(name)
