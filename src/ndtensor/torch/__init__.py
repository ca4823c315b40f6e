"""PyTorch's spellings over the same Tensor: ``import ndtensor.torch as torch``."""

# ruff: noqa: F401, F403
import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from ndtensor import (
    Tensor,
    TypedStorage,
    UntypedStorage,
    complex64,
    complex128,
    device,
    dtype,
    enable_grad,
    float16,
    float32,
    float64,
    get_default_device,
    get_num_threads,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    is_grad_enabled,
    layout,
    no_grad,
    set_default_device,
    set_grad_enabled,
    set_num_threads,
    strided,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip
from ndtensor._core import dtypes as _dtypes
from ndtensor._core import naming as _naming
from ndtensor._core.size import Size
from ndtensor._methods import sampling as _generators
from ndtensor._methods.defaults import get_default_dtype, memory_format, set_default_dtype
from ndtensor._methods.sampling import Generator
from ndtensor.torch import _offer, random
from ndtensor.torch._algebra import *
from ndtensor.torch._algebra import _PLU
from ndtensor.torch._autocast import get_autocast_dtype, is_autocast_enabled
from ndtensor.torch._creation import *
from ndtensor.torch._pointwise import *
from ndtensor.torch._reductions import *
from ndtensor.torch._sampling import *
from ndtensor.torch._settings import *
from ndtensor.torch._settings import _assert
from ndtensor.torch._sparse import *
from ndtensor.torch._spectral import *
from ndtensor.torch._structure import *
from ndtensor.torch._switch import install, uninstall
from ndtensor.torch._types import *
from ndtensor.torch._version import Version as _Version
from ndtensor.torch.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__version__ = _Version("2.13.0+ndtensor")  # the PyTorch whose names and meanings these are

bool = _dtypes.bool_
short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128

contiguous_format, preserve_format = memory_format.contiguous_format, memory_format.preserve_format
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
default_generator = _generators.default_generator()
newaxis = None
sparse_coo, sparse_csr = layout.sparse_coo, layout.sparse_csr

# lu_unpack returns this before return_types, which needs linalg, has been loaded.
_naming.rehome(_PLU, "ndtensor.torch.return_types")
_PLU.__name__ = _PLU.__qualname__ = "linalg_lu"

if _typing.TYPE_CHECKING:
    from ndtensor.torch import accelerator as accelerator
    from ndtensor.torch import amp as amp
    from ndtensor.torch import autograd as autograd
    from ndtensor.torch import backends as backends
    from ndtensor.torch import compiler as compiler
    from ndtensor.torch import cuda as cuda
    from ndtensor.torch import distributed as distributed
    from ndtensor.torch import distributions as distributions
    from ndtensor.torch import fft as fft
    from ndtensor.torch import func as func
    from ndtensor.torch import hub as hub
    from ndtensor.torch import jit as jit
    from ndtensor.torch import linalg as linalg
    from ndtensor.torch import mps as mps
    from ndtensor.torch import nn as nn
    from ndtensor.torch import optim as optim
    from ndtensor.torch import return_types as return_types
    from ndtensor.torch import serialization as serialization
    from ndtensor.torch import sparse as sparse
    from ndtensor.torch import special as special
    from ndtensor.torch import testing as testing
    from ndtensor.torch import utils as utils
    from ndtensor.torch import version as version
    from ndtensor.torch import xpu as xpu
    from ndtensor.torch.amp import GradScaler as GradScaler
    from ndtensor.torch.amp import autocast as autocast
    from ndtensor.torch.compiler import compile as compile
    from ndtensor.torch.func import vmap as vmap
    from ndtensor.torch.nn.functional import celu as celu
    from ndtensor.torch.nn.functional import conv1d as conv1d
    from ndtensor.torch.nn.functional import conv2d as conv2d
    from ndtensor.torch.nn.functional import conv_transpose2d as conv_transpose2d
    from ndtensor.torch.nn.functional import cosine_similarity as cosine_similarity
    from ndtensor.torch.nn.functional import pairwise_distance as pairwise_distance
    from ndtensor.torch.nn.functional import prelu as prelu
    from ndtensor.torch.nn.functional import selu as selu
    from ndtensor.torch.serialization import load as load
    from ndtensor.torch.serialization import save as save
    from ndtensor.torch.utils.dlpack import from_dlpack as from_dlpack

    bfloat16: _dtypes.DType
else:
    # These load on first use, as does bfloat16.
    _SUBMODULES = (
        "accelerator", "amp", "autograd", "backends", "compiler", "cuda", "distributed", "distributions", "fft", "func",
        "hub", "jit", "linalg", "mps", "nn", "optim", "return_types", "serialization", "sparse", "special", "testing",
        "utils", "version", "xpu",
    )  # fmt: skip
    _BORROWED = {
        name: module
        for module, names in {
            "amp": "GradScaler autocast",
            "compiler": "compile",
            "func": "vmap",
            "nn.functional": "celu conv1d conv2d conv_transpose2d cosine_similarity pairwise_distance prelu selu",
            "serialization": "load save",
            "utils.dlpack": "from_dlpack",
        }.items()
        for name in names.split()
    }
    __all__ = sorted({*(name for name in globals() if not name.startswith("_")), *_SUBMODULES, *_BORROWED})

    def __getattr__(name):
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name in _BORROWED:
            return getattr(_importlib.import_module(f"{__name__}.{_BORROWED[name]}"), name)
        return _dtypes.bfloat16() if name == "bfloat16" else _offer.not_offered(__name__, name)

    def __dir__():
        return {*globals(), *__all__, "bfloat16"}


_offer.offer(globals())
