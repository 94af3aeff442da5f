"""A run, from a config to results.json."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, cached_property, partial
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from depthjax import sharding
from depthjax.config.build import build_model
from depthjax.data.training_record import TrainingRecord
from depthjax.errors import InputError, TrainingStopped
from depthjax.evaluation import report
from depthjax.evaluation.benchmark import Benchmark, Outcome, score_all, scores_in, validation_of
from depthjax.files.paths import as_path
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile
from depthjax.runtime import hosts
from depthjax.shapes import Photo
from depthjax.training import preparing, run_folder
from depthjax.training.calibrating import calibrate_profile
from depthjax.training.configure import build_trainer
from depthjax.training.fine_tuning import read_inherited_record, starting_weights
from depthjax.training.layer_plan import LayerPlan
from depthjax.training.logbook import Logbook
from depthjax.training.monitor import Monitor
from depthjax.training.profiler import Profiler
from depthjax.training.recording import Recorder
from depthjax.training.step import State
from depthjax.training.stopping import stop_requests
from depthjax.weights import best, checkpoints
from depthjax.weights.model_folder import BEST, CHECKPOINTS, RESULTS

log = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: epath.PathLike, stated_keys: Collection[str] = ()) -> dict[str, Any]:
    """Trains, or resumes, and returns the final results. `stated_keys` were set on the command line.

    Raises `TrainingStopped`, after saving, if a signal arrives first.
    """
    with ExitStack() as resources:
        run = Run(config, as_path(workdir), stated_keys, resources)
        if run.final_results is not None:
            return run.final_results
        run.train()
        return run.evaluate(final=True)


class Run:
    def __init__(self, given: ConfigDict, folder: epath.Path, stated_keys: Collection[str], resources: ExitStack):
        """Checks everything that the user gave before it writes or compiles anything."""
        self.folder = folder
        with hosts.together():
            self.data, self.card, stored = preparing.prepare_run(given, folder, stated_keys)
            self.config = config = self.card.config
            self.loader = self.data.loader
            validation_of(self.data, self.data.profile)  # Checks the protocols.
            self.trainer = build_trainer(config, sharding.make_mesh(), LayerPlan(**self.card.layer_plan or {}))
            example = self.loader.example(0)
        first_weights = cache(partial(starting_weights, config))
        with hosts.together():
            if not checkpoints.saved_steps(folder / CHECKPOINTS):
                first_weights()
                record = read_inherited_record(config)
            elif not (record := TrainingRecord.read(folder)).by_source:  # A run of format 3 or earlier.
                record = TrainingRecord.create_empty(is_complete=not config.model.start_from)
        with hosts.together():
            if hosts.is_first():
                resources.enter_context(run_folder.claim(folder))

        restored = checkpoints.restore(folder / CHECKPOINTS, self.trainer.shapes.trees, training=True)
        with hosts.together():
            has_last_step = restored is not None and restored.step == config.num_steps
            results = run_folder.read_final_results(folder, config.num_steps) if has_last_step else None
            # A format 1 card has no identities and an incomplete camera, which a rerun fills in.
            if hosts.is_first() and (results is None or not (stored and stored.identities)):
                self.card.write(folder)
        self.final_results = hosts.gather(results)[0]
        if self.final_results is not None:  # Opening the saver or the logbook would write to the directory.
            log.info(f"{folder} is finished. Scores from step {config.num_steps:,}: {folder / RESULTS}")
            return
        self.recorder = resources.enter_context(closing(Recorder(self.data, record)))
        self.profile, self.calibration_step = self.card.profile, None
        if restored:
            self.step, self.state = restored.step, State(**restored.trees)
            if restored.metadata:
                self.profile = ModelProfile.from_json(restored.metadata["camera"])
                self.calibration_step = restored.metadata["calibration_step"]
            log.info(f"Resuming {folder} from step {self.step:,}.")
        else:
            log.info("Compiling the training step.")
            self.step = 0
            batch = self.trainer.shapes_like(example, config.batch_size)
            self.state = self.trainer.start(batch, config.seed, first_weights())
        saver = checkpoints.Saver(folder / CHECKPOINTS, keep_every=config.keep_every, kept_steps=self.card.kept_steps)
        self.saver = resources.enter_context(closing(saver))
        self.best = best.Keeper(
            folder / BEST, self.trainer.mesh, [opened.validation.identity for opened in self.data.sources]
        )
        self.logbook = resources.enter_context(closing(Logbook(folder, self.step))) if hosts.is_first() else None

    @cached_property
    def record(self) -> TrainingRecord:
        """Every host must read it. It is stored before any weights are."""
        record = self.recorder.wait_for_record()
        with hosts.together():
            if hosts.is_first():
                record.write(self.folder)
        return record

    def _create_predictor(self) -> Predictor:
        variables = sharding.local_copy(self.state.average or self.state.variables, self.trainer.mesh)
        return Predictor(build_model(self.config), variables, self.profile, self.config.eval.flip)

    def _calibrate(self) -> None:
        if self.calibration_step != self.step and preparing.needs_calibration(self.config):
            self.profile = calibrate_profile(self._create_predictor(), self.data)
            self.calibration_step = self.step

    @property
    def _checkpoint_metadata(self) -> dict[str, Any]:
        calibration_step = self.calibration_step if preparing.needs_calibration(self.config) else self.step
        return {"camera": self.profile.to_json(), "calibration_step": calibration_step}

    def train(self) -> None:
        """Trains to the last step or, after a signal, raises `TrainingStopped`. Either way, the state is saved."""
        config, trainer = self.config, self.trainer
        if self.step == config.num_steps:
            return
        size = sum(x.size for x in jax.tree.leaves(self.state.variables["params"]))
        devices = f"{trainer.mesh.size} x {jax.devices()[0].device_kind}"
        log.info(f"Training {size:,} parameters in {config.dtype} on {devices}.")

        starts_fine_tuning = self.step == 0 and config.model.start_from
        if (self._is_due(config.eval_every) or starts_fine_tuning) and not self._was_scored():
            self.evaluate()

        with (
            stop_requests() as get_stop_signal,
            self.loader.batches(self.step, hosts.index(), hosts.count()) as batches,
            closing(Monitor(config, self.step, self.loader.names)) as monitor,
            closing(Profiler(self.folder, config.profile_steps if hosts.is_first() else None)) as profiler,
        ):
            stop_signal = 0
            while self.step < config.num_steps and not stop_signal:
                profiler.before(self.step + 1, self.state)
                with monitor.waiting_for_data(), self._saving_on_bad_input():
                    batch = sharding.global_batch(next(batches), trainer.mesh)
                self.state, outcome = trainer.step(self.state, batch, self.step, config.seed)
                self.step += 1
                monitor.started(self.step, outcome)
                stop_signal = get_stop_signal(self.step)
                self._do_what_is_due(monitor, bool(stop_signal))
        if stop_signal:
            raise TrainingStopped(self.step, config.num_steps, stop_signal)

    def _is_due(self, every: int) -> bool:
        return every > 0 and self.step > 0 and self.step % every == 0

    def _was_scored(self) -> bool:
        """Not if the run was stopped between this step's save and its validation."""
        return hosts.gather(self.logbook is not None and self.step in self.logbook.scored_steps)[0]

    def _do_what_is_due(self, monitor: Monitor, stopping: bool) -> None:
        """A save that is due is finished before validation starts, since that may run out of memory."""
        config, last = self.config, self.step == self.config.num_steps
        validating = self._is_due(config.eval_every) and not (last or stopping)
        if self._is_due(config.log_every) or last:
            values = monitor.measure(self.step)
            if self.logbook:
                self.logbook.training(self.step, values)
        if self._is_due(config.checkpoint_every) or self._is_due(config.keep_every) or last or stopping:
            with monitor.paused():
                try:
                    # A preempted run has only seconds, so it calibrates only a checkpoint that is scored or kept.
                    if not stopping or last or self._is_due(config.eval_every) or self._is_due(config.keep_every):
                        self._calibrate()
                finally:
                    self.save(wait=last or stopping or validating)
        if validating:
            with monitor.paused(), self._saving_on_bad_input():
                self.evaluate()

    @contextmanager
    def _saving_on_bad_input(self) -> Iterator[None]:
        """A bad file costs no finished step. With other hosts, though, saving would wait for them for ever."""
        try:
            yield
        except InputError:
            if hosts.count() == 1 and self.step:
                self.save(wait=True)
            raise

    def save(self, wait: bool) -> None:
        if self.logbook:
            self.logbook.upload()
        _ = self.record
        self.saver.save(self.step, self.state.trees, self._checkpoint_metadata, wait)

    def evaluate(self, final: bool = False) -> dict[str, Any]:
        config, variables = self.config, self.state.average or self.state.variables
        self._calibrate()
        benchmarks, predictor = validation_of(self.data, self.profile, self.record), self._create_predictor()
        outcome = score_all(benchmarks, partial(Benchmark.through, predictor=predictor), self.card.notes)
        results = outcome.results
        results.update(flip=config.eval.flip, step=self.step, model=str(self.folder))
        if self.step or not config.model.uncertainty:  # At step 0, an uncertainty head may be untrained.
            depth_is_frozen = config.optimizer.only_uncertainty
            self.best.offer(self.step, results["abs_rel"], variables, self._checkpoint_metadata, depth_is_frozen)
        if chosen := self.best.choice:
            results["best_on_validation"] = {"step": chosen.step, "abs_rel": chosen.abs_rel}
        if not self.logbook:
            return results
        examples, sources = report.example_sheet(outcome), results.get("sources", {})
        by_source = {f"{label}/{name}": x for label, part in sources.items() for name, x in scores_in(part).items()}
        if self.step not in self.logbook.scored_steps:
            self.logbook.validation(self.step, scores_in(results) | by_source, examples)
        if final:
            self.logbook.upload()  # Once results.json exists, no rerun completes the logs.
            self._conclude(outcome, examples, self.logbook.abs_rel_at(0))
        else:
            each = "".join(f", {label} {part['abs_rel']:.4f}" for label, part in sources.items())
            log.info(f"Step {self.step:,}: AbsRel {results['abs_rel']:.4f}{each}, delta1 {results['delta1']:.4f}")
        return results

    def _conclude(self, outcome: Outcome, examples: Photo, at_start: float | None) -> None:
        results, path, chosen = outcome.results, self.folder / RESULTS, self.best.choice
        if at_start is not None:
            results["before_fine_tuning"] = {"abs_rel": at_start}
        report.write_report(path, outcome, examples, overwrite=True)
        log.info(report.table(results))
        if at_start is not None:
            log.info(f"The last checkpoint has {_beside(results['abs_rel'], at_start)}.")
        if chosen and (at_start is not None or chosen.step != self.step):
            where = f"{self.folder}@{BEST}, from step {chosen.step:,}"
            log.info(f"The best on validation is {where}. It has {_beside(chosen.abs_rel, at_start)}.")
        log.info(f"Scores: {path}\nPictures: {report.report_files(path)['examples']}")


def _beside(abs_rel: float, at_start: float | None) -> str:
    if not at_start:
        return f"AbsRel {abs_rel:.4f}"
    change = f"{abs(abs_rel / at_start - 1):.1%} {'better' if abs_rel < at_start else 'worse'} than"
    return f"AbsRel {abs_rel:.4f}, {'the same as' if abs_rel == at_start else change} the {at_start:.4f} at the start"
