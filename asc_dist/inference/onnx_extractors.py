"""transformers' feature extractors, which leave torch, restated for an export, which is checked against them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.compliance import kaldi

from asc_dist.errors import UserError
from asc_dist.inference.onnx_front_end import PackedFilters, fourier_angles

Extract = Callable[[Tensor], Tensor]  # (batch, samples) -> the model's input


def portable(extractor: Any, name: str) -> Extract:
    kinds = {"Wav2Vec2FeatureExtractor": _wav2vec2, "WhisperFeatureExtractor": _whisper, "ASTFeatureExtractor": _ast}
    if (kind := type(extractor).__name__) not in kinds:
        raise UserError(
            f"The backbone {name} computes its features outside PyTorch, with {kind}, so this model can't become one "
            "ONNX file. Use `asc-dist predict`, or a backbone that takes the input of wav2vec2, Whisper or AST."
        )
    return kinds[kind](extractor)


def _wav2vec2(extractor: Any) -> Extract:
    def extract(waves: Tensor) -> Tensor:
        centred = waves - waves.mean(1, keepdim=True)
        return centred / (centred.square().mean(1, keepdim=True) + 1e-7).sqrt() if extractor.do_normalize else waves

    return extract


def _whisper(extractor: Any) -> Extract:
    fft, filters = extractor.n_fft, PackedFilters(torch.from_numpy(extractor.mel_filters).float())
    window = torch.hann_window(fft)

    def extract(waves: Tensor) -> Tensor:
        padded = F.pad(F.pad(waves, (0, extractor.n_samples - waves.shape[1])), (fft // 2, fft // 2), "reflect")
        power = _power(padded, _kernels(window, fft), extractor.hop_length)
        log_mel = (power[:, :-1] @ filters()).clamp_min(1e-10).log10().mT
        return (torch.maximum(log_mel, log_mel.amax((1, 2), keepdim=True) - 8) + 4) / 4

    return extract


def _ast(extractor: Any) -> Extract:
    """Kaldi's filter bank: each frame loses its mean, and is emphasised and windowed."""
    rate = extractor.sampling_rate
    size, hop = int(rate * 0.025), int(rate * 0.01)
    fft, window = 1 << (size - 1).bit_length(), torch.hann_window(size, periodic=False)
    banks = kaldi.get_mel_banks(extractor.num_mel_bins, fft, rate, 20, 0, 100, -500, 1)[0]
    filters = PackedFilters(F.pad(banks, (0, 1)).T)

    def extract(waves: Tensor) -> Tensor:
        # Those steps are linear, so their transposes can be applied to the kernels instead.
        kernels = _kernels(window, fft)
        kernels = kernels - 0.97 * (F.pad(kernels[:, 1:], (0, 1)) + F.pad(kernels[:, :1], (0, size - 1)))
        power = _power(waves, kernels - kernels.mean(1, keepdim=True), hop)
        log_mel = (power @ filters()).clamp_min(torch.finfo().eps).log()
        log_mel = F.pad(log_mel, (0, 0, 0, extractor.max_length - log_mel.shape[1]))
        return (log_mel - extractor.mean) / (2 * extractor.std) if extractor.do_normalize else log_mel

    return extract


def _kernels(window: Tensor, fft: int) -> Tensor:
    """(2 * bins, len(window)): the windowed Fourier transform's real parts, then its imaginary ones."""
    angles = fourier_angles(torch.arange(fft // 2 + 1)[:, None] * torch.arange(len(window)), fft)
    return torch.cat([angles.cos(), angles.sin()]) * window


def _power(waves: Tensor, kernels: Tensor, hop: int) -> Tensor:
    """(batch, samples) -> (batch, frames, bins)."""
    real, imaginary = F.conv1d(waves[:, None], kernels[:, None], stride=hop).chunk(2, dim=1)
    return (real * real + imaginary * imaginary).mT
