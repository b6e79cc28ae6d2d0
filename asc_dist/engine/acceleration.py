"""Precision and compilation, chosen from the hardware and the run's length."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from asc_dist.engine.hardware import is_gpu, native_bfloat16
from asc_dist.recipe.schema import Train
from asc_dist.system.console import say

# Where compiling begins to pay for itself: on a CPU in values of input, on a GPU in steps.
CPU_VALUES, GPU_STEPS = 128 * 251 * 4000, 10_000
PAPERS_BATCH = 24


@dataclass(frozen=True)
class Acceleration:
    torch_device: torch.device
    bfloat16: bool = False
    compile: bool = False
    cuda_graphs: bool = False
    sync_batch_norm: bool = False

    @classmethod
    def choose(
        cls, settings: Train, torch_device: torch.device, processes: int, steps: int, crop: int
    ) -> "Acceleration":
        """`steps` is the whole run's, not what is left, so that a resumed run computes as it did before."""
        cuda, share = is_gpu(torch_device), settings.batch_size // processes
        bfloat16 = native_bfloat16(torch_device) if settings.precision == "auto" else settings.precision == "bfloat16"
        sync = cuda and processes > 1 and share < PAPERS_BATCH
        pays = steps >= GPU_STEPS and not sync if cuda else steps * share * crop >= CPU_VALUES
        compiled = pays if settings.compile == "auto" else settings.compile
        return cls(torch_device, bfloat16, compiled, cuda and processes == 1, sync)

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            self.torch_device.type if is_gpu(self.torch_device) else "cpu", torch.bfloat16, self.bfloat16
        )

    def accelerate(self, network: nn.Module, example: list[Tensor], *, users_own: bool = False) -> nn.Module:
        """The network, compiled if that was chosen and works. Both passes are tried; the weights stay as they are."""
        if is_gpu(self.torch_device):
            torch.backends.cudnn.benchmark = True  # every batch has the same shape
        if self.sync_batch_norm:
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        if not self.compile:
            return network
        say("Compiling the network. This takes a minute or two the first time.")
        before = copy.deepcopy(network.state_dict())
        # Unless it rounds as eager code does, `amax` gets NaN gradients in bfloat16. Our CPU layers need no such care.
        rounding = self.bfloat16 and (users_own or is_gpu(self.torch_device))
        options = {"triton.cudagraphs": self.cuda_graphs, "emulate_precision_casts": rounding}
        compiled = torch.compile(network, options={**options}, dynamic=False)
        try:
            with self.autocast():
                logits = compiled(*example)
            logits.float().square().sum().backward()
        except Exception as error:
            say(f"Compiling failed, so training goes on uncompiled and slower. {str(error).strip().splitlines()[0]}")
            return network
        finally:
            network.zero_grad()
            network.load_state_dict(before)
        assert isinstance(compiled, nn.Module)
        return compiled
