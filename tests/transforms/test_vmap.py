"""``vmap`` against a Python loop."""

import functools
import itertools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._transforms.containers import leaves, unflatten
from tests.jit.support import agree, normal, replays


def loop(function, in_axes=0):
    def run(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        (size,) = {x.shape[axis] for x, axis in zip(args, axes) if axis is not None}
        rows = [
            function(*[x if axis is None else x.select(axis, at) for x, axis in zip(args, axes)]) for at in range(size)
        ]
        return unflatten(rows[0], [xp.stack(list(map(xp.asarray, column))) for column in zip(*map(leaves, rows))])

    return run


@pytest.fixture(params=["eager", "jit", "interpreted"])
def mapped(request, monkeypatch):
    """``vmap``, or a replay of it that must have compiled its control flow."""
    if request.param == "eager":
        return xp.vmap
    monkeypatch.setenv("NDTENSOR_NATIVE", str(int(request.param == "jit")))

    def transform(*arguments, after=lambda function: function):
        jitted = xp.jit(after(xp.vmap(*arguments)))

        def run(*args):
            jitted(*args)
            result = jitted(*args)
            assert replays(jitted) and "step by step" not in jitted.explain(), jitted.explain()
            return result

        return run

    return transform


def test_axes_and_containers():
    def function(tree, scale, *, shift, label):
        return {"sum": tree["a"] + tree["b"][0] * scale + shift, "same": (scale, label), "none": None}

    a, b, shift = normal(2, 5), normal(5, 2, seed=1), normal(5)
    out_axes = {"sum": -1, "same": None, "none": 0}
    got = xp.vmap(function, ({"a": 1, "b": [0]}, None), out_axes)({"a": a, "b": [b.numpy()]}, 3, shift=shift, label="x")
    agree(got["sum"], a + b.T * 3 + shift)
    assert got["same"] == (3, "x") and got["none"] is None
    agree(xp.vmap(lambda x: (1.0, xp.ones(2)))(a), (xp.ones(2), xp.ones((2, 2))))


@pytest.mark.parametrize("size", [0, 1, 5, 6])
def test_chunks_and_empty_batches(size):
    x, w = normal(size, 3, requires_grad=True), normal(3, 2, requires_grad=True)
    got, want = xp.vmap(lambda x: xp.sin(x @ w), out_axes=1, chunk_size=2)(x), xp.sin(x @ w).T
    agree([got, xp.autograd.grad(got.sum(), (x, w))], [want, xp.autograd.grad(want.sum(), (x, w))])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xp.vmap(3), TypeError, "takes a function"),
        (lambda: xp.vmap(abs, chunk_size=0), ValueError, "chunk_size"),
        (lambda: xp.vmap(abs)(xp.ones(())), ValueError, "0-d tensor; .* None in in_axes"),
        (lambda: xp.vmap(abs)([1.0, 2.0]), ValueError, "type float; pass an array"),
        (lambda: xp.vmap(abs, None)(xp.ones(2)), ValueError, "needs .* array to map over"),
        (lambda: xp.vmap(abs, 1)(xp.ones(2)), (IndexError, ValueError), "vmap"),
        (lambda: xp.vmap(abs, (0, 0))(xp.ones(2)), ValueError, "in_axes has 2 entries"),
        (lambda: xp.vmap(xp.add)(xp.ones(2), xp.ones(3)), ValueError, r"one length, got \[2, 3\]"),
        (lambda: xp.vmap(abs, out_axes=None)(xp.ones(2)), ValueError, "out_axes is None"),
        (lambda: xp.vmap(lambda x: x if x > 0 else -x)(xp.ones(2)), RuntimeError, "where or cond"),
        (lambda: xp.vmap(np.asarray)(xp.ones(2)), RuntimeError, "reads a value"),
        (lambda: xp.vmap(pickle.dumps)(xp.ones(2)), RuntimeError, "reads a value"),
        (lambda: xp.vmap(lambda x: x[x > 0])(xp.tril(xp.ones((2, 2)))), RuntimeError, "different shapes.*where"),
        (lambda: xp.vmap(xp.zeros(()).add_)(xp.ones(2)), RuntimeError, "from outside"),
        (lambda: xp.vmap(lambda x: x + xp.ones(2))(xp.ones((2, 3))), ValueError, r"\(3,\) and .*\(2,\)"),
        (lambda: xp.vmap(lambda x: x[0, 0])(xp.ones((2, 3))), IndexError, "too many"),
        (lambda: xp.vmap(lambda i: xp.ones(2)[i])(xp.arange(3)), IndexError, "out of"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_backward_into_a_shared_grad_is_refused():
    w = xp.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"one \.grad"):
        xp.vmap(lambda x: (w * x).sum().backward())(xp.ones(3))
    assert w.grad is None


@pytest.mark.parametrize(
    "kept",
    [
        lambda x: x,
        xp.exp,
        lambda x: x[0],
        lambda x: x.reshape(1, 2),
        xp.Tensor.detach,
        torch.nn.Parameter,
        lambda x: xp.asarray(x, requires_grad=True),
        lambda x: (x * 1j).imag,
        lambda x: x.view(xp.int64),
        lambda x: x.data,
    ],
)
def test_an_example_that_escapes_cannot_be_used(kept):
    stash = []
    xp.vmap(lambda x: stash.append(kept(x)) or x)(normal(3, 2))
    for use in (lambda x: x + 1, xp.sum, xp.Tensor.tolist, xp.Tensor.clone):
        with pytest.raises(RuntimeError, match="outlived"):
            use(stash[0])


def test_the_batch_axis_is_hidden_from_strides(device):
    def layouts(x):
        found.append([(y.stride(), y.storage_offset(), y.is_contiguous()) for y in (x, x.T, x[1:], x + 1, x @ x.T)])
        return x.view(-1), x.as_strided((2, 2), (1, 2), 1), x.view(xp.int64)

    found, x = [], normal(2, 5, 3, device=device)
    got = xp.vmap(layouts, 1)(x)
    want = [layouts(x[:, at].clone()) for at in range(5)]
    assert found[0] == found[1]
    agree(got, [xp.stack(column) for column in zip(*want)])


def test_writes_and_views(mapped):
    def function(x, i):
        out = xp.zeros((3, 2))
        row, saved = out[1], xp.exp(x)
        out[i] = x * saved
        out[0, 1] += x[0]
        row *= 2
        saved.zero_()
        out[out < 0] = x[1]
        return out, row, x[i % 2]

    def with_gradient(x, i):
        return function(x, i), xp.grad(lambda x: sum((y * y).sum() for y in function(x, i)))(x)

    args = normal(4, 2), xp.asarray([0, 1, 2, -1])
    agree(mapped(with_gradient)(*args), loop(with_gradient)(*args))


def test_a_write_to_an_argument_reaches_the_caller():
    w = normal(2, 3, requires_grad=True)
    x = w * 1
    xp.vmap(lambda x: x.mul_(x.sum()).sum(), 1)(x)
    agree([x, xp.autograd.grad(x.sum(), w)], [want := w * w.sum(0), xp.autograd.grad(want.sum(), w)])


def test_results_have_memory_of_their_own():
    x = normal(3, 2)
    results = xp.vmap(lambda x: (x, y := x * 1, y, y[0]))(x)
    for at, y in enumerate(results):
        y.fill_(at)
    assert [y.unique().tolist() for y in results] == [[0], [1], [2], [3]]
    agree(x, normal(3, 2))


PARTS = [1, slice(1, None), None, ..., "i", "j", "fixed", "mask"]


def test_every_kind_of_key_reads_and_writes():
    rng, keys = np.random.default_rng(0), [*itertools.product(PARTS, repeat=3), *itertools.product(PARTS, repeat=2)]
    x, i, j = normal(2, 3, 3, 3, 3), xp.asarray([2, -3]), xp.asarray([[[0], [1]], [[2], [0]]])
    for key in [key for key in keys if key.count(...) < 2]:

        def function(x, i, j, key=key):
            named = {"i": i, "j": j, "fixed": xp.asarray([0, 2]), "mask": xp.asarray([True, False, True])}
            key = tuple([named[part] if isinstance(part, str) else part for part in key])
            out, part = x.clone(), x[key]
            out[key] = part * 2 + i
            return part, out, xp.grad(lambda x: (x[key] ** 2).sum())(x)

        axes = [(0, 0, 0), (None, 0, 0), (0, None, None), (None, 0, None)][rng.integers(4)]
        args = [each[0] if axis is None else each for each, axis in zip((x, i, j), axes)]
        agree(xp.vmap(function, axes)(*args), loop(function, axes)(*args))


def test_nested(mapped):
    def outer(transform):
        return lambda a, b: transform(lambda row: transform(lambda y: (xp.sin(row @ y) * a[0, 0], row))(b))(a)

    args = normal(2, 3, 4), normal(5, 4, seed=1)
    agree(mapped(outer(xp.vmap), (0, None))(*args), loop(outer(loop), (0, None))(*args))


def test_each_element_draws_its_own_numbers():
    def draws(x):
        found = rng.normal(size=2), torch.rand(2).double(), rng.normal(x, 1.0, size=2), rng.permutation(999)[:2]
        return xp.stack([*found[:3], found[3].double(), torch.nn.functional.dropout(xp.ones(64)) @ weights])

    rng, weights, results = xp.random.Generator(0), normal(64, 2), []
    function = xp.vmap(xp.vmap(draws), chunk_size=2)
    for each in (function, xp.jit(function)):
        results.append(xp.stack([each(xp.zeros((4, 3))) for _ in range(3)]))
        assert all(len(np.unique(results[-1][..., at, :].reshape(-1, 2).numpy(), axis=0)) == 36 for at in range(5))
    many = xp.vmap(lambda _: rng.normal())(xp.zeros(2000))
    assert stats.kstest(many.numpy(), "norm").pvalue > 1e-3


def test_a_gradient_sees_the_draws_of_its_loop(mapped):
    def noisy(x):
        return xp.scan(lambda y, _: (y * rng.uniform(0.5, 1.5), None), x, length=3)[0]

    rng = xp.random.Generator(0)
    value, slope = mapped(xp.value_and_grad(noisy))(xp.ones(4))
    agree(value, slope)
    assert len(set(value.tolist())) == 4


def collatz(n):
    def step(state):
        return xp.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

    return xp.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def test_loops_and_branches(mapped):
    assert mapped(collatz)(xp.asarray([1, 6, 27])).tolist() == [0, 8, 111]

    def function(x, w):
        root = xp.cond(x[0] > 0, xp.sqrt, lambda y: y * w[0], x[0])
        halved = xp.while_loop(lambda y: abs(y) > 0.01, lambda y: y * w[1], 100 * x[1] ** 9)
        last, ys = xp.scan(lambda c, each: (xp.sin(c) * each + root, c * w[0]), 1.0, x, reverse=True)
        return halved + last + ys.sum() + xp.cond(w[0] > 0, xp.cos, xp.exp, x[2])

    args, both = (
        (xp.asarray([[0.0, 0, 1], [2, 3, 1], [-1, 0.3, 2]]), xp.asarray([0.7, 0.5])),
        xp.value_and_grad(function, (0, 1)),
    )
    agree(mapped(both, (0, None))(*args), loop(both, (0, None))(*args))


def test_a_branch_that_only_some_elements_take_may_not_write_outside():
    def function(x):
        total = xp.zeros(())
        xp.cond(x > 0, lambda: total.add_(1), lambda: total)
        return total

    with pytest.raises(RuntimeError, match="not every element"):
        xp.vmap(function)(xp.asarray([1.0, -1.0]))


def test_gradients_from_outside_a_jitted_vmap():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)).double()
    jitted = xp.jit(xp.vmap(model))
    for seed in range(3):
        x = normal(5, 3, seed=seed)
        agree(*[xp.autograd.grad(each(x).square().sum(), [*model.parameters()]) for each in (jitted, model)])
    assert replays(jitted) == 2


def test_a_shared_weight_gets_no_gradient_for_each_element():
    layer, table = torch.nn.Linear(256, 256).double(), torch.nn.Embedding(256, 256).double()
    w, tokens = normal(256, 256, requires_grad=True), xp.arange(200)

    def gradients(transform):
        loss = transform(lambda i: layer(xp.tanh(table(i) @ w.T) @ w))(tokens).sum()
        return xp.autograd.grad(loss, [w, table.weight, *layer.parameters()])

    xp.empty_cache()
    tracemalloc.start()
    found, peak = gradients(xp.vmap), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    agree(found, gradients(lambda function: function))
    assert peak < 200 * w.nbytes / 4


def test_an_unused_element_adds_nothing_to_a_gradient():
    x, w = xp.asarray([4.0, 0.0], requires_grad=True), xp.ones((), requires_grad=True)
    assert [g.tolist() for g in xp.autograd.grad(xp.vmap(lambda x: xp.sqrt(x * w))(x)[0], (x, w))] == [[0.25, 0], 1]


def test_explain_names_the_kernels_that_loop():
    function = xp.vmap(xp.searchsorted)
    args = xp.asarray([[1.0, 2.0], [0.0, 1.0]]), xp.asarray([[1.5], [1.5]])
    jitted = xp.jit(function)
    assert function(*args).tolist() == jitted(*args).tolist() == [[1], [2]]
    assert function.explain() == "searchsorted loops over the batch"
    assert "searchsorted loops over the batch of vmap" in jitted.explain()


@pytest.mark.parametrize("wrap", [xp.jit, xp.fuse, lambda f: functools.partial(xp.autograd.checkpoint, f)])
def test_with_the_other_decorators(wrap):
    def function(x):
        return xp.sum(xp.tanh(x) * x)

    x = normal(2, 600_000, requires_grad=True)
    want = [y := loop(function)(x), xp.autograd.grad(y.sum(), x)]
    for each in (xp.vmap(wrap(function)), wrap(xp.vmap(function))):
        agree([y := each(x), xp.autograd.grad(y.sum(), x)], want)


def test_through_scipy():
    x = abs(normal(3, 6))
    for function in (stats.gmean, stats.skew, xp.grad(stats.variation)):
        agree(xp.vmap(function)(x), loop(function)(x))


def test_another_thread_cannot_use_an_example():
    with ThreadPoolExecutor(1) as pool:
        for use in (xp.exp, float):
            with pytest.raises(RuntimeError, match="another thread"):
                xp.vmap(lambda x, use=use: pool.submit(use, x).result())(normal(3))
        agree(
            xp.vmap(lambda x: x + pool.submit(xp.vmap(xp.exp), xp.zeros(1)).result()[0])(xp.ones(2)), xp.full((2,), 2.0)
        )


def test_writes_that_would_be_lost_are_refused():
    def through_a_view(x):
        view = (y := xp.zeros(2))[:]
        y.numpy()
        view[0] = x[0]

    x = xp.zeros((3, 2))
    for call in (
        lambda: xp.vmap(lambda a, b: a.fill_(1))(x, x[:, 1]),
        lambda: xp.vmap(lambda a: a.unsqueeze_(0).fill_(1))(x),
        lambda: xp.vmap(through_a_view)(x),
    ):
        with pytest.raises(RuntimeError, match="clone"):
            call()
    assert not x.any()
    xp.vmap(lambda a, b: (a.fill_(1), b.fill_(2)))(x[:, 0], x[:, 1])
    assert x.tolist() == [[1, 2]] * 3


def test_chunks_of_a_generator_that_is_seeded_inside():
    assert xp.vmap(lambda _: xp.random.Generator(0).random(), chunk_size=2)(xp.ones(5)).unique().numel() == 5


def test_draws_with_mapped_parameters():
    def draws(x):
        found = torch.normal(x, x * 0), torch.bernoulli(x), rng.uniform(x, x + 1e-9), torch.poisson(x * 0) + x
        return *found, torch.multinomial(xp.stack([1 - x, x]), 2, True)[1].double()

    rng, x = xp.random.Generator(0), xp.asarray([0.0, 1.0, 1.0])
    agree(xp.vmap(draws)(x), [x] * 5, 1e-8)


def test_methods_that_read_values_to_check_them():
    def function(x):
        return (
            xp.grad(torch.median)(x),
            x.masked_scatter(x > 0, xp.arange(5.0)),
            torch.bincount((x > 0).long(), minlength=2),
        )

    agree(xp.vmap(function)(x := normal(4, 5)), loop(function)(x))


def test_an_element_does_not_run_on_state_that_only_others_may(mapped):
    def total(start):
        return xp.while_loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, c[1] + xp.arange(4.0)[c[0]]), (start, 0.0))[1]

    def counted_down(n):
        return xp.cond(n >= 0, lambda n: xp.while_loop(lambda k: k != 0, lambda k: k - 1, n), abs, n)

    assert mapped(total)(xp.asarray([0, 2, 3])).tolist() == [6, 5, 3]
    assert mapped(xp.vmap(counted_down))(xp.asarray([[2, -1], [-2, -3]])).tolist() == [[0, 1], [2, 3]]
    factors = mapped(lambda a: xp.cond(a[0, 0] > 0, xp.linalg.cholesky, xp.negative, a))(
        xp.asarray([[[4.0]], [[-1.0]]])
    )
    assert factors.flatten().tolist() == [2, 1]


def test_a_loop_on_dask_with_a_counter_on_the_cpu():
    doubled = xp.vmap(lambda x: xp.while_loop(lambda c: c[0] < 9, lambda c: (c[0] * 2, c[1] + 1), (x, 0)))
    assert [y.tolist() for y in doubled(xp.asarray([1.0, 5.0], device="dask"))] == [[16, 10], [4, 1]]


def test_an_empty_batch_of_matrices_or_indices():
    assert xp.vmap(lambda a: xp.linalg.inv(xp.linalg.cholesky(a)))(xp.zeros((0, 2, 2))).shape == (0, 2, 2)
    assert xp.vmap(lambda i: xp.ones(1)[i])(xp.arange(0)).shape == (0,)
