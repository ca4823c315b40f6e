"""Checks every call that the core makes to one backend against the kernel table, over a large workload.

``python -m tests.backends.kernel_audit DEVICE`` prints the calls per kernel and the mismatches, as JSON. It needs a
process of its own, since the core caches kernels.
"""

import collections
import contextlib
import functools
import inspect
import json
import sys
import threading
import warnings

import numpy as np

import ndtensor as xp
import ndtensor.torch
from conformance.uneven_blocks import uneven_blocks
from ndtensor.backend import Window, get_backend
from ndtensor.backend._kernels import KERNELS, AbstractArray, KernelClass
from tests import op_table
from tests.op_table.case import B
from tests.torch_front import nn_table

METHODS = ("fused", "read_only", "scatter_add", "strided", "to_host", "update", "write")
MAY_RETURN_AN_OPERAND = ("from_host", "fused", "to_host", "zero_unreached")


@functools.cache
def signature_of(spec):
    """Unless a row has a ``/`` of its own, what comes before ``*`` must be passed by position."""
    text = spec.signature
    if "/" not in text:
        text = text.replace(", *", ", /, *") if "*" in text else f"{text}, /"
    return inspect.signature(eval(f"lambda {text}: None"))


def abstract(x):
    """An argument with its arrays reduced to what a rule may read."""
    if isinstance(x, np.ndarray | np.generic | Window):
        return AbstractArray(x.shape, x.dtype)
    return type(x)(map(abstract, x)) if type(x) in (list, tuple) else x


def fits(found, inferred):
    if isinstance(inferred, tuple):
        return isinstance(found, tuple | list) and len(found) == len(inferred) and all(map(fits, found, inferred))
    if inferred is None or not isinstance(found, np.ndarray | Window):
        return found is inferred
    lengths = zip(found.shape, inferred.shape)
    return (found.dtype, found.ndim) == (inferred.dtype, len(inferred.shape)) and all(
        b in (a, None) for a, b in lengths
    )


def problem_with(name, dtype, operands, options, result):
    """What is wrong with a call and its result, if anything."""
    if name not in KERNELS:
        return "it is not in the table"
    spec, args, keywords = KERNELS[name], abstract(operands), {key: abstract(x) for key, x in options.items()}
    try:
        signature_of(spec).bind(*operands, **options)
    except TypeError as error:
        return f"{args} and {keywords} do not match ({spec.signature}): {error}"
    axes = options.get("axis", options.get("axes"))
    if axes is not None and np.any(np.less(axes, 0)):
        return f"it got the negative axes {axes}"
    inferred = spec.infer(dtype, *args, **keywords)
    if not fits(result, inferred) and not (name == "view" and result is None):
        return f"{dtype}, {args} and {keywords} gave {abstract(result)}, but the rules say {inferred}"
    arrays = inferred if isinstance(inferred, tuple) else [inferred] if inferred else []
    if spec.has_dynamic_shape(*args, **keywords) != any(None in x.shape for x in arrays):
        return f"for {args}, has_dynamic_shape disagrees with {inferred}"
    first = operands[0]
    if isinstance(first, np.ndarray) and isinstance(result, np.ndarray) and result.size:
        if np.may_share_memory(first, result) != (spec.kind is KernelClass.VIEW) and name not in MAY_RETURN_AN_OPERAND:
            return f"whether the result shares memory does not fit {spec.kind}"
    return None


class Audit(threading.local):
    """Wraps a backend's entry points. What the backend calls on itself is not checked."""

    busy = False

    def __init__(self, calls, problems):
        self.calls, self.problems = calls, problems

    def run(self, name, dtype, function, /, *operands, **options):
        if self.busy:
            return function(*operands, **options)
        self.busy = True
        try:
            result = function(*operands, **options)
        finally:
            self.busy = False
        self.calls[name] += 1
        try:
            problem = problem_with(name, dtype, operands, options, result)
        except Exception as error:  # the workload would swallow it
            problem = f"a rule raised {error!r}"
        if problem:
            self.problems.setdefault(name, problem)
        return result

    def watch(self, backend):
        kernel, create, draw, partial = backend.kernel, backend.create, backend.draw, functools.partial

        def method(name, function, *operands):
            dtype = next((x.dtype for x in operands if isinstance(x, np.ndarray | Window)), None)
            return self.run(name, dtype, function, *operands)

        def transfer(name, function, x, index):
            return self.run(name, x.dtype, lambda x: function(x, index), x)

        backend.kernel = lambda name, dtype: partial(self.run, name, dtype, kernel(name, dtype))
        backend.create = lambda name, index, *args, **options: self.run(
            name, options.get("dtype"), partial(create, name, index), *args, **options
        )
        backend.draw = lambda name, index, *args: self.run(f"random.{name}", args[2], partial(draw, name, index), *args)
        host_call = backend.host_call
        backend.host_call = lambda index, *args, call: self.run(
            "host_call", args[0].dtype, partial(host_call, index), *args, call=call
        )
        for name in METHODS:
            setattr(backend, name, partial(method, name, getattr(backend, name)))
        for name in ("from_host", "move"):
            setattr(backend, name, partial(transfer, name, getattr(backend, name)))


def the_op_table(device, thorough):
    rng = np.random.default_rng(0)
    for case in op_table.CASES:
        variants = [(2, False, None), *[(2, True, None)] * case.complex]
        if thorough:
            variants += [(0, False, None)] * any(B in shape for shape in case.shapes)
            variants += [(2, False, dtype) for dtype in ("float32", "float16", "bfloat16")] * case.narrow
        for batch, is_complex, dtype in variants:
            leaves = [xp.asarray(x, dtype=dtype, device=device) for x in case.inputs(batch, is_complex, rng)]
            case.results(xp, leaves)
            results = case.results(xp, [x.requires_grad_() for x in leaves])
            loss = sum(xp.sum(xp.abs(y) ** 2) for y in results)
            xp.autograd.grad(loss, leaves, retain_graph=True)
            if thorough and dtype is None:
                first = xp.autograd.grad(loss, leaves, create_graph=True)
                xp.autograd.grad(loss + sum(xp.sum(xp.abs(g)) for g in first), leaves)


def the_nn_table(device, thorough):
    by_name = collections.defaultdict(list)
    for row in nn_table.ROWS:
        by_name[row.name].append(row)
    for rows in by_name.values():
        for row in rows[:: len(rows) // 3 + 1] if thorough else rows[:1]:
            nn_table.Run(ndtensor.torch, row, device=device).results()
        if thorough:
            nn_table.Run(ndtensor.torch, rows[0], "float16", device).results()


def every_dtype(device, thorough):
    """Each public function that has a kernel's name, on one to three square matrices of each dtype that it takes."""
    dtypes = [*xp.__array_namespace_info__().dtypes().values(), xp.float16, xp.bfloat16]
    for name, spec in KERNELS.items():
        function = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), xp)
        function = xp.linalg.trace if name == "linalg_trace" else function
        if not callable(function) or spec.kind in (KernelClass.CREATION, KernelClass.RANDOM):
            continue
        count = sum(each.default is each.empty for each in inspect.signature(function).parameters.values())
        for dtype in dtypes if thorough else (xp.bool, xp.uint8, xp.float16, xp.complex64):
            x = xp.asarray([[3, 0], [1, 2]], device=device).to(dtype)
            with contextlib.suppress(TypeError, ValueError):  # the op does not take these
                function(*[x] * count, **({"axis": 0} if spec.kind is KernelClass.SCAN else {}))


def the_rest(device, thorough):
    """What the tables do not reach."""
    with xp.device(device):
        rng = xp.random.Generator(0)
        for name in ("gumbel", "laplace", "logistic", "poisson", "random", "standard_cauchy", "standard_normal"):
            getattr(rng, name)(size=(2, 3))
        for name in ("chisquare", "exponential", "gamma", "geometric", "standard_t"):
            getattr(rng, name)(xp.asarray([0.5, 0.6]))
        rng.beta(1.0, 2.0), rng.binomial(3, 0.5), rng.negative_binomial(3, 0.5), rng.geometric(0.5, 2)
        rng.integers(0, 5, 3, dtype=xp.uint8), rng.choice(50, 3, replace=False)

        xp.empty((2, 0)), xp.full(2, 1j), xp.eye(2, 3, k=1), xp.linspace(0, 1, 4, endpoint=False)
        for bounds in ((4,), (-1,), (9, 0, -2), (0, 7, 3), (0.5, 2, 0.3), (1.0, 0.0), (0.0, 1e-200, 1e200)):
            xp.arange(*bounds)

        x = xp.reshape(xp.arange(24.0), (2, 3, 4))
        x[x > 3], x[:, [0, 2]], x[[0], :, [1]], x[..., x[0, 0] > 1], x[True], x[0, None, ..., [[1], [2]]]
        xp.searchsorted(x[0, 0], x), xp.argmin(x, axis=1, keepdims=True), xp.isin(x, x[0]), x.logaddexp2(x)
        x.cummax(1), x.cummin(1)
        x.as_strided((2, 2), (0, 1)), x.view(xp.uint8), x.add_(1.0).cpu().to(device)
        xp.linalg.vector_norm(x, axis=1, ord=0.5), xp.linalg.vector_norm(x * 1e200, axis=1), xp.std(x * 1e200, axis=1)
        matrices = ndtensor.torch.linalg
        square = xp.eye(32) + xp.zeros((2, 1, 1))
        matrices.lu_solve(*matrices.lu_factor(square), square[0, :, :3]), matrices.lu(square)
        xp.sparse.csr_array(x[0]) @ x[0].T
        xp.linalg.pinv(x, rtol=xp.asarray([0.1, 0.2]))

        get_backend(x.device.type).fusing_size = 1
        xp.fuse(lambda x, y: (xp.sum(x * y + 1, axis=1), xp.max(x > y, axis=0, keepdims=True), x.exp()))(x, x[0])
        weight = ndtensor.torch.nn.Parameter(x)
        weight.sum().backward()
        ndtensor.torch.optim.Adam([weight]).step()
        if device == "dask":
            x.rechunk(1).persist()
        if device == "cuda:1":
            x.to("cuda:0")


def main(device):
    calls, problems = collections.Counter(), {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if device == "cuda":
            from tests import cupy_stand_in

            stack.enter_context(cupy_stand_in.two_gpus())
        stack.enter_context(uneven_blocks())
        Audit(calls, problems).watch(get_backend(device))
        for workload in (the_op_table, the_nn_table, every_dtype, the_rest):
            workload("cuda:1" if device == "cuda" else device, device == "cpu")
    print(json.dumps({"calls": calls, "problems": problems}))


if __name__ == "__main__":
    main(sys.argv[1])
