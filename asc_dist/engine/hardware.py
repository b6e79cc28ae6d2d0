"""Every question about the torch device: which one, how much fits on it, and how values reach it."""

import os
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
FEATURES_SHARE = 0.5  # of a GPU's free memory; the rest is for the network
# Values of input in a scoring batch. A CPU is fastest while the feature maps stay in its caches.
CPU_SCORING_VALUES, GPU_SCORING_VALUES = 260_000, 8_000_000


def is_gpu(torch_device: torch.device) -> bool:
    return torch_device.type == "cuda"


def gpu_count() -> int:
    return torch.cuda.device_count()


def gpu_names() -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each GPU that this process sees."""
    names, count = os.environ.get("CUDA_VISIBLE_DEVICES"), gpu_count()
    return [name.strip() for name in names.split(",")][:count] if names else [str(index) for index in range(count)]


def default_torch_device() -> torch.device:
    if not torch.cuda.is_available():
        return CPU
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % gpu_count())


def describe(torch_device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(torch_device) if is_gpu(torch_device) else f"{torch.get_num_threads()} CPU thread(s)"
    )


def native_bfloat16(torch_device: torch.device) -> bool:
    """Emulated, it is far slower than float32."""
    if is_gpu(torch_device):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def has_room(torch_device: torch.device, nbytes: int) -> bool:
    """Whether features of this size may stay on it."""
    return not is_gpu(torch_device) or nbytes <= FEATURES_SHARE * torch.cuda.mem_get_info(torch_device)[0]


def scoring_batch(torch_device: torch.device, crop_values: int) -> int:
    return max(1, (GPU_SCORING_VALUES if is_gpu(torch_device) else CPU_SCORING_VALUES) // crop_values)


def release_memory() -> None:
    torch.cuda.empty_cache()


def seed(torch_device: torch.device, value: int) -> None:
    torch.default_generator.manual_seed(value)
    if is_gpu(torch_device):
        torch.cuda.manual_seed(value)


def upload(arrays: Mapping[str, np.ndarray | Tensor], torch_device: torch.device) -> dict[str, Tensor]:
    """Copy to the torch device without waiting for the work that is queued there."""
    tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
    if is_gpu(torch_device):
        tensors = {name: tensor.pin_memory() if tensor.is_cpu else tensor for name, tensor in tensors.items()}
    return {name: tensor.to(torch_device, non_blocking=True) for name, tensor in tensors.items()}
