"""`depthjax predict`."""

import logging
from argparse import Namespace
from dataclasses import replace

from etils import epath

from depthjax.data.calibration_files import file_and_camera, read_calibration
from depthjax.errors import InputError, look_up, some_of
from depthjax.files.outputs import check_output_directory, check_outputs
from depthjax.files.paths import as_path
from depthjax.images import read_mask
from depthjax.prediction.batch import BatchJob
from depthjax.prediction.inputs import Input, check_one_focal_fits, find_inputs
from depthjax.prediction.lens import Lens
from depthjax.prediction.outputs import ENDINGS, OF_CLOUDS, OF_UNCERTAINTY, Writer
from depthjax.prediction.point_cloud import CloudOptions
from depthjax.prediction.predictor import load

PHOTO_FORMATS = ("color", "png16", "npy")
VIDEO_FORMATS = ("color",)
log = logging.getLogger(__name__)


def _list_outputs(inputs: list[Input], photo_writer: Writer, video_writer: Writer) -> list[epath.Path]:
    photo_paths = [path for item in inputs if not item.is_video for path in photo_writer.paths(item.name)]
    video_paths = []
    for name in (item.name for item in inputs if item.is_video):
        if "color" in video_writer.formats:
            video_paths.append(video_writer.video_paths(name)[0])
        video_paths += video_writer.list_frame_files(name, photo_paths)
    return photo_paths + video_paths


def _check_format_flags(args: Namespace, formats: tuple[str, ...]) -> None:
    for kind in formats:
        look_up(ENDINGS, kind, "format")
    if not OF_CLOUDS.keys().isdisjoint(formats):
        return
    for option in ("mask", "points", "unfiltered", "max_uncertainty"):
        if getattr(args, option):
            raise InputError(
                f"--{option.replace('_', '-')} chooses the points of a cloud, so add ply, glb or html to --format."
            )
    if args.range and "color" not in formats:
        raise InputError("--range limits only color, ply, glb and html. Add one to --format, or remove --range.")


def _check_lens_flags(args: Namespace, job: BatchJob, photos: list[Input], has_cloud: bool) -> None:
    lens_flag = next((name for name in ("focal", "fov", "intrinsics") if getattr(args, name)), None)
    depth_only_flag = "correction" if args.correction else None if has_cloud else lens_flag
    if depth_only_flag and not job.predictor.profile.has_focal:
        raise InputError(
            f"--{depth_only_flag} cannot change the depth: {args.model} records no training focal length. Remove it."
        )
    if args.ignore_exif and not photos:
        raise InputError("--ignore-exif applies only to photos, and every input is a video. Remove it.")
    if args.correction and not lens_flag and not any(map(job.has_exif_focal, photos)):
        raise InputError("--correction needs a focal length, and EXIF gives none. Add --focal, --fov or --intrinsics.")


def run(args: Namespace) -> None:
    out = as_path(args.out)
    formats = tuple(dict.fromkeys(args.format.lower().split(","))) if args.format else None
    _check_format_flags(args, formats or PHOTO_FORMATS)
    check_output_directory(out)
    inputs, empty, other_files, depth_maps = find_inputs(args.inputs, out)
    for left_out, kind in (
        (other_files, "neither photos nor videos"),
        (depth_maps, "16-bit or float maps among photos"),
    ):
        if left_out:
            log.info(f"Left out {len(left_out):,} files that are {kind}: {some_of([path.name for path in left_out])}.")
    nothing_there = f"There is no photo or video at {some_of(empty)}."
    if not inputs:
        raise InputError(nothing_there)
    if args.focal:
        check_one_focal_fits(inputs)
    file, camera = file_and_camera(args.intrinsics or "")
    calibration = read_calibration(as_path(file), camera) if file else None
    distortion = calibration.distortion if calibration else None
    if distortion and "html" in (formats or ()):  # The page computes its points from the intrinsics alone.
        raise InputError(f"--format=html needs a pinhole camera, but {file} has lens distortion. Use ply or glb.")
    mask = read_mask(as_path(args.mask)) if args.mask else None

    predictor = load(args.model, args.flip, args.dtype, args.correction)
    if args.max_uncertainty or OF_UNCERTAINTY.keys() & set(formats or ()):
        predictor.check_has_uncertainty()
    clouds = CloudOptions(args.points, not args.unfiltered, args.max_uncertainty, mask, distortion)
    job = BatchJob(
        predictor,
        Lens(predictor.profile, args.focal, args.fov, calibration, not args.ignore_exif, args.correction == "resize"),
    )
    writer = Writer(out, formats or PHOTO_FORMATS, predictor.model.max_depth, args.range, clouds, args.overwrite)
    video_writer = replace(writer, formats=formats or VIDEO_FORMATS)
    photos = [item for item in inputs if not item.is_video]
    _check_lens_flags(args, job, photos, has_cloud=not OF_CLOUDS.keys().isdisjoint(writer.formats))
    input_paths = [*(item.path for item in inputs), args.mask, file]
    check_outputs(_list_outputs(inputs, writer, video_writer), args.overwrite, input_paths)
    if photos:
        job.photos(photos, writer)
    for item in inputs:
        if item.is_video:
            job.video(item, video_writer)

    log.info(f"Wrote the depth of {job.remarks.total():,} of {len(inputs):,} inputs to {out}.")
    for remark, count in job.remarks.items():
        log.info(f"For {count:,} of them: {remark}.")
    if writer.units_used:
        units = " or ".join(map(str, sorted(writer.units_used)))
        log.info(f"The 16-bit PNGs hold metres x {units}; each records its factor.")
    problems = [f"These failed: {some_of(job.failures)}."] if job.failures else []
    if empty:
        problems.append(nothing_there)
    if problems:
        raise InputError(" ".join(problems))
