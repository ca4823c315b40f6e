"""The same float32 programs on ndtensor and its peers, in turn, with one thread count.

Each figure is the median of several rounds. A ratio above 1 means that ndtensor is faster than PyTorch eager.
JAX runs under ``jit``. The exit status is 1 if results disagree or a target is missed.
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"

import compileall
import functools
import runpy
import subprocess
import sys
import warnings
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import jobs
import programs
import timing
from programs import on_arrays

import ndtensor

LIBRARIES = ("ndtensor", "torch", "numpy", "jax", "autograd", "mygrad")
CALLS = Path(__file__).parents[1] / "conformance" / "library_calls.py"
MILLION, SQUARE = 1 << 20, (4096, 4096)
OVERALL_FLOOR = 1.5


class Row(NamedTuple):
    name: str
    floor: float  # for each of its programs
    programs: dict


def elementwise(size):
    return {
        "add": on_arrays((size,), lambda m, a, b: a + b),
        "scalar multiply": on_arrays((size,), lambda m, a, b: a * 2.5),
        "exp": on_arrays((size,), lambda m, a, b: m.exp(a)),
        "tanh(a * b + a)": on_arrays((size,), lambda m, a, b: m.tanh(a * b + a)),
    }


TINY = {
    "add": on_arrays((16,), lambda m, a, b: a + b),
    "scalar multiply": on_arrays((16,), lambda m, a, b: a * 2.5),
    "slice": on_arrays((16,), lambda m, a, b: a[2:9]),
    "sum": on_arrays((16,), lambda m, a, b: a.sum()),
}
REDUCTIONS = {
    "sum": on_arrays(SQUARE, lambda m, a, b: a.sum()),
    "max": on_arrays(SQUARE, lambda m, a, b: a.max()),
    "sum along axis 0": on_arrays(SQUARE, lambda m, a, b: a.sum(0)),
    "sum along axis 1": on_arrays(SQUARE, lambda m, a, b: a.sum(1)),
}
ARITHMETIC = {
    "multiply": on_arrays((MILLION,), lambda m, a, b: a * b),
    "broadcast add": on_arrays((1024, 1024), lambda m, a, b: a + b[0]),
}
SMOOTH_LAYERS = {
    "GELU": jobs.layer(lambda nn: nn.GELU(), (1024, 768)),
    "layer norm": jobs.layer(lambda nn: nn.LayerNorm(768), (1024, 768)),
    "softmax": jobs.layer(lambda nn: nn.Softmax(-1), (1024, 768)),
}
ROWS = [
    Row("16 elements", 1.3, TINY),
    Row("300 small ops, forward and backward", 1.3, {"": programs.chain}),
    Row("1M elementwise", 0.6, elementwise(MILLION)),
    Row("1M arithmetic", 0.8, ARITHMETIC),
    Row("16M elementwise", 2.5, elementwise(16 * MILLION)),
    Row("16M reductions", 0.9, REDUCTIONS),
    Row("4096 x 4096 transposed copy", 1.5, {"": on_arrays(SQUARE, programs.transposed_copy)}),
    Row("2048 x 2048 matmul", 0.9, {"": on_arrays((2048, 2048), lambda m, a, b: a @ b)}),
    Row("Layers with backward", 0.7, {"embedding": programs.embedding, "cross-entropy": programs.cross_entropy}),
    Row("0.8M elements with backward", 1.0, SMOOTH_LAYERS),
    Row("Sorting 1,000 rows, with indices", 0.9, {"": jobs.sorting}),
    Row("400 x 400 stencil in place, with backward", 0.8, {"": jobs.stencil}),
    Row("RK4 on two elements, with backward", 1.1, {"": jobs.rk4}),
    Row("Gaussian process, n = 600, float64", 0.9, {"": jobs.gaussian_process}),
    Row("LSTM step, width 160, 40 time steps", 0.6, {"": jobs.lstm}),
    Row("CNN step with batch norm", 0.8, {"": jobs.cnn}),
    Row("MLP, one Adam step", 1.0, {"": programs.mlp}),
    Row("Transformer", 1.0, {"step": jobs.transformer, "inference": jobs.transformer_inference}),
    Row("3 x 3 convolution", 0.6, {"": programs.convolution}),
    Row("Three convolutions, forward and backward", 0.5, {"": programs.small_network}),
    Row("ResNet-18", 0.5, {f"batch {n}": functools.partial(programs.resnet18, batch=n) for n in (1, 16)}),
]
LIBRARY_ROW = Row("SciPy and scikit-learn gradients", 1.0, {})


def line(name, rounds, floor):
    times = {library: median(each) for library, each in rounds.items()}
    ratios = [theirs / ours for ours, theirs in zip(rounds["ndtensor"], rounds["torch"])]
    ratio, spread = median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    cells = "".join(f"{timing.shown(times.get(library)):>10}" for library in LIBRARIES)
    print(f"{name:42}{cells}{ratio:8.2f}{spread:>16}{floor:7}{'  MISSED' * (ratio < floor)}", flush=True)
    return ratio


def measure(name, build, libraries, options):
    calls = {library: call for library in libraries if (call := build(library))}
    timing.check_agreement(name, [call() for call in calls.values()])
    return timing.each_round(calls, options.rounds)


def library_calls(options):
    """The geometric mean over the calls for which both libraries give the same gradient, and their number."""
    found, left_out = [], []
    for name, case in runpy.run_path(str(options.calls))["CASES"].items():
        calls = {library: programs.library_call(case)(library) for library in LIBRARIES[:2]}
        with warnings.catch_warnings(action="ignore"):
            try:
                timing.check_agreement(name, [call() for call in calls.values()])
            except Exception:
                left_out.append(name)
            else:
                found.append(timing.each_round(calls, options.rounds, seconds=0.01))
    print(f"{len(left_out)} calls are left out, as a library raises or the two disagree: {', '.join(left_out)}")
    means = {name: [*map(geometric_mean, zip(*[each[name] for each in found]))] for name in LIBRARIES[:2]}
    return means, len(found)


def training_peak(name, library):
    """The peak resident bytes of a process that takes some steps, and the part that came after its set-up."""
    step = getattr(programs, name)(library)
    before = timing.peak_bytes()
    for _ in range(5):
        step()
    return timing.peak_bytes(), timing.peak_bytes() - before


def costs_beside_speed(rounds):
    """Whether the import and the training rows are within their targets."""
    compileall.compile_dir(Path(ndtensor.__file__).parent, quiet=1)  # as pip has done for PyTorch
    starts = {
        code: functools.partial(subprocess.run, [sys.executable, "-c", code], check=True)
        for code in ("pass", "import ndtensor", "import torch")
    }
    bare, ours, theirs = timing.in_turn(starts, rounds).values()
    print(f"import: {timing.shown(ours - bare)}, PyTorch {timing.shown(theirs - bare)}")
    holds = 5 * (ours - bare) <= theirs - bare
    for name in ("embedding", "cross_entropy", "mlp", "small_network"):
        ours, theirs = (timing.in_a_new_process(training_peak, name, library) for library in LIBRARIES[:2])
        ours_shown, theirs_shown = (f"{peak >> 20} MiB ({grown >> 20} in the steps)" for peak, grown in (ours, theirs))
        print(f"peak memory of {name}: {ours_shown}, PyTorch {theirs_shown}")
        holds &= ours[0] <= theirs[0] and ours[1] <= theirs[1]
    return holds


def draw_chart(ratios, path):
    from matplotlib.figure import Figure

    axes = Figure((7.5, 4.4), layout="constrained").subplots()
    values = list(ratios.values())
    bars = axes.barh(list(ratios), [x - 1 for x in values], left=1, color=["C0" if x >= 1 else "C1" for x in values])
    axes.bar_label(bars, [f"{x:.2f}" for x in values], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.35, 12), xlabel="Speed as a multiple of PyTorch eager's")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.figure.savefig(path, dpi=110)


def main():
    parser = timing.parser(__doc__)
    parser.add_argument("--pytorch-only", action="store_true", help="leave out the other peers")
    parser.add_argument("--calls", type=Path, default=CALLS, help="a file whose CASES are the library calls")
    parser.add_argument("--chart", type=Path, help="an image file to draw the ratios in")
    options = parser.parse_args()
    libraries = LIBRARIES[:2] if options.pytorch_only else LIBRARIES
    timing.start(options, *[name for name in libraries if name not in ("ndtensor", "numpy")])
    print(f"{'':42}{''.join(f'{name:>10}' for name in LIBRARIES)}{'ratio':>8}{'range':>16}{'floor':>7}")
    ratios, holds = {}, True
    for row in ROWS:
        named = {f"{row.name}: {name}" if name else row.name: build for name, build in row.programs.items()}
        found = [
            line(name, measure(name, build, libraries, options), row.floor)
            for name, build in named.items()
            if options.k in name
        ]
        if found:
            ratios[row.name], holds = geometric_mean(found), holds and min(found) >= row.floor
    if options.k in LIBRARY_ROW.name:
        times, count = library_calls(options)
        ratios[LIBRARY_ROW.name] = line(f"{LIBRARY_ROW.name} ({count})", times, LIBRARY_ROW.floor)
        holds &= ratios[LIBRARY_ROW.name] >= LIBRARY_ROW.floor
    if not options.k:
        overall = geometric_mean(ratios.values())
        print(f"\ngeometric mean of the {len(ratios)} rows: {overall:.2f} (floor {OVERALL_FLOOR})")
        holds &= costs_beside_speed(options.rounds) and overall >= OVERALL_FLOOR
    if options.chart:
        draw_chart(ratios, options.chart)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
