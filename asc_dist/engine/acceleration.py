"""Precision, compilation and CUDA graphs, chosen from the hardware and the run's length."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from asc_dist.engine.hardware import has_only_avx2, is_gpu, native_bfloat16
from asc_dist.errors import first_line
from asc_dist.models.complexity import size_for
from asc_dist.models.cpu import winograd
from asc_dist.recipe.schema import Recipe
from asc_dist.system.console import progress, say

# Where compiling begins to pay for itself: on a CPU in the papers' crops through their LCNN, on a GPU in steps.
CPU_CROPS, GPU_STEPS = 4000, 4000
PAPERS_VALUES, PAPERS_MULTIPLY_ADDS = 128 * 251, 440e6  # of one crop
PAPERS_BATCH = 24
GRAPH_PASSES = 3  # the compiler's own CUDA graphs warm up, then record, then replay


@dataclass(frozen=True)
class Acceleration:
    torch_device: torch.device
    bfloat16: bool = False
    compile: bool = False
    sync_batch_norm: bool = False
    whole_step_graph: bool = False
    network_graphs: bool = False  # the compiler's own, which follow what a user's Python code does at each step
    winograd: bool = False  # with AVX2 alone, oneDNN's own backward passes run far below the peak
    users_own: bool = False
    _compiled_for: ClassVar[object] = None

    @classmethod
    def choose(cls, recipe: Recipe, torch_device: torch.device, processes: int, steps: int) -> "Acceleration":
        """`steps` is the whole run's, not what is left, so that a resumed run computes as it did before."""
        settings, users_own, gpu = recipe.train, recipe.model.is_users_own, is_gpu(torch_device)
        share = settings.batch_size // processes
        sync, alone = gpu and processes > 1 and share // settings.accumulate < PAPERS_BATCH, gpu and processes == 1
        # A library's network may be random, or leave torch, in Python. A head alone is too quick to need speeding up.
        pretrained = recipe.model.backbone is not None
        if settings.compile != "auto" or pretrained:
            compiles = settings.compile is True
        elif gpu:
            compiles = steps * max(1, share / PAPERS_BATCH) >= GPU_STEPS and not sync
        else:
            compiles = steps * share * _cost_of_a_crop(recipe) >= CPU_CROPS
        automatic = settings.precision == "auto" and native_bfloat16(torch_device) and not recipe.model.is_frozen
        bfloat16 = automatic or settings.precision == "bfloat16"
        return cls(
            torch_device,
            bfloat16=bfloat16,
            compile=compiles,
            sync_batch_norm=sync and not recipe.model.is_frozen,
            whole_step_graph=alone and not users_own and not pretrained and not settings.loss,
            network_graphs=alone and users_own and settings.accumulate == 1,
            winograd=has_only_avx2(torch_device) and not bfloat16 and not users_own,
            users_own=users_own or pretrained,
        )

    def autocast(self) -> torch.autocast:
        kind = self.torch_device.type if is_gpu(self.torch_device) else "cpu"
        return torch.autocast(kind, torch.bfloat16, self.bfloat16, cache_enabled=False)

    def accelerate(self, network: nn.Module, example: list[Tensor], kind: object = None) -> nn.Module:
        """The network, compiled if that was chosen and works. Both passes are tried; the weights stay as they are.

        Networks of one `kind`, such as a run's folds, share their compiled code.
        """
        if self.sync_batch_norm:
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        if self.winograd:
            winograd.convert(network)
        if not self.compile:
            return network
        if kind is None or kind != Acceleration._compiled_for:
            say("Compiling the network. This takes a minute or two the first time.")
            if Acceleration._compiled_for is not None:
                torch.compiler.reset()  # it keeps eight versions of a function, and runs the ninth uncompiled
            Acceleration._compiled_for = kind or object()
        before, compiled = copy.deepcopy(network.state_dict()), self.compiled(network, graphs=self.network_graphs)
        try:
            with progress("Compiling"):
                for _ in range(GRAPH_PASSES if self.network_graphs else 1):
                    with self.autocast():
                        logits = compiled(*example)
                    logits.float().square().sum().backward()
                    network.zero_grad()
        except Exception as error:
            say(f"Compiling failed, so training goes on uncompiled and slower. {first_line(error)}")
            return network
        finally:
            network.zero_grad()
            network.load_state_dict(before)
        return compiled

    def compiled(self, function: Callable[..., Any], *, graphs: bool = False) -> Any:
        # Unless it rounds as eager code does, `amax` gets NaN gradients in bfloat16. Our CPU layers need no such care.
        rounding = self.bfloat16 and (self.users_own or is_gpu(self.torch_device))
        options: dict[str, Any] = {"triton.cudagraphs": graphs, "emulate_precision_casts": rounding}
        return torch.compile(function, options=options, dynamic=False)


def _cost_of_a_crop(recipe: Recipe) -> float:
    """As a multiple of the papers' LCNN. A user's network is not run to find out, and counts as one of those."""
    features, model = recipe.features, recipe.model
    if model.is_users_own:
        return features.bands * features.crop_frames / PAPERS_VALUES
    size = size_for(model, features, classes=10, tagger_size=1 if model.tagger else None)
    return (size.multiply_adds or 0) / PAPERS_MULTIPLY_ADDS
