"""Tells the log, the progress display and the trackers how training goes."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from asc_dist.engine.checkpoint import diverged
from asc_dist.engine.distributed import Processes
from asc_dist.engine.step import Learner
from asc_dist.runs import training_log
from asc_dist.runs.folder import FoldFolder
from asc_dist.system.guard import Guard

LINE_SECONDS = 10


class Logger:
    def __init__(
        self, fold: FoldFolder, learner: Learner, processes: Processes, guard: Guard, advance: Callable[..., None]
    ) -> None:
        self.fold, self.learner, self.processes, self.advance = fold, learner, processes, advance
        self.guard = guard
        self.first_step = self.last_step = learner.step
        self.losses = torch.zeros((), device=learner.acceleration.torch_device)
        self.since = time.perf_counter()

    @property
    def due(self) -> bool:
        return time.perf_counter() - self.since > LINE_SECONDS

    def add(self, loss: Tensor) -> None:
        self.losses += loss
        self.advance()

    def write(self, more: dict[str, float]) -> None:
        """One line for the steps since the last. This is where the host waits for a GPU."""
        step, schedule, accelerator = self.learner.step, self.learner.schedule, self.processes.accelerator
        steps = step - self.last_step
        loss = accelerator.reduce(self.losses, "sum").item() / steps / self.processes.count
        if not math.isfinite(loss):
            raise diverged(step)
        speed = steps * schedule.settings.batch_size / (time.perf_counter() - self.since)
        epoch = math.ceil(step / schedule.per_epoch)
        figures = {"epoch": epoch, "loss": loss, "lr": schedule.learning_rate(step - 1), "clips_per_second": speed}
        if self.processes.is_main:
            self.guard.check()
            run = {"world_size": self.processes.count, "resumed_from_step": self.first_step, "steps": schedule.steps}
            training_log.append(self.fold.log_file, {"step": step, **figures, **more, **run, "time": time.time()})
            accelerator.log(figures | more, step)
        self.advance(0, f"epoch {epoch}/{schedule.epochs}, loss {loss:.3f}, {speed:,.0f} clips/s")
        self.losses.zero_()
        self.last_step, self.since = step, time.perf_counter()
