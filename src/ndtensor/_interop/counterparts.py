"""Which of ndtensor's functions stands for each of NumPy's, and how NumPy's arguments reach it."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Function: TypeAlias = Callable[..., Any]


class Unsupported(Exception):
    """The call has no counterpart. The text says which part of it."""


_SAME_NAME = {
    "numpy": """all allclose angle any append argmax argmin argwhere around array_equal array_split astype atleast_1d
        atleast_2d atleast_3d average bincount broadcast_arrays broadcast_to column_stack convolve copy corrcoef
        correlate count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum diag diagonal diff digitize dot
        dstack einsum empty_like expand_dims flatnonzero flip full_like gradient histogram hstack imag inner interp
        isclose isin isneginf isposinf kron logspace matrix_transpose max median meshgrid min moveaxis nan_to_num
        nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile
        nanstd nansum nanvar nonzero ones_like outer pad percentile polyval prod ptp put_along_axis quantile ravel real
        repeat reshape rot90 searchsorted select sinc split squeeze stack sum swapaxes take tensordot tile trace
        transpose trapezoid tril triu unique_all unique_counts unique_inverse unique_values unstack vander vdot vstack
        zeros_like""",
    "numpy.linalg": """cholesky cross det diagonal eigh eigvalsh inv lstsq matmul matrix_norm matrix_power matrix_rank
        matrix_transpose norm outer slogdet solve svdvals tensordot trace vecdot vector_norm""",
    "numpy.fft": "fft fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftn",
}
RENAMED = {"amax": "max", "amin": "min", "concatenate": "concat", "round": "around"}
RENAMED_UFUNCS = {
    "absolute": "abs", "arccos": "acos", "arccosh": "acosh", "arcsin": "asin", "arcsinh": "asinh", "arctan": "atan",
    "arctan2": "atan2", "arctanh": "atanh", "conjugate": "conj", "degrees": "rad2deg", "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift", "power": "pow", "radians": "deg2rad", "right_shift": "bitwise_right_shift",
    "rint": "round",
}  # fmt: skip
REDUCTIONS = {
    ("add", "reduce"): "sum", ("multiply", "reduce"): "prod", ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min", ("fmax", "reduce"): "nanmax", ("fmin", "reduce"): "nanmin",
    ("logical_and", "reduce"): "all", ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumulative_sum", ("multiply", "accumulate"): "cumulative_prod",
}  # fmt: skip


def namespace() -> Any:
    return sys.modules["ndtensor"]


class _Adapters:
    """NumPy's functions that need more than a name. Each is called ``<submodule>_<name>``."""

    def __init__(self) -> None:
        self.xp = xp = namespace()
        self.fft_fft2, self.fft_ifft2, self.fft_rfft2, self.fft_irfft2 = (
            functools.partial(getattr(xp.fft, f"{name}n"), axes=(-2, -1)) for name in ("fft", "ifft", "rfft", "irfft")
        )
        self.mean, self.std, self.var = map(self._in_dtype, (xp.mean, xp.std, xp.var))
        self.sort, self.argsort = map(self._sorting, (xp.sort, xp.argsort))
        self.flipud, self.fliplr = (functools.partial(xp.flip, axis=axis) for axis in (0, 1))
        self.lib_stride_tricks_sliding_window_view = xp.sliding_window_view

    def _in_dtype(self, reduce: Function) -> Function:
        def call(x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False, **options: Any) -> Any:
            if dtype is not None and np.dtype(dtype).kind in "biu":
                raise Unsupported(f"dtype={dtype}")
            if unknown := options.keys() - {"ddof", "correction"}:
                raise Unsupported(f"{min(unknown)}=")
            return reduce(self.xp.asarray(x, dtype=dtype), axis=axis, keepdims=keepdims, **options)

        return call

    def _sorting(self, sort: Function) -> Function:
        def call(x: Any, /, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
            np.sort([], kind=kind, stable=stable)  # checks them; a stable sort is good for every kind
            return sort(self.xp.ravel(x)) if axis is None else sort(x, axis=axis)

        return call

    def linspace(
        self, start: Any, stop: Any, /, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
    ) -> Any:
        if not np.ndim(start) and not np.ndim(stop):
            return self.xp.moveaxis(self.xp.linspace(start, stop, num, endpoint=endpoint, dtype=dtype), 0, axis)
        if dtype is not None:
            raise Unsupported("dtype= with bounds that are arrays")
        span = self.xp.subtract(stop, start) * 1.0
        part = self.xp.linspace(0, 1, num, endpoint=endpoint, dtype=span.real.dtype, device=span.device)
        part = part[:, *[None] * span.ndim]
        return self.xp.moveaxis(self.xp.where(part == 1, stop, self.xp.add(start, part * span)), 0, axis)

    def roll(self, x: Any, /, shift: Any, axis: Any = None) -> Any:
        """NumPy broadcasts the shifts against the axes, and adds up those of one axis."""
        shifts, axes = np.broadcast_arrays(np.atleast_1d(shift), 0 if axis is None else axis)
        for each, along in zip(shifts.tolist(), axes.tolist()):
            x = self.xp.roll(x, each, axis=None if axis is None else along)
        return x if shifts.size else self.xp.copy(x)

    def take_along_axis(self, x: Any, indices: Any, /, axis: Any = -1) -> Any:
        x, axis = (self.xp.ravel(x), 0) if axis is None else (x, axis)
        return self.xp.take_along_axis(x, indices, axis=axis)

    def where(self, condition: Any, /, *values: Any) -> Any:
        return self.xp.where(condition, *values) if values else self.xp.nonzero(condition)

    def clip(self, x: Any, /, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
        if (a_min is not None and min is not None) or (a_max is not None and max is not None):
            raise ValueError("clip: a bound is given under both of its names")
        x, bounds = self.xp.asarray(x), (min if a_min is None else a_min, max if a_max is None else a_max)
        return self.xp.clip(x.to(self.xp.result_type(x, *(each for each in bounds if each is not None))), *bounds)

    def copyto(self, dst: Any, src: Any, /) -> None:
        if not isinstance(dst, self.xp.Tensor) or not np.can_cast(
            self.xp.result_type(dst, src), dst.dtype, "same_kind"
        ):
            raise Unsupported("this destination")
        dst.copy_(src)

    def linalg_pinv(self, x: Any, /, rcond: Any = None, rtol: Any = 1e-15) -> Any:
        return self.xp.linalg.pinv(x, rtol=rtol if rcond is None else rcond)

    def linalg_svd(self, x: Any, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
        return self.xp.linalg.svd(x, full_matrices=full_matrices) if compute_uv else self.xp.linalg.svdvals(x)

    def linalg_qr(self, x: Any, /, mode: str = "reduced") -> Any:
        return self.xp.linalg.qr(x).R if mode == "r" else self.xp.linalg.qr(x, mode=mode)

    def _all_real(self, x: Any, eigenvalues: Any) -> bool:
        return not x.is_complex() and not bool(eigenvalues.imag.any())

    def linalg_eig(self, x: Any, /) -> Any:
        found = self.xp.linalg.eig(x)
        return type(found)(*map(self.xp.real, found)) if self._all_real(x, found[0]) else found

    def linalg_eigvals(self, x: Any, /) -> Any:
        found = self.xp.linalg.eigvals(x)
        return found.real if self._all_real(x, found) else found

    def linalg_multi_dot(self, arrays: Any, /) -> Any:
        return functools.reduce(self.xp.dot, arrays)


_adapters = functools.cache(_Adapters)


def _target(module: str, name: str) -> Function | None:
    if module.partition(".")[0] != "numpy":
        return None
    path = module.split(".")[1:]
    found: Function | None = getattr(_adapters(), "_".join([*path, name]), None)
    if found is None and (name in _SAME_NAME.get(module, "").split() or (not path and name in RENAMED)):
        found = functools.reduce(getattr, [*path, RENAMED.get(name, name)], namespace())
    return found


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    plain = type(value) is type(parameter.default) and isinstance(value, str | int | float)
    return value is parameter.default or (plain and value == parameter.default)


@functools.cache
def for_function(function: Function) -> Function | None:
    """A function that takes NumPy's arguments for ``function``, less ``out``, and may raise ``Unsupported``."""
    target = _target(function.__module__, function.__name__)
    if target is None:
        return None
    own = inspect.signature(target).parameters
    kinds = [parameter.kind for parameter in own.values()]
    leading = math.inf if inspect.Parameter.VAR_POSITIONAL in kinds else kinds.count(inspect.Parameter.POSITIONAL_ONLY)
    is_open = inspect.Parameter.VAR_KEYWORD in kinds
    theirs = _signature(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for at, (name, value) in enumerate(theirs.bind(*args, **kwargs).arguments.items()):
            parameter = theirs.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                named |= value
            elif at < leading and parameter.kind is not parameter.KEYWORD_ONLY and name not in ("out", "axis"):
                positional.append(value)
            elif not _is_default(value, parameter) or (name in own and type(value).__name__ != "_NoValueType"):
                named[name] = value
        out = named.pop("out", None)
        if unknown := [name for name in named if name not in own and not is_open]:
            raise Unsupported(f"{unknown[0]}=")
        return stored(target(*positional, **named), out)

    return call


_OLDER_SIGNATURES: dict[str, Function] = {
    "bincount": lambda x, /, weights=None, minlength=0: None,
    "concatenate": lambda arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    "copyto": lambda dst, src, casting="same_kind", where=True: None,
    "dot": lambda a, b, out=None: None,
    "empty_like": lambda prototype, /, dtype=None, order="K", subok=True, shape=None, *, device=None: None,
}
"""Before 2.4, NumPy's functions in C have no signatures."""


def _signature(function: Function) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(_OLDER_SIGNATURES.get(function.__name__, lambda *operands: None))


def stored(result: Any, out: Any) -> Any:
    """``result``, or ``out`` once it holds the result."""
    if out is None:
        return result
    if not isinstance(out, namespace().Tensor):
        raise Unsupported("writing into a NumPy array, as out= and += do")
    if not np.can_cast(result.dtype, out.dtype, "same_kind") and result._kind.category > out._kind.category:
        raise TypeError(f"out: the result is {result.dtype}, which a tensor of {out.dtype} cannot hold")
    return out.copy_(result)


@functools.cache
def for_ufunc(ufunc: np.ufunc) -> Function | None:
    """The function of the operands of one of NumPy's ufuncs, or of SciPy's special ones."""
    xp, name = namespace(), ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        name = "zeta" if name in ("_zeta", "_riemann_zeta") else name
        is_special = getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc
        home = xp if name in ("expm1", "log1p") else xp.special
        return getattr(home, name) if is_special and name in home.__all__ else None
    formulas: dict[str, Function] = {
        "divmod": lambda x1, x2: (xp.floor_divide(x1, x2), xp.remainder(x1, x2)),
        "fabs": lambda x: xp.copysign(x, 1.0),
        "float_power": lambda x1, x2: xp.asarray(x1).to(xp.result_type(x1, xp.float64)) ** x2,
        "logaddexp2": lambda x1, x2: xp.logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2),
        "matvec": lambda x1, x2: (x1 @ x2[..., None])[..., 0],
        "vecmat": lambda x1, x2: (x1.conj()[..., None, :] @ x2)[..., 0, :],
    }
    name = RENAMED_UFUNCS.get(name, name)
    return formulas.get(name) or (getattr(xp, name) if name in xp.__all__ else None)
