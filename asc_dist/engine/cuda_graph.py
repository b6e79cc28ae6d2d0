"""Replays a whole training step as one CUDA graph: the batch, both passes and the optimiser.

At the papers' batch size a GPU finishes each kernel before the host has launched the next. Here the host only draws a
step's random numbers, uploads them in one copy, and launches the graph.
"""

import warnings
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor

from asc_dist.engine.batches import Batches
from asc_dist.engine.step import Learner
from asc_dist.errors import first_line
from asc_dist.system.console import say

WARM_UP_STEPS = 2  # real ones, in which the optimiser makes its state and the libraries choose their kernels
ALIGNMENT = 64


@cache
def _side_stream(torch_device: torch.device) -> torch.cuda.Stream:
    """One for all folds, because cuBLAS keeps a workspace for each stream that it has ever met."""
    return torch.cuda.Stream(torch_device)


class StaticInputs:
    """Tensors that keep their addresses while their values change. All arrays share one buffer."""

    def __init__(self, example: Mapping[str, np.ndarray | Tensor], torch_device: torch.device) -> None:
        self._places, size = {}, 0
        for name, values in example.items():
            if isinstance(values, np.ndarray):
                self._places[name] = slice(size, size + values.nbytes)
                size += -(-values.nbytes // ALIGNMENT) * ALIGNMENT
        self._buffer = torch.empty(size, dtype=torch.uint8, device=torch_device)
        self.tensors = {
            name: self._buffer[self._places[name]].view(torch.from_numpy(values).dtype).view(values.shape)
            if isinstance(values, np.ndarray)
            else torch.empty_like(values)
            for name, values in example.items()
        }

    def fill(self, draws: Mapping[str, np.ndarray | Tensor]) -> None:
        staging = torch.empty_like(self._buffer, device="cpu", pin_memory=True)  # reused once the copy has run
        raw = staging.numpy()
        for name, values in draws.items():
            if isinstance(values, np.ndarray):
                raw[self._places[name]] = values.reshape(-1).view(np.uint8)
            else:
                self.tensors[name].copy_(values)
        self._buffer.copy_(staging, non_blocking=True)


class ReplayedStep:
    """Calling it takes the learner's next step, and returns a loss that the next call overwrites."""

    def __init__(self, learner: Learner, batches: Batches, make_batch: Callable[..., list[Tensor]]) -> None:
        self.learner, self.batches, self.make_batch = learner, batches, make_batch
        self.inputs = StaticInputs(self._draw(), batches.torch_device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream, self._capture_at = _side_stream(batches.torch_device), learner.step + WARM_UP_STEPS

    def __call__(self) -> Tensor:
        if self.learner.step == self._capture_at:
            self._capture()
        self.inputs.fill(self._draw())
        if self.graph:
            self.graph.replay()
        else:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._loss = self._update()
            torch.cuda.current_stream().wait_stream(self._stream)
        self.learner.step += 1
        return self._loss

    def _draw(self) -> dict[str, np.ndarray | Tensor]:
        return self.batches.draw(self.learner.step) | {"rates": np.array(self.learner.rates(), np.float32)}

    def _update(self) -> Tensor:
        learning_rate, average_rate = self.inputs.tensors["rates"]
        return self.learner.update(self.make_batch(self.inputs.tensors), learning_rate, average_rate)

    def _capture(self) -> None:
        graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                # Waiting for the GPU would break the capture inside CUDA, from which torch does not recover.
                with warnings.catch_warnings(action="ignore"):
                    torch.cuda.set_sync_debug_mode("error")
                try:
                    self._loss = self._update()
                finally:
                    torch.cuda.set_sync_debug_mode(mode)
            self.graph = graph
        except Exception as error:
            self.learner.optimiser.zero_grad()
            say(f"The step can't be replayed as a CUDA graph, so training goes on slower. {first_line(error)}")
