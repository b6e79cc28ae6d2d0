"""Trains one fold: sets it up, runs the loop, then scores and stores the model."""

import copy
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from asc_dist.engine import checkpoint, hardware
from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.checks import check_recipe
from asc_dist.engine.distributed import Processes, check_launch, is_main_process, use_granted_threads, world_size
from asc_dist.engine.logger import Logger
from asc_dist.engine.loop import fit
from asc_dist.engine.optim import Schedule
from asc_dist.engine.pruning import Pruner
from asc_dist.engine.results import score_fold, write_results
from asc_dist.engine.setup import FoldSetup
from asc_dist.engine.step import Learner
from asc_dist.engine.stepper import stepper
from asc_dist.engine.stop import StopRequest
from asc_dist.engine.tracking import tracking
from asc_dist.engine.validation import Validation
from asc_dist.errors import Stopped, UserError, listing
from asc_dist.models import model_file
from asc_dist.runs import training_log
from asc_dist.runs.folder import MODEL, FoldFolder
from asc_dist.runs.study import Trial
from asc_dist.scoring import metrics
from asc_dist.system.allocator import keeping_freed_memory
from asc_dist.system.console import progress, say
from asc_dist.system.guard import Guard
from asc_dist.system.tensor_file import Tensors


@keeping_freed_memory()
def train_planned(fold: FoldFolder) -> None:
    """Train a fold by the settings in its folder. Every process of a launch calls this."""
    if fold.finished and world_size() == 1:
        say(f"{fold.path} is already finished.")
        return
    check_launch()
    use_granted_threads()
    with fold.claim() if is_main_process() else nullcontext(), fold.recording_errors() as guard:
        recipe = fold.recipe()
        check_recipe(recipe, world_size(), on_gpus=hardware.training_gpus() > 0)
        processes = Processes(recipe.train.trackers, fold.path)
        _require_same(processes, "is finished" if fold.finished else "is unfinished", fold)
        if fold.finished:  # another launch may have been at its very end
            processes.shutdown()
            return
        try:
            _train_and_score(FoldSetup.of(fold, processes.torch_device), fold, processes, guard)
        finally:
            hardware.release_memory()


def _train_and_score(setup: FoldSetup, fold: FoldFolder, processes: Processes, guard: Guard) -> None:
    stop = StopRequest(fold.stop_file)
    with hardware.convolutions(processes.torch_device, training=True):
        step = _train(setup, fold, processes, guard, stop)
    hardware.release_memory()  # the learner's, so that scoring has all the room that training had
    if processes.is_main:
        with stop.catching_signals():
            _finish(setup, fold, guard, stop, step)


def _train(setup: FoldSetup, fold: FoldFolder, processes: Processes, guard: Guard, stop: StopRequest) -> int:
    """Leaves the weights to keep in the setup's classifier, and returns the last step."""
    recipe, classifier, torch_device = setup.recipe, setup.classifier, processes.torch_device
    batches, network = setup.batches(), setup.network_to_train()
    fixed = classifier.backbone if recipe.model.is_frozen else classifier.tagger
    schedule = Schedule(recipe.train, batches.per_epoch)
    acceleration = Acceleration.choose(recipe, torch_device, processes.count, schedule.steps)

    def measure(weights: Tensors) -> dict[str, Any]:
        network.load_state_dict(weights)
        return metrics.summarise(setup.score(setup.split.validation), intervals=False)

    def save() -> None:
        if processes.is_main:
            guard.check()
            checkpoint.save(fold.checkpoint, learner, validation, fixed)

    learner = Learner(copy.deepcopy(network), schedule, acceleration, multi_label=classifier.multi_label)
    pruner = Pruner(trial, schedule.epochs, schedule.per_epoch) if (trial := Trial.around(fold)) else None
    validation = Validation(measure if setup.split.validation else None, recipe.train.patience, pruner)
    if fold.checkpoint.exists():
        checkpoint.restore(fold.checkpoint, learner, validation, fixed)
    _require_same(processes, f"is at step {learner.step:,}", fold)
    if processes.is_main:
        guard.check()
        training_log.rewind(fold.log_file, learner.step)
        say(f"{fold.path}: {_summary(setup, learner, processes)}")
    kind = recipe.training_settings() | {"train.seed": None, "data": setup.copy.fingerprint}
    take_step = stepper(learner, batches, processes, kind) if learner.step < schedule.steps else learner.learn

    title = f"{fold.run.path.name} {fold.title}"
    display = progress(title, schedule.steps, learner.step) if processes.is_main else nullcontext(lambda *_: None)
    with tracking(processes.accelerator, fold, recipe), display as advance, stop.catching_signals():
        logger = Logger(fold, learner, processes, guard, advance)
        stopped = fit(learner, take_step, validation, processes, logger, stop, save)
        processes.shutdown()
    if stopped:
        raise _stopped(fold, learner.step)
    network.load_state_dict(validation.best_weights or learner.weights())
    return learner.step


def _require_same(processes: Processes, state: str, fold: FoldFolder) -> None:
    states = processes.gather(state)
    if len(set(states)) > 1:
        views = listing(f"for process {states.index(each)} it {each}" for each in dict.fromkeys(states))
        raise UserError(
            f"The processes see different folders at {fold.path}: {views}. Put the run on a file system that all "
            "nodes share, or copy the folder from the first node to the others."
        )


def _finish(setup: FoldSetup, fold: FoldFolder, guard: Guard, stop: StopRequest, step: int) -> None:
    def stop_if_asked() -> None:
        if stop.asked:
            guard.check()
            raise _stopped(fold, step)

    scores = score_fold(setup, stop_if_asked)
    writes: list[Callable[[], None]] = [
        lambda: model_file.save(setup.classifier, fold.path / MODEL),
        lambda: write_results(setup, fold, scores, {"step": step}),
        lambda: shutil.rmtree(fold.checkpoint.parent),
        lambda: fold.stop_file.unlink(missing_ok=True),
    ]
    for write in writes:
        guard.check()
        write()


def _stopped(fold: FoldFolder, step: int) -> Stopped:
    fold.stop_file.unlink(missing_ok=True)
    return Stopped(f"{fold.path} is saved at step {step:,}. Run the same command to continue.")


def _summary(setup: FoldSetup, learner: Learner, processes: Processes) -> str:
    acceleration, worker = learner.acceleration, hardware.describe(processes.torch_device)
    lines = [
        f"{len(setup.split.train):,} clips, {learner.schedule.epochs} epochs, on {processes.count} x {worker} in "
        f"{'bfloat16' if acceleration.bfloat16 else 'float32'}"
        f"{f', resuming at step {learner.step:,}' if learner.step else ''}."
    ]
    if setup.distillation:
        unlabelled = len(setup.distillation.clips) - len(setup.split.train)
        more = f", which also labels {unlabelled:,} unlabelled clip(s)" * bool(unlabelled)
        lines.append(f"It learns from the teacher {setup.recipe.train.teacher}{more}.")
    if hardware.has_idle_gpu():
        lines.append("There is a GPU here, but Accelerate is told to use the CPU (--cpu, or use_cpu in its settings).")
    if acceleration.sync_batch_norm:
        lines.append(
            f"Each GPU gets only {setup.recipe.train.batch_size // processes.count} clips of a batch, and will mostly "
            "wait for the others. `asc-dist cv` uses them better, with a fold on each. For one fold on many GPUs, "
            "see the recipe lcnn-large-batch."
        )
    return "\n".join(lines)
