"""Writes and launches a kernel. Only numbers and fixed names reach its text.

A kernel's one parameter is a struct of 64-bit words: addresses and scalars first, then sizes. So it serves many shapes.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ndtensor_cupy._library import cupy

THREADS, WARP = 256, 32
"""In a block, and in a warp."""

MOST_WORDS = 512
"""CUDA allows 4 KiB of parameters."""

_OPTIONS = ("--fmad=false",)  # each op rounds, as it does in eager code
_PRELUDE = r"""
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

template <class T, class S> __device__ inline T bits(S x) {
  union { S source; T target; } both;
  both.source = x;
  return both.target;
}
template <class T> __device__ inline T least(T a, T b) { return a < b ? a : b; }

__device__ inline float from_half(u16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
__device__ inline u16 to_half(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
__device__ inline float from_bfloat(u16 x) { return bits<float>((u32)x << 16); }
__device__ inline u16 to_bfloat(float x) {
  u32 raw = bits<u32>(x);
  return (x != x ? raw | 0x400000 : raw + 0x7FFF + (raw >> 16 & 1)) >> 16;
}

// N consecutive elements, which move as one if they are all there and aligned.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
template <int N, class T> __device__ inline Pack<T, N> load(const T* from, int count) {
  if (count == N && (u64)from % alignof(Pack<T, N>) == 0) return *(const Pack<T, N>*)from;
  Pack<T, N> pack;
#pragma unroll
  for (int k = 0; k < N; k++) pack.at[k] = from[k < count ? k : 0];
  return pack;
}
template <int N, class T> __device__ inline void store(T* to, const Pack<T, N>& pack, int count) {
  if (count == N && (u64)to % alignof(Pack<T, N>) == 0) { *(Pack<T, N>*)to = pack; return; }
#pragma unroll
  for (int k = 0; k < N; k++) if (k < count) to[k] = pack.at[k];
}
"""


@functools.lru_cache(maxsize=4096)
def _compiled(source: str) -> Any:
    return cupy.RawKernel(source, "ndtensor_kernel", _OPTIONS)


class Launcher:
    """A compiled kernel. Calling it starts it on the current GPU."""

    def __init__(self, source: str, words: int) -> None:
        self._kernel, self._struct = _compiled(source), np.dtype([("words", np.int64, (words,))])

    def __call__(self, blocks: int, words: Sequence[int]) -> None:
        self._kernel((blocks,), (THREADS,), (np.array(words, np.int64).view(self._struct),))


def as_word(value: np.ndarray[Any, Any]) -> int:
    """A scalar for ``bits`` to read."""
    return int.from_bytes(value.tobytes(), "little", signed=True)


class Code:
    """Its ``slots`` say what each of the first words is to be. ``I`` is the type of indices."""

    def __init__(self, is_wide: bool) -> None:
        self.lines = [f"typedef {'i64' if is_wide else 'int'} I;"]
        self.slots: dict[Any, str] = {}
        self.sizes: list[int] = []
        self._count = 0

    def slot(self, key: Any) -> str:
        return self.slots.setdefault(key, f"a.slots[{len(self.slots)}]")

    def size(self, number: int) -> str:
        self.sizes.append(number)
        return f"(I)a.sizes[{len(self.sizes) - 1}]"

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def add(self, line: str) -> None:
        self.lines.append(line)

    def let(self, type: str, expression: str) -> str:
        self.add(f"{type} {(name := self.fresh())} = {expression};")
        return name

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.add(f"{head} {{")
        yield
        self.add("}")

    def launcher(self, slots: int | None = None) -> Launcher:
        slots = len(self.slots) if slots is None else slots
        struct = f"struct Words {{ i64 slots[{slots}]; {f'i64 sizes[{len(self.sizes)}];' * bool(self.sizes)} }};"
        head = f'extern "C" __global__ void __launch_bounds__({THREADS}) ndtensor_kernel(const Words a) {{'
        return Launcher("\n".join([_PRELUDE, struct, head, *self.lines, "}"]), slots + len(self.sizes))
