"""Makes a Python function a CPU operator, which the compiler leaves whole."""

from collections.abc import Callable
from typing import Any

import torch

# `torch.library.custom_op` would import the compiler, which takes seconds.
_LIBRARY = torch.library.Library("asc_dist", "DEF")


def operator(schema: str, empty_results: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """`empty_results` takes the same arguments and tells the compiler the results' shapes and strides."""

    def register(function: Callable[..., Any]) -> Any:
        name = _LIBRARY.define(function.__name__ + schema)
        _LIBRARY.impl(name, function, "CPU")
        _LIBRARY.impl(name, empty_results, "Meta")
        return getattr(torch.ops.asc_dist, name).default

    return register


def usable(x: torch.Tensor) -> bool:
    """An exported graph must hold stock operators alone."""
    return x.is_cpu and (torch.compiler.is_dynamo_compiling() or not torch.compiler.is_compiling())
