"""All of an LCNN block after its 3 x 3 convolution: the bias, MFM, CBAM and pooling, in four kernels each way."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from asc_dist.models.gpu import cbam_backward as backward
from asc_dist.models.gpu import cbam_forward as forward
from asc_dist.models.gpu.tiles import PROGRAMS, running, tiling, zeros

CONVOLVED_ROWS = 128


def _per_clip(maps: Tensor, channels: int | None = None) -> tuple[tuple[int, int], dict[str, int]]:
    programs, sizes = tiling(maps.shape[1] * maps.shape[2], channels or maps.shape[3], PROGRAMS // len(maps))
    return (programs, len(maps)), sizes


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wide: Tensor, pool: int, norm: nn.BatchNorm2d, *parameters: Tensor) -> Tensor:
        bias, weight1, bias1, weight2, bias2, kernel, norm_weight, norm_bias = parameters
        (batch, bands, frames), channels = wide.shape[:3], len(bias2)
        x, positions = wide.new_empty(batch, bands, frames, channels), bands * frames
        y = x.new_empty(batch, math.ceil(bands / pool), math.ceil(frames / pool), channels)
        winners, corners = (torch.empty_like(maps, dtype=torch.int8) for maps in (x, y))
        totals, ties, gates, sums = zeros(x, *[(batch, channels)] * 3, (2,))
        peaks, (maxima, means, logits) = torch.full_like(totals, -math.inf), _position_maps(x, 3)

        grid, sizes = _per_clip(x)
        forward.max_feature_map[grid](wide, bias, x, winners, totals, peaks, positions, **sizes)
        mlp = weight1, bias1, weight2, bias2
        forward.pool_channels[grid](x, totals, peaks, *mlp, gates, ties, maxima, means, positions, **sizes)
        grid = math.ceil(positions / CONVOLVED_ROWS), batch
        forward.convolve[grid](maxima, means, kernel, logits, sums, bands, frames, CONVOLVED_ROWS)
        (grid, sizes), normalising = _per_clip(y), (logits, sums, norm_weight, norm_bias, *running(norm), norm.eps)
        forward.gate_and_pool[grid](x, gates, *normalising, y, corners, bands, frames, pool, **sizes)

        ctx.save_for_backward(x, winners, corners, totals, peaks, ties, gates, maxima, means, logits, sums, *parameters)
        ctx.pool, ctx.eps = pool, norm.eps
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, winners, corners, totals, peaks, ties, gates, maxima, means, logits, sums, *parameters = ctx.saved_tensors
        _, weight1, bias1, weight2, _, kernel, norm_weight, norm_bias = parameters
        gates_grad, *grads = zeros(x, gates.shape, *(parameter.shape for parameter in parameters))
        *mlp_grads, kernel_grad, norm_weight_grad, norm_bias_grad = grads
        spatial, normed_grad, maxima_grad, means_grad = _position_maps(x, 4)
        x_grad, wide_grad = torch.empty_like(x), x.new_empty(*x.shape[:3], 2 * x.shape[3])

        (grid, sizes), (bands, frames) = _per_clip(x), x.shape[1:3]
        gated, shape = (grad.contiguous(), corners, x, gates), (bands, frames, ctx.pool)
        norm_grads, normed = (norm_weight_grad, norm_bias_grad), (logits, sums, norm_weight)
        backward.position_gates[grid](
            *gated, *normed, norm_bias, ctx.eps, spatial, normed_grad, *norm_grads, *shape, **sizes
        )
        by_taps, taps = _per_clip(x, 64)
        convolved = maxima, means, kernel, maxima_grad, means_grad, kernel_grad
        backward.convolve[by_taps](
            normed_grad, *normed, *norm_grads, ctx.eps, *convolved, bands, frames, taps["ROWS"], taps["TILES"]
        )
        backward.channel_gates[grid](*gated, spatial, maxima_grad, means_grad, x_grad, gates_grad, *shape, **sizes)
        mlp = gates, gates_grad, totals, peaks, ties, weight1, bias1, weight2
        backward.max_feature_map[grid](x_grad, x, winners, *mlp, wide_grad, *mlp_grads, bands * frames, **sizes)
        return wide_grad, None, None, *grads


def _position_maps(x: Tensor, count: int) -> list[Tensor]:
    return [x.new_empty(x.shape[:3], dtype=torch.float32) for _ in range(count)]


def attend(wide: Tensor, bias: Tensor, cbam: Any, *, pool: bool) -> Tensor:
    """`wide` is the convolution's output without its bias."""
    kernel = cbam.conv.weight.permute(0, 2, 3, 1).contiguous()
    parameters = bias, *cbam.mlp.parameters(), kernel, cbam.norm.weight, cbam.norm.bias
    return _Attend.apply(wide, 2 if pool else 1, cbam.norm, *parameters)
