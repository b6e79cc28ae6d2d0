"""Every question about the torch device: which one, how much fits on it, and how values reach it."""

import gc
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from asc_dist.errors import UserError

CPU = torch.device("cpu")
FEATURES_SHARE = 0.5  # of a GPU's free memory; the rest is for the network
# Values of input in a scoring batch. A CPU is fastest while the feature maps stay in its caches.
CPU_SCORING_VALUES, GPU_SCORING_VALUES = 260_000, 2_000_000
USE_CPU = "ACCELERATE_USE_CPU"
INSTALL = "pip install uv && uv pip install --reinstall torch torchaudio --torch-backend="


def is_gpu(torch_device: torch.device) -> bool:
    return torch_device.type == "cuda"


def gpu_names() -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each GPU that this process sees."""
    names, count = os.environ.get("CUDA_VISIBLE_DEVICES"), training_gpus()
    return [name.strip() for name in names.split(",")][:count] if names else [str(index) for index in range(count)]


def cpu_is_chosen() -> bool:
    """By `accelerate launch --cpu`, by `use_cpu` in its configuration, or by the user through the same variable."""
    return os.environ.get(USE_CPU, "").lower() in ("y", "yes", "t", "true", "on", "1")


def has_idle_gpu() -> bool:
    return cpu_is_chosen() and torch.cuda.device_count() > 0


def gpu_fault(expected: int = 0) -> str:
    """Why the GPUs that are here, or that SLURM has granted, can't be used, with the fix. It opens no CUDA context."""
    granted = os.environ.get("SLURM_GPUS_ON_NODE", "")
    expected = max(expected, int(granted) if granted.isdigit() and os.environ.get("CUDA_VISIBLE_DEVICES") != "" else 0)
    count, build = torch.cuda.device_count(), f"torch {torch.__version__}"
    if not count and not expected:
        return ""
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} is built without CUDA. Install a build for this machine: {INSTALL}auto"
    if not count:
        return "No GPU is visible here. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; on a cluster, ask the job for one."
    with warnings.catch_warnings(action="ignore"):  # torch's own say less
        if not torch.cuda.is_available():
            return (
                f"CUDA can't start on the {count} GPU(s) here, most likely because the driver is too old for {build} "
                f"(CUDA {torch.version.cuda}). Update the driver, or install a build for older ones: {INSTALL}cu126"
            )
        for index in range(count if torch.version.cuda else 0):
            if not _has_kernels(capability := torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()):
                return (
                    f"{build} has no kernels for the {torch.cuda.get_device_name(index)}. "
                    f"Install a build that has: {INSTALL}{'cu126' if capability < (10, 0) else 'auto'}"
                )
    return ""


def _has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Machine code (sm_80) runs on later cards of its generation, and PTX (compute_80) on any later card."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    return any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def training_gpus() -> int:
    """How many GPUs training may use. One that is here and can't be used is an error, or it would crawl for days."""
    if cpu_is_chosen():
        return 0
    if fault := gpu_fault():
        raise UserError(f"{fault}\nTo train on the CPU instead, set {USE_CPU}=true.")
    return torch.cuda.device_count()


def default_torch_device() -> torch.device:
    """For work outside training, where Accelerate chooses."""
    return CPU if cpu_is_chosen() or gpu_fault() or not torch.cuda.is_available() else torch.device("cuda")


def describe(torch_device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(torch_device) if is_gpu(torch_device) else f"{torch.get_num_threads()} CPU thread(s)"
    )


def has_only_avx2(torch_device: torch.device) -> bool:
    """A CPU without AVX-512: most laptops, and AMD's before Zen 4."""
    return torch_device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"


def native_bfloat16(torch_device: torch.device) -> bool:
    """Emulated, it is far slower than float32."""
    if is_gpu(torch_device):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def has_room(torch_device: torch.device, nbytes: int) -> bool:
    """Whether features of this size may stay on it."""
    release_memory()
    return not is_gpu(torch_device) or nbytes <= FEATURES_SHARE * torch.cuda.mem_get_info(torch_device)[0]


def scoring_batch(torch_device: torch.device, crop_values: int) -> int:
    return max(1, (GPU_SCORING_VALUES if is_gpu(torch_device) else CPU_SCORING_VALUES) // crop_values)


def release_memory() -> None:
    """Return what earlier work has left on a GPU, which would otherwise count as used."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def convolutions(torch_device: torch.device, *, training: bool) -> Iterator[None]:
    """Training has one shape, worth tuning for. Scoring needs true float32, where cuDNN would keep only ten bits."""
    flags = torch.backends.cudnn.flags
    with flags(enabled=True, benchmark=training, allow_tf32=training) if is_gpu(torch_device) else nullcontext():
        yield


def seed(torch_device: torch.device, value: int) -> None:
    torch.default_generator.manual_seed(value)
    if is_gpu(torch_device):
        torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(value)


def upload(arrays: Mapping[str, np.ndarray | Tensor], torch_device: torch.device) -> dict[str, Tensor]:
    """Copy to the torch device without waiting for the work that is queued there."""
    tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
    if is_gpu(torch_device):
        tensors = {name: tensor.pin_memory() if tensor.is_cpu else tensor for name, tensor in tensors.items()}
    return {name: tensor.to(torch_device, non_blocking=True) for name, tensor in tensors.items()}
