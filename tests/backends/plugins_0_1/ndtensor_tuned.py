"""The device ``tuned``, over NumPy's namespace. It counts which of its overrides ndtensor uses."""

import collections

import array_api_compat.numpy
import numpy as np

from ndtensor.backend import StandardBackend


class TunedBackend(StandardBackend):
    namespace = array_api_compat.numpy
    fusing_size = 4

    def __init__(self):
        self.asked, self.calls = set(), collections.Counter()

    def owns(self, obj):
        return False

    def download(self, value):
        return np.array(value)

    def on_values(self, name, function, *windows):
        self.calls[name] += 1
        return self.wrap(np.asarray(function(*map(self.unwrap, windows))))[0]

    def kernel(self, name, dtype):
        self.asked.add(name)
        if name == "convolve":
            if dtype.kind != "f":
                raise NotImplementedError(name)
            return lambda a, v, mode: self.on_values(name, lambda a, v: np.convolve(a, v, mode), a, v)
        if name == "linalg.det":
            return self.det
        return super().kernel(name, dtype)

    def det(self, x):
        return self.on_values("det", np.linalg.det, x)

    def linalg_inv(self, x):
        return self.on_values("linalg_inv", np.linalg.inv, x)

    # Optional members

    def clip(self, x, low, high):
        return self.on_values("clip", lambda x: np.clip(x, low, high), x)

    def count_nonzero(self, x):
        return self.on_values("count_nonzero", lambda x: np.int64(np.count_nonzero(x)), x)

    def linalg_trace(self, x, offset):
        return self.on_values("linalg_trace", lambda x: np.linalg.trace(x, offset=offset), x)

    def repeat(self, x, repeats, axis=0):
        counts = repeats if isinstance(repeats, int) else self.unwrap(repeats)
        return self.on_values("repeat", lambda x: np.repeat(x, counts, axis), x)

    def tile(self, x, repetitions):
        return self.on_values("tile", lambda x: np.tile(x, repetitions), x)

    # Members that are called by position, so the names of their parameters are the plugin's own

    def from_host(self, values, where):
        self.calls["from_host"] += 1
        return super().from_host(values, where)

    def create(self, function, where, /, *args, **options):
        self.calls["create"] += 1
        return super().create(function, where, *args, **options)

    def draw(self, distribution, where, seed, count, kind, *parameters):
        self.calls[f"draw {distribution}"] += 1
        return super().draw(distribution, where, seed, count, kind, *parameters)

    def update(self, op, x, *others):
        self.calls[f"update {op}"] += 1
        super().update(op, x, *others)

    def fused(self, program, *values):
        self.calls["fused"] += 1
        return super().fused(program, *values)
