"""The CPU benchmarks' programs at a GPU's sizes: eager and under ``jit``, beside PyTorch, ``torch.compile`` and JAX.

Each figure is the median of several rounds, and includes the wait for the GPU. The ratios are to PyTorch eager, and
above 1 ndtensor is faster. The exit status is 1 if results disagree or a floor is missed.
"""

import functools
import importlib.util
import statistics
import sys
import time

import jobs
import programs
import timing
import torch
from programs import on_arrays

import ndtensor as xp

COLUMNS = ("ndtensor", "xp.jit", "torch", "compile", "jax.jit")
FLOORS = {"ndtensor": 0.8, "xp.jit": 1.5}
BANDWIDTH_FLOOR = 0.8


def rows(scale):
    """Each program, and the number of its float32 elements that go through memory, if that is what limits it."""
    size, side = scale << 22, 2048 * int(scale**0.5)
    yield "16 elements: add", on_arrays((16,), lambda m, a, b: a + b), 0
    yield "300 small ops, forward and backward", programs.chain, 0
    yield "Large add", on_arrays((size,), lambda m, a, b: a + b), 3 * size
    yield "Large exp", on_arrays((size,), lambda m, a, b: m.exp(a)), 2 * size
    yield "Large tanh(a * b + a)", on_arrays((size,), lambda m, a, b: m.tanh(a * b + a)), 0
    yield "Large sum", on_arrays((size,), lambda m, a, b: a.sum()), size
    yield "Sums down columns", on_arrays((side, side), lambda m, a, b: a.sum(0)), side * side
    yield "Sums along rows", on_arrays((side, side), lambda m, a, b: a.sum(1)), side * side
    yield "Transposed copy", on_arrays((side, side), programs.transposed_copy), 0
    yield "Matrix product", on_arrays((side // 2, side // 2), lambda m, a, b: a @ b), 0
    yield "GELU with backward", jobs.layer(lambda nn: nn.GELU(), (1024 * scale, 768)), 0
    yield "Layer norm with backward", jobs.layer(lambda nn: nn.LayerNorm(768), (1024 * scale, 768)), 0
    yield "Softmax with backward", jobs.layer(lambda nn: nn.Softmax(-1), (1024 * scale, 768)), 0
    for name, job in {
        "Cross-entropy with backward": programs.cross_entropy,
        "MLP step": programs.mlp,
        "LSTM step": jobs.lstm,
        "CNN step": jobs.cnn,
        "Transformer step": jobs.transformer,
        "Transformer inference": jobs.transformer_inference,
    }.items():
        yield name, functools.partial(job, scale=scale), 0


def compiled(transform, call):
    """The arrays of a ``partial`` stay arguments."""
    if isinstance(call, functools.partial):
        return functools.partial(transform(call.func), *call.args, **call.keywords)
    return transform(call)


def calls_of(build, has_jax):
    calls = {"ndtensor": build("ndtensor"), "xp.jit": compiled(xp.jit, build("ndtensor"))}
    calls |= {"torch": build("torch"), "compile": compiled(torch.compile, build("torch"))}
    return calls | {"jax.jit": call} if has_jax and (call := build("jax")) else calls


def seconds(call, wait, rounds):
    def timed(count):
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    timed(3)  # the first calls record and compile
    count = max(int(0.1 / timed(1)), 1)
    return statistics.median([timed(count) for _ in range(rounds)])


def main():
    parser = timing.parser(__doc__)
    parser.add_argument("--scale", type=int, default=16, help="how many times the CPU's batch sizes")
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    options = parser.parse_args()
    on_gpu, has_jax = options.device != "cpu", importlib.util.find_spec("jax") is not None
    try:
        xp.set_default_device(options.device)
        xp.ones(1)
    except RuntimeError as error:
        sys.exit(str(error))
    if on_gpu and not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the GPU; install a CUDA build of it.")
    torch.set_default_device(options.device)
    torch.backends.cudnn.allow_tf32 = False
    if has_jax := has_jax and (importlib.import_module("jax").default_backend() == "gpu") == on_gpu:
        importlib.import_module("jax").config.update("jax_default_matmul_precision", "float32")
    wait = functools.partial(torch.cuda.synchronize, options.device) if on_gpu else int
    timing.start(options, "torch", *["jax"] * has_jax)
    source, target = torch.ones(2, options.scale << 22)
    copying = 2 * source.numel() / seconds(lambda: target.copy_(source), wait, options.rounds)
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}: a copy moves {4e-9 * copying:.0f} GB/s")
    print(f"{'':38}{''.join(f'{name:>10}' for name in COLUMNS)}{'eager':>7}{'jit':>7}{'of a copy':>11}")
    ratios, holds = {name: [] for name in FLOORS}, True
    for name, build, elements in (row for row in rows(options.scale) if options.k in row[0]):
        calls = calls_of(build, has_jax)
        timing.check_agreement(name, [call() for call in calls.values()])
        times = {column: seconds(call, wait, options.rounds) for column, call in calls.items()}
        for column, found in ratios.items():
            found.append(times["torch"] / times[column])
        share = elements / times["ndtensor"] / copying
        holds &= not elements or share >= BANDWIDTH_FLOOR
        cells = [f"{timing.shown(times.get(column)):>10}" for column in COLUMNS]
        cells += [f"{found[-1]:7.2f}" for found in ratios.values()]
        print(f"{name:38}{''.join(cells)}{f'{share:11.0%}' * bool(elements)}", flush=True)
    for column, floor in FLOORS.items():
        print(f"geometric mean for {column}: {(mean := statistics.geometric_mean(ratios[column])):.2f} (floor {floor})")
        holds &= mean >= floor
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
