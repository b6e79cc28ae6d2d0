"""The one training loop, for a CPU, a GPU, or many of either."""

import time
from collections.abc import Callable

from torch import Tensor

from asc_dist.engine.distributed import Processes
from asc_dist.engine.logger import Logger
from asc_dist.engine.step import Learner
from asc_dist.engine.stop import StopRequest
from asc_dist.engine.validation import Validation


def fit(
    learner: Learner,
    take_step: Callable[[], Tensor],
    validation: Validation,
    processes: Processes,
    logger: Logger,
    stop: StopRequest,
    save: Callable[[], None],
) -> bool:
    """Train from the learner's step. Returns whether it was asked to stop. Either way, the last step is saved."""
    schedule, saved_at = learner.schedule, time.monotonic()
    done, stopping = learner.step == schedule.steps or validation.ends_training(learner.step), False
    while not (done or stopping):
        logger.add(take_step())

        epoch_over = learner.step % schedule.per_epoch == 0
        figures = validation.end_epoch(learner.step, learner.weights) if epoch_over and processes.is_main else {}
        done, stopping, save_due, line_due = processes.any(
            learner.step == schedule.steps or validation.ends_training(learner.step),
            stop.asked,
            time.monotonic() - saved_at >= schedule.settings.checkpoint_seconds,
            logger.due,
        )
        saving = done or stopping or save_due
        if epoch_over or line_due or saving:
            logger.write(figures)
        if saving:
            save()
            saved_at = time.monotonic()
    return stopping
