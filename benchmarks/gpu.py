"""The same float32 programs on ndtensor and PyTorch eager, on one GPU. It fails where either has none.

Each figure is the median of several rounds, and includes the wait for the GPU. A ratio above 1 means that ndtensor
is faster. The exit status is 1 if results disagree.
"""

import argparse
import statistics
import sys
import time

import numpy as np
import torch

import ndtensor as xp

MILLION = 1 << 20


def gradient(loss):
    def program(library, a, b):
        a = a.detach().requires_grad_()
        loss(library, a, b).backward()
        return a.grad

    return program


def chain(library, a, b):
    y = a
    for _ in range(100):
        y = library.tanh(y * b + a)
    return y.sum()


PROGRAMS = [
    ("16 elements: add", (16,), lambda _, a, b: a + b),
    ("300 small ops, forward and backward", (16,), gradient(chain)),
    ("64M elements: add", (64 * MILLION,), lambda _, a, b: a + b),
    ("64M elements: tanh(a * b + a)", (64 * MILLION,), lambda library, a, b: library.tanh(a * b + a)),
    ("64M elements: sum", (64 * MILLION,), lambda _, a, b: a.sum()),
    ("64M elements: to the host and back", (64 * MILLION,), lambda _, a, b: a.cpu().to(a.device)),
    ("4M elements: gather and its gradient", (4 * MILLION,), gradient(lambda _, a, b: a[(b * MILLION).long()].sum())),
    ("4M elements: FFT", (4 * MILLION,), lambda library, a, b: library.fft.irfft(library.fft.rfft(a))),
    ("4096 x 4096: sum down columns", (4096, 4096), lambda _, a, b: a.sum(0)),
    ("4096 x 4096: transposed copy", (4096, 4096), lambda _, a, b: a.T.contiguous()),
    ("4096 x 4096: matmul and its gradient", (4096, 4096), gradient(lambda _, a, b: ((a @ b) ** 2).mean())),
]


def seconds(library, program, operands, calls):
    library.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        program(library, *operands)
    library.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def measure(shape, program, rounds):
    data = np.random.default_rng(0).uniform(0.1, 0.9, (2, *shape)).astype(np.float32)
    operands = {library: [library.asarray(part, device="cuda") for part in data] for library in (xp, torch)}
    results = [program(library, *pair).cpu().numpy() for library, pair in operands.items()]  # compiles the kernels
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-6)
    calls = max(1, int(0.1 / seconds(xp, program, operands[xp], 1)))
    times = [[seconds(library, program, pair, calls) for library, pair in operands.items()] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only programs whose name holds this text")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    try:
        xp.cuda.current_device()
    except RuntimeError as error:
        sys.exit(str(error))
    if not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the GPU; install a CUDA build of it.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':40}{'ndtensor':>12}{'PyTorch':>12}{'x PyTorch':>11}")
    for name, shape, program in PROGRAMS:
        if options.k in name:
            ours, theirs = measure(shape, program, options.rounds)
            print(f"{name:40}{ours * 1e6:9.1f} us{theirs * 1e6:9.1f} us{theirs / ours:11.2f}", flush=True)


if __name__ == "__main__":
    main()
