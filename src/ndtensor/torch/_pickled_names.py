"""Importing this lets PyTorch's pickled models, optimizers and loaders open as our classes, and ours as its."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ndtensor import torch
from ndtensor._core.size import Size
from ndtensor._methods.sampling import Generator
from ndtensor.serialization._names import PARAMETER, SIZE, register_torch
from ndtensor.torch import nn, optim
from ndtensor.torch.utils import data
from ndtensor.torch.utils.data._dataloader import _Endless


class _ForeignGenerator(Generator):
    """PyTorch's position in its own stream means nothing here, so its generator starts again from its seed."""

    def __setstate__(self, state: Any) -> None:
        self.__class__ = Generator  # type: ignore[assignment]
        self.manual_seed(state[0])


def _offered(module: ModuleType) -> dict[str, Any]:
    return {name: each for name in module.__all__ if callable(each := getattr(module, name))}


def _under(prefix: str, module: ModuleType) -> dict[str, Any]:
    return {f"{prefix}.{name}": each for name, each in _offered(module).items()}


def _by_own_path(module: ModuleType) -> dict[str, Any]:
    """For a package whose files are named as PyTorch's are."""
    return {f"{each.__module__.removeprefix('ndtensor.')}.{name}": each for name, each in _offered(module).items()}


# What PyTorch can open again is written under its names.
register_torch(
    {
        PARAMETER: nn.Parameter,
        SIZE: Size,
        "torch.nn.modules.activation.MultiheadAttention": nn.MultiheadAttention,
        "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": nn.modules.linear.NonDynamicallyQuantizableLinear,
        "torch.nn.parallel.data_parallel.DataParallel": nn.DataParallel,
        "torch.nn.utils.rnn.PackedSequence": nn.utils.rnn.PackedSequence,
        **_by_own_path(nn.modules),
        **_under("torch.nn.init", nn.init),
    }
)
register_torch({f"torch.optim.{name.lower()}.{name}": each for name, each in _offered(optim).items()})
register_torch(_under("torch.nn.functional", nn.functional))
register_torch(
    {
        **_by_own_path(data),
        **_under("torch.optim.lr_scheduler", optim.lr_scheduler),
        **_under("torch._C._nn", nn.functional),
        "torch._C._VariableFunctionsClass": torch,  # such functions as torch.tanh pickle as its attributes
        "torch._VariableFunctionsClass": torch,
        "torch.nn.backends.thnn._get_thnn_function_backend": type(None),  # each module held one before PyTorch 1.3
        "torch._C.Generator": _ForeignGenerator,
        "torch.utils.data._utils.collate.default_collate": data.default_collate,
        "torch.utils.data._utils.collate.default_convert": data.default_convert,
        "torch.utils.data.dataloader.default_collate": data.default_collate,
        "torch.utils.data.dataloader._InfiniteConstantSampler": _Endless,
    },
    save=False,
)
