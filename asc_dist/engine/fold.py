"""Trains one fold: sets it up, runs the loop, then scores and stores the model."""

import copy
import shutil
from contextlib import nullcontext
from typing import Any

from asc_dist.engine import checkpoint, hardware
from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.batches import Batches
from asc_dist.engine.checks import check_recipe
from asc_dist.engine.distributed import Processes, check_launch, is_main_process, use_granted_threads, world_size
from asc_dist.engine.logger import Logger
from asc_dist.engine.loop import fit
from asc_dist.engine.optim import Schedule
from asc_dist.engine.setup import FoldSetup
from asc_dist.engine.step import Learner
from asc_dist.engine.stop import StopRequest
from asc_dist.engine.tracking import tracking
from asc_dist.engine.validation import Validation
from asc_dist.errors import Stopped
from asc_dist.features.augment import Augmenter
from asc_dist.models import model_file
from asc_dist.runs import training_log
from asc_dist.runs.folder import METRICS, MODEL, SCORES, FoldFolder, write_stored
from asc_dist.scoring import metrics
from asc_dist.system.allocator import keep_freed_memory
from asc_dist.system.console import progress, say
from asc_dist.system.tensor_file import Tensors


def train_planned(fold: FoldFolder) -> None:
    """Train a fold by the settings in its folder. Every process of a launch calls this."""
    if fold.finished:
        say(f"{fold.path} is already finished.")
        return
    recipe = fold.recipe()
    check_launch()
    torch_device = hardware.default_torch_device()
    use_granted_threads()
    keep_freed_memory()
    with fold.claim() if is_main_process() else nullcontext(), fold.recording_errors():
        check_recipe(recipe, world_size(), on_gpus=hardware.is_gpu(torch_device))
        # The feature cache comes before the processes meet, so that no collective waits for it.
        setup = FoldSetup.of(fold, torch_device)
        processes = Processes(recipe.train, fold.path)
        if not fold.finished:  # another launch may have been at its very end
            _train(setup, fold, processes)


def _train(setup: FoldSetup, fold: FoldFolder, processes: Processes) -> None:
    settings, classifier, accelerator = setup.recipe.train, setup.classifier, processes.accelerator
    truth = metrics.targets([setup.copy.clips[i] for i in setup.split.train], setup.copy.classes)
    augmenter = Augmenter(setup.recipe.augment, classifier.front_end)
    batches = Batches(setup.spectrograms, setup.split.train, truth, augmenter, setup.recipe, classifier.torch_device)
    schedule = Schedule(settings, batches.per_epoch)
    crop = classifier.features.bands * classifier.features.crop_frames
    acceleration = Acceleration.choose(settings, classifier.torch_device, processes.count, schedule.steps, crop)

    def measure(weights: Tensors) -> dict[str, Any]:
        classifier.network.load_state_dict(weights)
        return metrics.summarise(setup.score(setup.split.validation), intervals=False)

    learner = Learner(copy.deepcopy(classifier.network), schedule, acceleration, multi_label=classifier.multi_label)
    validation = Validation(measure if setup.split.validation else None, settings.patience)
    tagger_digest = classifier.tagger.digest if classifier.tagger else None
    if fold.checkpoint.exists():
        checkpoint.restore(fold.checkpoint, learner, validation, tagger_digest)
    if processes.is_main:
        training_log.rewind(fold.log_file, learner.step)
        say(f"{fold.path}: {_summary(setup, learner, processes)}")
    if learner.step < schedule.steps:
        crops, _, *tagger_embedding = batches.at(learner.step, processes.rank, processes.count)
        forward = acceleration.accelerate(
            learner.network, [crops, *tagger_embedding], users_own=setup.recipe.model.is_users_own
        )
        learner.forward = accelerator.prepare_model(forward)

    def save() -> None:
        if processes.is_main:
            checkpoint.save(fold.checkpoint, learner, validation, tagger_digest)

    stop, title = StopRequest(fold.stop_file), f"{fold.run.path.name} fold {fold.number}"
    display = progress(title, schedule.steps, learner.step) if processes.is_main else nullcontext(lambda *_: None)
    with tracking(accelerator, fold, setup.recipe), display as advance, stop.catching_signals():
        stopped = fit(learner, batches, validation, processes, Logger(fold, learner, processes, advance), stop, save)
        processes.shutdown()
    if stopped:
        raise _stopped(fold, learner.step)
    if processes.is_main:
        classifier.network.load_state_dict(validation.best_weights or learner.weights())
        with stop.catching_signals():
            _finish(setup, fold, stop, learner.step)


def _finish(setup: FoldSetup, fold: FoldFolder, stop: StopRequest, step: int) -> None:
    """One process scores every clip, so none is scored twice or left out."""
    clips = sorted([*setup.split.train, *setup.split.validation, *setup.split.test])
    with progress("Scoring", setup.spectrograms.crop_counts[clips].sum()) as advance:

        def advance_or_stop(crops: int) -> None:
            advance(crops)
            if stop.asked:
                raise _stopped(fold, step)

        scores = setup.score(clips, advance_or_stop)
    model_file.save(setup.classifier, fold.path / MODEL)
    scores.write(fold.path / SCORES)
    write_stored(fold.path / METRICS, metrics.summarise(scores.test_set(fold.number)) | {"step": step})
    shutil.rmtree(fold.checkpoint.parent)
    fold.stop_file.unlink(missing_ok=True)


def _stopped(fold: FoldFolder, step: int) -> Stopped:
    fold.stop_file.unlink(missing_ok=True)
    return Stopped(f"{fold.path} is saved at step {step:,}. Run the same command to continue.")


def _summary(setup: FoldSetup, learner: Learner, processes: Processes) -> str:
    worker = hardware.describe(learner.acceleration.torch_device)
    return (
        f"{len(setup.split.train):,} clips, {learner.schedule.epochs} epochs, on {processes.count} x {worker} in "
        f"{'bfloat16' if learner.acceleration.bfloat16 else 'float32'}"
        f"{f', resuming at step {learner.step:,}' if learner.step else ''}."
    )
