"""``fuse`` against the same functions undecorated."""

import contextlib
import contextvars
import copy
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtensor as xp
from ndtensor._core.dispatch.updates import update_each
from ndtensor._ops.nn.activations import relu
from ndtensor._ops.nn.softmax import log_softmax, softmax
from ndtensor.backend import Backend, get_backend
from ndtensor_cupy import _fused as _gpu_fused
from ndtensor_numpy import _fused
from tests.op_table import CASES
from tests.support import close, host, leaf, peak_of

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 5, 6))


@pytest.fixture(params=["tiled", pytest.param("compiled", marks=pytest.mark.jit_tables)])
def passes(request, monkeypatch):
    """Makes tiny tensors count as large, with several tiles each. Gives the formulas that the CPU has run."""
    run, seen = _fused.run, []
    monkeypatch.setattr(
        _fused, "run", lambda backend, formula, *inputs: seen.append(formula) or run(backend, formula, *inputs)
    )
    if request.param == "compiled" and request.node.callspec.params.get("device", "cpu") != "cpu":
        pytest.skip("the CPU's compiler is tested on the CPU")
    monkeypatch.setattr(_fused, "TILE_BYTES", 32)
    monkeypatch.setattr(_fused, "SMALLEST_COMPILED", 0 if request.param == "compiled" else 1 << 15)
    for name in ("cpu", "cuda", "dask"):
        monkeypatch.setattr(type(get_backend(name)), "fusing_size", 8)
    return seen


def in_place(a, b):
    out = a + 0 * b
    out *= b
    return out.tanh_()


def overwritten(a, b):
    own = a.clone()
    early = xp.sin(own) * b
    own[..., :1] = 2.0
    return early + own


OPS = [
    lambda a, b: a + b,
    lambda a, b: 1.5 - a * b,
    lambda a, b: a / (2 + xp.cos(b)),
    lambda a, b: xp.tanh(a) ** 3 - b**2 / 8,
    lambda a, b: xp.exp(-xp.abs(a)),
    lambda a, b: xp.where(a > 0.1, xp.sqrt(a), b),
    lambda a, b: xp.where((a < b) | (b > 1), 0.0, a),
    lambda a, b: xp.maximum(a, b) + xp.clip(b, -0.5, 0.5),
    lambda a, b: xp.logaddexp(a, b) * xp.special.erf(b),
    lambda a, b: xp.atan2(a, 1 + b * b) + relu(a),
    lambda a, b: (a > 0) * b,
    lambda a, b: xp.abs(xp.exp(1j * a) + 2 + b * b),
    lambda a, b: a - xp.mean(b * a),
    lambda a, b: xp.sum(a * b, axis=-1, keepdims=True) / 4,
    lambda a, b: xp.max(a + b, axis=0, keepdims=True),
    lambda a, b: xp.var(a * b, axis=0, keepdims=True),
    lambda a, b: softmax(a + b) + log_softmax(a * 2, 0),
    lambda a, b: xp.cumulative_sum(a, axis=-1) / 3 - xp.flip(b),
    lambda a, b: a * 2 if xp.sum(b * b) > 3 else a - b,
    lambda a, b: a * b.detach(),
    in_place,
    overwritten,
]
PROGRAMS = st.lists(st.tuples(st.sampled_from(OPS), st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=7)
LAYOUTS = {
    "whole": lambda x: x,
    "row": lambda x: x[0],
    "column": lambda x: x[:, :1],
    "one": lambda x: x[:1, :1],
    "transposed": lambda x: x.T.contiguous().T,
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: x[0].expand(5, 6),
}


def test_random_programs(device, passes):
    @settings(max_examples=10 if device.startswith("cuda") else 120)  # there, each kernel goes through two compilers
    @given(program=PROGRAMS, layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2), second_order=st.booleans())
    def run(program, layouts, second_order):
        compare_program(program, layouts, second_order, device)

    run()


def compare_program(program, layouts, second_order, device):
    def function(a, b):
        values = [a, b, a, b]
        for op, first, second in program:
            values.append(op(values[-first], values[-second]))
        return values[-1], values[-2]

    def results(function):
        leaves = leaf(A), leaf(B)
        outputs = function(*[LAYOUTS[layout](x.to(device)) for layout, x in zip(layouts, leaves)])
        found = [x.detach() for x in outputs]
        loss = sum(xp.sum(xp.sin(x)) for x in outputs)
        for last in (False, True) if second_order else (True,):
            slopes = xp.autograd.grad(loss + 0 * (leaves[0] + leaves[1]).sum() ** 2, leaves, create_graph=not last)
            found += [x.detach() for x in slopes]
            loss = sum(xp.sum(x * x) for x in slopes)
        return found

    with np.errstate(invalid="ignore"):
        for got, want in zip(results(xp.fuse(function)), results(function), strict=True):
            assert (got.dtype, got.device) == (want.dtype, want.device)
            close(got, host(want), 1e-7)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_op_takes_deferred_operands(case, passes, monkeypatch):
    monkeypatch.setattr(type(get_backend("cpu")), "fusing_size", 2)
    arrays = case.inputs(3, False, np.random.default_rng(0))

    def results(decorate):
        leaves = list(map(leaf, arrays))
        outputs = decorate(lambda *leaves: case.results(xp, [x * 1 for x in leaves]))(*leaves)
        total = sum(xp.sum(xp.abs(x)) for x in (*outputs, *leaves))
        return [*outputs, *xp.autograd.grad(total, leaves)]

    for got, want in zip(results(xp.fuse), results(lambda function: function), strict=True):
        assert (got.dtype, got.requires_grad) == (want.dtype, want.requires_grad)
        close(got, host(want))


def likelihood(x, mean, spread):
    z = (x - mean) / spread
    return xp.sum(xp.where(xp.abs(z) < 1, z * z / 2, xp.abs(z) - 0.5), axis=0)


def test_forward_and_backward_are_one_pass_each(passes):
    leaves = leaf(A), leaf(B[0]), leaf(B[:, :1])
    loss = xp.sum(xp.fuse(likelihood)(*leaves))
    assert [len(formula.outputs) for formula in passes] == [1]
    got = xp.autograd.grad(loss, leaves)
    assert [len(formula.outputs) for formula in passes] == [1, 3]
    for slope, want in zip(got, xp.autograd.grad(xp.sum(likelihood(*leaves)), leaves)):
        close(slope, host(want))


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16, xp.float32, xp.complex64, xp.int16, xp.bool])
def test_each_step_rounds_as_it_does_alone(dtype, passes):
    def function(x, y):
        return xp.where(x != y, (x * y + x) * 1.001, 0.3).to(xp.complex128), xp.any(x * y != 0, axis=1)

    operands = [xp.asarray(each * 3).to(dtype) for each in (A, B)]
    for got, want in zip(xp.fuse(function)(*operands), function(*operands)):
        np.testing.assert_array_equal(host(got), host(want), strict=True)
    assert passes


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2), (1, 2)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_large_reductions_have_the_same_bits_for_any_thread_count(axis, order, threads):
    data = RNG.uniform(size=(9, 301, 411)).astype(np.float32).transpose(order)
    function, runs = xp.fuse(lambda x: (xp.sum(x * x, axis=axis), xp.min(x + 1, axis=1), x * 3)), []
    for count in (1, 3):
        threads(count)
        runs.append([x.numpy() for x in function(xp.asarray(data))])
    for first, second, want in zip(*runs, (np.square(data, dtype=float).sum(axis), (data + 1).min(1), data * 3)):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, want, rtol=2e-6)


def test_only_the_inputs_are_saved():
    x = leaf(RNG.uniform(size=1 << 22))
    function = xp.fuse(lambda x: xp.sum(xp.exp(xp.sin(x) * x) / (1 + x * x)))
    assert peak_of(lambda: function(x).backward()) < x.nbytes + xp.get_num_threads() * (5 << 20)


def test_a_gradient_from_numpy_is_not_copied(threads):
    threads(1)
    x, gradient = leaf(np.ones(1 << 21)), xp.asarray(np.ones(1 << 21))
    y = xp.fuse(lambda x: xp.sin(x) + x * x)(x)
    assert peak_of(lambda: y.backward(gradient)) < 1.2 * x.nbytes


@pytest.mark.parametrize(
    "term",
    [lambda x, k: xp.sum(xp.full(x.shape, k) * x), lambda x, k: xp.full(x.shape, k) > x, lambda x, k: xp.sum(k * x)],
)
def test_small_results_do_not_pile_up_their_inputs(term, threads, monkeypatch):
    monkeypatch.setattr(type(get_backend("cpu")), "fusing_size", 1 << 16)
    threads(1)
    x, function = xp.ones(1 << 16), lambda x: [term(x, float(k)) for k in range(200)]
    assert peak_of(lambda: xp.fuse(function)(x)) < peak_of(lambda: function(x)) + 40 * x.nbytes


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_results_are_laid_out_as_eager_ones_are(order):
    """So ``view`` works, and ``reshape`` shares memory, in the same cases."""

    def function(plain, turned):
        outer = plain[0] + plain[:, :1]
        return [
            *(outer + turned, turned + outer, turned * 2, plain * 2, plain - turned, turned * plain[0]),
            *(turned * (turned > 0), (turned * 2).float(), xp.where(turned > 0, turned, 0.0)),
            *(xp.sum(turned * 3, axis=1), xp.sum(plain * 3, axis=1)),
        ]

    plain = xp.asarray(RNG.normal(size=(81, 82, 83)))
    assert plain.size > get_backend("cpu").fusing_size
    turned = plain.permute(order).contiguous().permute(tuple(np.argsort(order).tolist()))
    got, want = xp.fuse(function)(plain, turned), function(plain, turned)
    assert [x.stride() for x in got] == [x.stride() for x in want]
    assert all(xp.allclose(a, b) for a, b in zip(got, want))


def test_nothing_is_stale(passes):
    state, rng, twin = {"scale": 1.0}, xp.random.Generator(0), xp.random.Generator(0)
    offset = xp.zeros(())

    @xp.fuse
    def function(x):
        noisy = x * state["scale"] + offset + rng.normal(size=x.shape)
        return noisy if xp.sum(x * 1) > 0 else -noisy

    for scale, data in [(2.0, abs(A)), (3.0, -abs(A)), (4.0, abs(A.T[:4])), (5.0, abs(A[0, :2]))]:
        state["scale"] = scale
        offset += 1
        want = data * scale + offset.item() + host(twin.normal(size=data.shape))
        close(function(xp.asarray(data)), want * np.sign(data.sum()))


def test_writes_to_arguments_happen_in_order(passes):
    @xp.fuse
    def function(x, y):
        before = x * 2
        x += y * y
        x[0] = 0.0
        view = before.T
        before -= 1
        return view, x * 2, x

    x = xp.asarray(A.copy())
    view, after, same = function(x, xp.asarray(B))
    want = np.concatenate([0 * A[:1], (A + B * B)[1:]])
    close(view, (A * 2 - 1).T)
    close(after, want * 2)
    assert same is x


def test_a_numpy_buffer_may_be_reused_inside(passes):
    @xp.fuse
    def function(x):
        large, small = np.zeros(A.shape), np.zeros(1)
        for step in range(3):
            large[...] = small[...] = step
            x = x * small + large
        large[...] = small[...] = np.nan
        return x

    close(function(xp.asarray(A)), np.full(A.shape, 4.0))


def test_an_argument_may_be_exported_and_written_inside(passes):
    @xp.fuse
    def function(x):
        array = x.numpy()
        y = x * 2
        array[...] = 0
        return y

    close(function(xp.asarray(A, copy=True)), A * 2)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_what_escapes_before_an_error_has_its_values(error, passes):
    kept, array = [], A.copy()

    def function(x):
        kept.append(x * 2)
        raise error

    with pytest.raises(error):
        xp.fuse(function)(xp.asarray(array))
    array[...] = 0
    close(kept[0], A * 2)


def test_a_custom_backward_may_reuse_its_buffer(passes):
    buffer = np.empty(A.shape)

    class Scale(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x * factor

        @staticmethod
        def backward(ctx, g):
            return xp.asarray(np.multiply(host(g), ctx.factor, out=buffer)), None

    x = leaf(A)
    xp.fuse(lambda x: Scale.apply(xp.sin(x), 2.0).sum() + Scale.apply(xp.cos(x), 3.0).sum())(x).backward()
    close(x.grad, 2 * np.cos(A) - 3 * np.sin(A))


def test_threads_that_write_to_one_result_compute_it_once(passes, monkeypatch):
    run, together = _fused.run, threading.Barrier(2)

    def run_together(*arguments):
        with contextlib.suppress(threading.BrokenBarrierError):
            together.wait(0.2)
        return run(*arguments)

    @xp.fuse
    def function(x):
        y = x * 0
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda row: y[row].fill_(1.0), range(2)))
        return y

    monkeypatch.setattr(_fused, "run", run_together)
    assert (xp.sum(function(xp.asarray(A))).item(), len(passes)) == (12, 1)


@pytest.mark.parametrize("pack", [lambda x: x, lambda x: [x], lambda x: {0: x}])
def test_a_small_call_does_not_turn_fusing_off_for_a_larger_one(pack, passes):
    @xp.fuse
    def distances(held):
        x = held if isinstance(held, xp.Tensor) else held[0]
        return xp.sum(xp.abs(x[:, None] - x))

    assert [distances(pack(xp.arange(float(n)))).item() for n in (2, 3)] == [2, 8]
    assert len(passes) == 1


def test_an_input_may_be_overwritten_before_backward(passes):
    w, data = leaf(A), xp.asarray(B.copy())
    loss = xp.fuse(lambda w, x: xp.sum(xp.sin(w * x)))(w, data)
    data.zero_()
    w.data.zero_()
    loss.backward()
    close(w.grad, np.cos(A * B) * B)


def test_intermediates_that_escape_are_ordinary_tensors(passes):
    kept, seen = [], []

    @xp.fuse
    def function(x):
        hidden = xp.tanh(x)
        hidden.retain_grad()
        (inner := hidden * 3).register_hook(seen.append)
        kept.extend([hidden, copy.deepcopy(x.detach() + 1), pickle.dumps(x.detach() + 2)])
        return xp.sum(inner * inner)

    function(leaf(A)).backward()
    assert {type(kept[0]), type(kept[0].grad), type(kept[1]), type(pickle.loads(kept[2]))} == {xp.Tensor}
    close(kept[0].grad, 18 * np.tanh(A))
    close(seen[0], 6 * np.tanh(A))


def test_grad_mode_and_transforms_inside_and_outside(passes):
    def function(x):
        with xp.no_grad():
            frozen = x * 2
        return xp.sum(xp.grad(lambda y: xp.sum(xp.sin(y * x) * frozen))(x * 1) ** 2)

    for transform in (xp.grad, xp.hessian, lambda f: xp.grad(lambda x: xp.autograd.checkpoint(f, x))):
        close(transform(xp.fuse(function))(xp.asarray(A)), host(transform(function)(xp.asarray(A))))


def test_a_loop_that_reads_each_step_takes_linear_time(passes):
    @xp.fuse
    def iterate(x, count):
        for _ in range(count):
            x = xp.cos(x) * 0.9
            assert xp.max(xp.abs(x)) < 1
        return x

    work = []
    for count in (100, 400):
        xp.sum(iterate(leaf(A), count)).backward()
        work.append(sum(len(formula.steps) for formula in passes))
        passes.clear()
    assert work[1] < 4.5 * work[0]


def test_a_long_chain_and_a_long_sum_are_cut_up(passes):
    @xp.fuse
    def function(x):
        total = x
        for step in range(600):
            total = total + (xp.full(x.shape, 1.0) if step < 100 else 1.0)
        return total

    close(function(xp.asarray(A)), A + 600)
    assert 5 < len(passes) < 20


def test_warnings_follow_the_errstate_of_each_op(passes):
    def function(x):
        with np.errstate(divide="ignore"):
            quiet = 1 / x
        return xp.sqrt(x - 1) + quiet

    x = leaf(np.zeros(9))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = xp.fuse(function)(x)
    assert {str(warning.message) for warning in caught} == {"invalid value encountered in sqrt"}
    xp.sum(y).backward()
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        xp.fuse(lambda x: (xp.sqrt(x - 1), x)[1])(x)


def test_a_reduction_follows_its_own_errstate(passes):
    def function(x, setting):
        huge, ordinary = x * 1e308, xp.sum(x * 2)
        with np.errstate(over=setting):
            return xp.sum(huge), ordinary

    assert [x.item() for x in xp.fuse(function)(xp.ones(9), "ignore")] == [np.inf, 18]
    with pytest.raises(FloatingPointError):
        xp.fuse(function)(xp.ones(9), "raise")


def test_warnings_can_be_caught_inside(passes):
    @xp.fuse
    def function(x):
        with warnings.catch_warnings(action="ignore"):
            return xp.log(x)

    close(function(xp.zeros(9)), np.full(9, -np.inf))


def test_errors_come_from_the_op_at_fault(passes):
    with pytest.raises(ValueError, match=r"add: .*\(5, 6\) and float64 \(6, 5\)"):
        xp.fuse(lambda x: x * 2 + x.T)(xp.asarray(A))
    with pytest.raises(RuntimeError, match="leaf"):
        xp.fuse(lambda x: (x * 2).requires_grad_().add_(1))(xp.asarray(A))
    with pytest.raises(TypeError, match="fuse: expected a function"):
        xp.fuse(3)
    with pytest.raises(TypeError, match="runs after its call returns"):
        xp.fuse(lambda x: (yield x))
    with pytest.raises(OverflowError, match="multiply: "):
        xp.fuse(lambda x: (x * 10**400, x)[1])(xp.asarray(A))
    with pytest.raises(AttributeError, match="'Tensor' object"):
        xp.fuse(lambda x: (x * 2).missing)(xp.asarray(A))
    assert type(xp.asarray(A) * 2) is xp.Tensor


def test_other_threads_and_later_contexts_are_not_deferred(passes):
    @xp.fuse
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: type(x * 2)).result(), contextvars.copy_context()

    kind, context = function(xp.asarray(A))
    assert kind is xp.fuse(lambda: context.run(lambda: type(xp.ones(20) * 2)))() is xp.Tensor


def test_nested_functions_and_methods_share_one_pass(passes):
    class Layer:
        @xp.fuse
        def forward(self, x, *, gain):
            """Doc."""
            return xp.fuse(xp.tanh)(x + 1) * gain

    close(Layer().forward(xp.asarray(A), gain=2), np.tanh(A + 1) * 2)
    assert (len(passes), Layer.forward.__doc__) == (1, "Doc.")


def test_the_contracts_default_runs_step_by_step(passes, monkeypatch):
    monkeypatch.setattr(type(get_backend("cpu")), "fused", Backend.fused)
    leaves = leaf(A), leaf(B), leaf(2.0)
    got, want = (xp.autograd.grad(xp.sum(f(*leaves)), leaves) for f in (xp.fuse(likelihood), likelihood))
    for slope, other in zip(got, want):
        close(slope, host(other))


def test_on_dask_a_group_is_one_task_for_each_chunk():
    x, y = (xp.random.Generator(seed).random((400, 500)).to("dask", chunks=(50, -1)).persist() for seed in (0, 1))
    function, tasks = lambda x, y: xp.exp(x) * xp.sin(y) + x / (1 + y), []
    with dask.config.set(scheduler="synchronous"), Callback(pretask=lambda key, *_: tasks.append(key)):
        got = xp.fuse(function)(x, y).persist()
    assert len(tasks) == 8
    close(got, host(function(x.cpu(), y.cpu())))


def crossing(a, b, c, *, rate):
    old = abs(a)
    a += b * rate
    b -= 1 - old * -c / 3
    b[...] = b.__array_namespace__().maximum(b, a)


@pytest.mark.parametrize("shared", [False, True])
def test_an_update_in_place_is_the_eager_one(shared, device, passes):
    results = []
    for run in (lambda f, *xs, **rate: f(*xs, **rate), lambda f, *xs, **rate: update_each(f, [xs], **rate)):
        a, b, w = xp.asarray(A.copy(), device=device), xp.asarray(B.T.copy(), device=device).T, leaf(1.0)
        view, loss = a[1], xp.sum(a * w)
        with xp.no_grad():
            run(crossing, a, b, a[::-1] if shared else b * 2, rate=0.5)
        loss.backward()
        results.append([a, b, view, w.grad])
    for got, want in zip(results[1], results[0]):
        close(got, host(want))
    assert len(passes) == (device == "cpu" and not shared)


def test_on_a_gpu_a_group_is_one_kernel_for_any_scalars(gpu, passes):
    _gpu_fused._compiled.cache_clear()
    function = xp.fuse(lambda x, scale: xp.where(x > 0, xp.exp(x * scale), 0.5))
    for scale in (2.0, 3.0):
        close(
            function(xp.asarray(A, dtype=xp.float32, device=gpu), scale), np.where(A > 0, np.exp(A * scale), 0.5), 1e-5
        )
    assert _gpu_fused._compiled.cache_info()[:2] == (1, 1)


def test_the_rule_of_a_large_eager_op_is_one_pass(passes):
    data = RNG.normal(size=1 << 22)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_fused, "TILE_BYTES", 1 << 18)
        slope = xp.grad(lambda x: xp.sum(xp.tanh(x) * x))(data)
    np.testing.assert_allclose(slope, np.tanh(data) + data / np.cosh(data) ** 2, atol=1e-12)
    assert max(len(formula.steps) for formula in passes) >= 3
