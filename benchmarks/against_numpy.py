"""Every function of the standard that reads or makes an array, against the plain NumPy call.

The target is 1.25 times NumPy's time plus 3 microseconds. Calls over it are listed. The exit status is 1 if one of
them has no reason in ``MORE_EXACT``, or if a function of the standard is left out.
"""

import functools
import math
import sys
import time
import timeit

import array_api_strict
import numpy as np
import timing

import ndtensor as xp

MORE_EXACT = {
    "cumulative_sum(a, axis=1)": "a float32 running total is kept in float64",
    "sum(a, axis=0)": "adds in blocks, so that float32 does not drift",
    "mean(a, axis=0)": "adds in blocks, so that float32 does not drift",
    "var(a, axis=0)": "adds in blocks, so that float32 does not drift",
    "floor_divide(a, b)": "looks for infinities, where NumPy departs from the standard",
}
PRODUCTS = ("matmul", "matrix_power", "tensordot")
NO_ARRAY = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
CALLS = """
    all(flags); any(flags); arange(n * n); argmax(a); argmax(a, axis=0); argmin(a); argsort(a, stable=True); asarray(a)
    asarray(a, copy=True); astype(a, m.float64); broadcast_arrays(a, row); broadcast_to(row, (n, n)); clip(a, 0.3, 0.6)
    concat([a, b]); count_nonzero(flags); cumulative_prod(near_one, axis=1); cumulative_sum(a, axis=1); diff(a)
    empty((n, n)); empty_like(a); expand_dims(a, axis=0); eye(n); flip(a); from_dlpack(a); full((n, n), 2.0)
    full_like(a, 2.0); imag(z); isin(whole, order); linspace(0, 1, n * n); matmul(a, b); matrix_transpose(a); max(a)
    max(a, axis=0); mean(a); mean(a, axis=0); meshgrid(row, row); min(a); moveaxis(a, 0, 1)
    nonzero(flags); reshape(a, (-1,))
    ones((n, n)); ones_like(a); permute_dims(a, (1, 0)); prod(near_one); real(z); repeat(a, 2, axis=0)
    roll(a, 3); round(a); searchsorted(row, flat); sort(a, stable=True); squeeze(deep, axis=0); stack([a, b]); std(a)
    sum(a); sum(a, axis=0); sum(a, axis=1); take(a, order, axis=0); take_along_axis(a, whole, axis=1); tensordot(a, b)
    tile(a, (2, 1)); tril(a); triu(a); unique_all(whole); unique_counts(whole); unique_inverse(whole)
    unique_values(whole); unstack(a); var(a); var(a, axis=0); vecdot(a, b); where(flags, a, b); zeros((n, n))
    zeros_like(a); acosh(near_one); fft.fft(z); fft.ifft(z); fft.fftn(z); fft.ifftn(z); fft.rfft(a); fft.irfft(z)
    fft.rfftn(a); fft.irfftn(z); fft.hfft(z); fft.ihfft(a); fft.fftfreq(n * n); fft.rfftfreq(n * n); fft.fftshift(a)
    fft.ifftshift(a); linalg.cholesky(spd); linalg.cross(triples, triples); linalg.det(spd); linalg.diagonal(a)
    linalg.eig(spd); linalg.eigh(spd); linalg.eigvals(spd); linalg.eigvalsh(spd); linalg.inv(spd); linalg.matmul(a, b)
    linalg.matrix_norm(a); linalg.matrix_power(spd, 3); linalg.matrix_rank(spd); linalg.matrix_transpose(a)
    linalg.outer(row, row); linalg.pinv(spd); linalg.qr(spd); linalg.slogdet(spd); linalg.solve(spd, a); linalg.svd(spd)
    linalg.svdvals(spd); linalg.tensordot(a, b); linalg.trace(a); linalg.vecdot(a, b); linalg.vector_norm(a)
"""
_LARGEST_MATRIX = 400


def standard_names():
    spaces = {"": array_api_strict, "fft.": array_api_strict.fft, "linalg.": array_api_strict.linalg}
    return {
        prefix + name
        for prefix, space in spaces.items()
        for name in space.__all__
        if type(getattr(space, name)).__name__ == "function" and not (name.startswith("_") or "strict" in name)
    } - NO_ARRAY


def all_calls():
    calls = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
    for name in sorted(standard_names() - {call.partition("(")[0] for call in calls}):
        operands = ("whole", "shifts") if "bitwise" in name else ("flags", "flags") if "logical" in name else "ab"
        calls.append(f"{name}({', '.join(operands[: getattr(np, name).nin])})")  # the rest are ufuncs
    return calls


def operands(n):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.1, 0.9, (2, n, n)).astype(np.float32)
    whole = rng.integers(n, size=(n, n))
    return {
        "a": a, "b": b, "deep": a[None], "flags": a < b, "flat": a.ravel(), "near_one": 1 + a / n**2,
        "order": rng.permutation(n), "row": np.sort(a[0]), "shifts": whole % 8,
        "triples": a.ravel()[: n * n // 3 * 3].reshape(-1, 3),
        "spd": (a + a.T) / n**2 + np.eye(n, dtype=np.float32), "whole": whole, "z": a + 1j * b,
    }  # fmt: skip


def seconds(call, scopes, rounds):
    """The least time in each library, which take turns."""
    timers = [timeit.Timer(f"m.{call}", globals=scope) for scope in scopes]
    count = math.ceil(0.003 / max(min(timer.repeat(2, 1)) for timer in timers))
    if any(name in call for name in PRODUCTS):  # each waits for the threads that the other left spinning
        return [time.sleep(0.2) or min(timer.repeat(rounds, count)) / count for timer in timers]
    return [min(each) / count for each in zip(*[[timer.timeit(count) for timer in timers] for _ in range(rounds)])]


def main():
    options = timing.parser(__doc__).parse_args()
    timing.start(options)
    calls, holds = [call for call in all_calls() if options.k in call], True
    for n in (100, 316, 1000, 3162):
        arrays = operands(n)
        scopes = [{"m": m, "n": n, **{name: m.asarray(x, copy=True) for name, x in arrays.items()}} for m in (xp, np)]
        chosen = [call for call in calls if n <= _LARGEST_MATRIX or "spd" not in call]
        over, measure = [], functools.partial(seconds, scopes=scopes, rounds=options.rounds)
        for call in chosen:
            for _ in range(3):  # a miss must repeat, or it was noise
                ours, theirs = measure(call)
                if ours <= 1.25 * theirs + 3e-6:
                    break
            else:
                over.append(
                    f"  {call:36}{timing.shown(ours):>10}{timing.shown(theirs):>10}  {MORE_EXACT.get(call, '')}"
                )
                holds &= call in MORE_EXACT
        print(f"{n * n:,} elements: {len(over)} of {len(chosen)} calls are over", *over, sep="\n", flush=True)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
