"""CuPy's routines on host arrays, where they do not behave like NumPy's."""

import functools

import numpy as np
import scipy.special
from ml_dtypes import bfloat16

from tests.cupy_stand_in import real
from tests.cupy_stand_in.arrays import flushed, from_parts, launch, wrapped_key
from tests.cupy_stand_in.machine import machine

_WEAK = (bool, int, float, complex)


def _divide(x1, x2):
    """Thrust's complex quotient, which scales by the reciprocal of the divisor's size."""
    if x1.dtype.kind != "c":
        return x1 / x2
    scale = flushed(1 / (abs(x2.real) + abs(x2.imag)))
    a, b, c, d = (flushed(part * scale) for part in (x1.real, x1.imag, x2.real, x2.imag))
    scale = 1 / (c * c + d * d)
    return from_parts((a * c + b * d) * scale, (b * c - a * d) * scale)


def _power(x1, x2):
    if x2.dtype.kind == "c":
        return np.where(x2 == 0, 1, np.exp(np.log(x1) * x2))
    if x2.dtype.kind == "i":
        return np.where(x2 < 0, 0, np.power(x1, np.maximum(x2, 0)))
    x1, x2 = np.broadcast_arrays(x1, x2)
    return np.power(x1.flatten().repeat(2), x2.flatten().repeat(2))[::2].reshape(x1.shape)  # never a square root


def _shift(function):
    return lambda x1, x2: function(x1, x2 & x2.dtype.type(8 * x2.dtype.itemsize - 1))  # one thing that C allows


def _truncated_trials(name):
    return lambda k, n, p: getattr(scipy.special, name)(k, n.astype(np.int64), p)


LOOPS = {
    **{f"cupyx_scipy_{name}": _truncated_trials(name) for name in ("bdtr", "bdtrc", "bdtri")},
    "cupy_floor_divide": lambda x1, x2: np.floor(x1 / x2) if x1.dtype.kind == "f" else x1 // x2,
    "cupy_remainder": lambda x1, x2: x1 - np.floor(x1 / x2) * x2 if x1.dtype.kind == "f" else x1 % x2,
    "cupy_power": _power,
    "cupy_true_divide": _divide,
    "cupy_reciprocal": lambda x: _divide(np.ones_like(x), x),
    "cupy_expm1": lambda x: np.exp(x) - 1 if x.dtype.kind == "c" else np.expm1(x),
    "cupy_sign": lambda x: (
        np.where(x == 0, 0, from_parts(x.real / abs(x), x.imag / abs(x))) if x.dtype.kind == "c" else np.sign(x)
    ),
    "cupy_left_shift": _shift(np.left_shift),
    "cupy_right_shift": _shift(np.right_shift),
}


@functools.cache
def _loop(path, dtypes):
    """The first of the real ufunc's loops that takes the operands."""
    for loop in real.find(path).types:
        *given, result = (np.dtype(bfloat16 if char == "E" else char) for char in loop.replace("->", ""))
        if all(map(np.can_cast, dtypes, given)):
            return given, result
    raise TypeError(f"Wrong type ({dtypes}) of arguments for {path}")


def _add_at(target, key, values):
    if target.dtype.name not in ("int32", "int64", "uint32", "uint64", "float16", "float32", "float64"):
        raise TypeError("cupy.add.at only supports int32, int64, float16, float32, float64, uint32, uint64")
    assert not np.may_share_memory(target, values), "a scatter races with its own input"
    np.add.at(target, wrapped_key(target, key), values)


class ufunc:
    def __init__(self, path, function):
        self._path, self._function = path, LOOPS.get(real.find(path).name, function)

    @property
    def types(self):
        return real.find(self._path).types

    @property
    def nin(self):
        return real.find(self._path).nin

    def _compute(self, *operands, out=None):
        strong = [x for x in operands if type(x) not in _WEAK]
        operands = [np.asarray(x, np.result_type(*strong, x)) if type(x) in _WEAK else x for x in operands]
        given, wanted = _loop(self._path, tuple(x.dtype for x in operands))
        result = flushed(np.array(self._function(*map(flushed, map(np.asarray, operands, given))), wanted))
        return result if out is None else np.copyto(out, result)

    def __call__(self, *operands, **options):
        real.bind(self._path, len(operands), tuple(options))
        result = launch(self._compute, *operands, **options)
        return options.get("out", result)

    def at(self, *args):
        assert self._path == "cupy.add"
        real.bind("cupy.ufunc.at", 1 + len(args), ())
        launch(_add_at, *args)


def _quiet(function):
    """A failure gives NaN, outside ``errstate(linalg="raise")``."""

    def call(a, *args, **options):
        if a.dtype.char not in "fdFD":
            raise TypeError(f"array type {a.dtype} is unsupported in linalg")
        try:
            return function(a, *args, **options)
        except np.linalg.LinAlgError:
            if machine.linalg == "raise":
                raise np.linalg.LinAlgError("Error reported by cuSOLVER") from None
            return function(np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype), *args, **options) * np.nan

    return call


def _solve(a, b):
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K) for multidimensional b")
    return np.linalg.solve(a, b)


def _complex(x):
    return x.astype(np.promote_types(x.dtype, np.complex64))


def _transform(function):
    def call(a, **options):
        if not a.size:
            raise ValueError("Invalid number of FFT data points (0) specified.")
        return function(a, **options)

    return call


def _irfft(a, n, axis, norm):
    """cuFFT's result is undefined for a spectrum that no real signal has."""
    ends = [at for at in (0, n // 2)[: 2 - n % 2] if at < a.shape[axis]]
    return np.fft.irfft(a, n, axis, norm) + np.sum(abs(np.take(a.imag, ends, axis)), axis, keepdims=True)


def _copyto(dst, src, casting="same_kind", where=True):
    assert not (dst.flags.forc and np.shares_memory(dst, src)), "memcpy does not allow an overlap"
    np.copyto(dst, src, casting=casting, where=where)


def _empty(shape, dtype):
    return np.full(shape, 77, dtype)


def _where(condition, x, y):
    _, wanted = _loop("cupy._sorting.search._where_ufunc", (np.dtype(bool), *[np.result_type(x, y)] * 2))
    return np.where(condition, x, y).astype(wanted)


ROUTINES = {
    "copyto": _copyto,
    "empty": _empty,
    "where": _where,
    "take": lambda a, indices, axis=None: np.take(a, indices, axis, mode="wrap"),
    "sort": lambda a, axis=-1: np.sort(a, axis, stable=True),
    "argsort": lambda a, axis=-1: np.argsort(a, axis, stable=True),
    "fft.irfft": _transform(_irfft),
    **{f"fft.{name}": _transform(getattr(np.fft, name)) for name in ("fftn", "ifftn", "rfftn")},
    **{
        f"linalg.{name}": _quiet(getattr(np.linalg, name))
        for name in ("cholesky", "det", "eigh", "eigvalsh", "inv", "pinv", "qr", "slogdet", "svd")
    },
    "linalg.solve": _quiet(_solve),
    "linalg.eig": _quiet(lambda a: tuple(map(_complex, np.linalg.eig(a)))),
    "linalg.eigvals": _quiet(lambda a: _complex(np.linalg.eigvals(a))),
}


class RandomState:
    def __init__(self, seed=None, method=None):
        self._device = machine.thread.current
        self.seed(seed)

    def seed(self, seed):
        assert 0 <= seed < 2**64
        self._generator = np.random.default_rng(seed)

    def __getattr__(self, name):
        def draw(*parameters, size, dtype):
            assert self._device == machine.thread.current, "a cuRAND generator belongs to one device"
            if name == "randint":
                return self._generator.integers(*parameters, size, dtype)
            if name == "random_sample":
                return self._generator.random(size, dtype)
            return getattr(self._generator, name)(*parameters, size=size).astype(dtype)

        path = f"cupy.random.RandomState.{name}"
        return functools.partial(real.checked(path, lambda _, *args, **options: launch(draw, *args, **options)), self)
