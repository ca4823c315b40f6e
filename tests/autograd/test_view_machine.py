"""Random trees of views, written through in place.

Values are compared with NumPy running the same program. Gradients, to second order, are compared with a version
that never mutates: each storage is a flat tensor that a write replaces, and a view is a table of positions in it.
"""

import operator
import os
from dataclasses import dataclass

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import ndtensor as xp
from tests.support import close, host

PROGRAMS = int(os.environ.get("VIEW_PROGRAMS", "200"))
PICK = st.integers(0, 63)


@dataclass
class View:
    tensor: xp.Tensor
    array: np.ndarray
    positions: np.ndarray
    storage: int


class Views(RuleBasedStateMachine):
    def __init__(self, device):
        super().__init__()
        self.device = device
        self.rng = np.random.default_rng(0)
        self.views, self.flat, self.leaves, self.losses = [], [], [], []

    def fresh(self, shape):
        """A new leaf as a tensor, as an array, and for the mutation-free program."""
        array = np.asarray(self.rng.uniform(-1, 1, shape))
        pair = [xp.asarray(array, device=device, requires_grad=True) for device in (self.device, "cpu")]
        self.leaves.append(pair)
        return pair[0], array, pair[1]

    def root(self, tensor, array, pure):
        array = np.array(array, order="C")
        self.views.append(View(tensor, array, np.arange(array.size).reshape(array.shape), len(self.flat)))
        self.flat.append(xp.reshape(pure, -1))

    def pick(self, number):
        return self.views[-1 - number % len(self.views)]

    def pure(self, view, key=...):
        positions = np.asarray(view.positions[key])
        return xp.reshape(xp.take(self.flat[view.storage], xp.asarray(positions.ravel())), positions.shape)

    def store(self, view, key, pure):
        positions, flat = np.asarray(view.positions[key]), self.flat[view.storage]
        source = np.arange(flat.size)
        for number, position in enumerate(positions.ravel()):
            source[position] = flat.size + number
        values = xp.reshape(xp.broadcast_to(pure, positions.shape), -1)
        self.flat[view.storage] = xp.take(xp.concat([flat, values]), xp.asarray(source))

    def derive(self, view, tensor, function):
        self.views.append(View(tensor, function(view.array), function(view.positions), view.storage))

    def operand(self, shape, number):
        """Another view of this shape if there is one, which may overlap the target; or else a new leaf."""
        matches = [view for view in self.views if view.array.shape in (shape, ())]
        if number % 3 and matches:
            view = matches[number % len(matches)]
            return view.tensor, view.array.copy(), self.pure(view)
        return self.fresh(shape[number % 2 :])

    @initialize(shape=hnp.array_shapes(max_dims=3, min_side=2, max_side=4), tracked=st.booleans())
    def start(self, shape, tracked):
        tensor, array, pure = self.fresh(shape)
        self.root((tensor if tracked else tensor.detach()).clone(), array, pure if tracked else pure.detach())

    @rule(number=PICK, data=st.data())
    def index(self, number, data):
        view = self.pick(number)
        key = np.index_exp[data.draw(hnp.basic_indices(view.array.shape, max_dims=4, allow_newaxis=True))]
        self.derive(view, view.tensor[key], lambda array: array[key if ... in key else (*key, ...)])

    @rule(number=PICK, data=st.data())
    def permute(self, number, data):
        view = self.pick(number)
        order = data.draw(st.permutations(range(view.array.ndim)))
        self.derive(view, view.tensor.permute(order), lambda array: array.transpose(order))

    @rule(number=PICK, rows=st.integers(1, 3))
    def reshape(self, number, rows):
        view = self.pick(number)
        size = view.array.size
        shape = (rows, size // rows) if rows > 1 and size % rows == 0 else (size,)
        if size and np.shares_memory(view.array.reshape(shape), view.array):
            self.derive(view, view.tensor.view(shape), lambda array: array.reshape(shape))

    @rule(number=PICK)
    def expand(self, number):
        view = self.pick(number)
        shape = (2, *view.array.shape)
        if 0 < view.array.size <= 16 and len(shape) <= 4:
            self.derive(view, view.tensor.expand(shape), lambda array: np.broadcast_to(array, shape))

    @rule(number=PICK, overlap=st.booleans())
    def restride(self, number, overlap):
        """A diagonal, or sliding windows."""
        view = self.pick(number)
        if view.array.ndim != 2 or min(view.array.shape) < 2:
            return
        if overlap:
            (rows, columns), (down, across) = view.array.shape, view.tensor.stride()
            tensor = view.tensor.as_strided((rows, columns - 1, 2), (down, across, across))
            writable = view.array.flags.writeable and columns == 2
            self.derive(view, tensor, lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, 1, writeable=writable))
        else:
            shape = (min(view.array.shape),)
            self.derive(
                view, view.tensor.diagonal(), lambda a: np.lib.stride_tricks.as_strided(a, shape, (sum(a.strides),))
            )

    @rule(number=PICK)
    def compute(self, number):
        view = self.pick(number)
        self.root(xp.sin(view.tensor).contiguous(), np.sin(view.array), xp.sin(self.pure(view)))

    @rule(number=PICK, other=PICK)
    def use(self, number, other):
        """Saves values that later writes will overwrite."""
        view = self.pick(number)
        tensor, _, pure = self.operand(view.array.shape, other)
        self.losses.append((xp.sum(xp.cos(view.tensor) * tensor), xp.sum(xp.cos(self.pure(view)) * pure)))

    def refuses(self, view):
        if view.array.flags.writeable:
            return False
        if view.array.size:
            with np.testing.assert_raises_regex(ValueError, "read-only"):
                view.tensor[...] = 0.0
        return True

    @rule(number=PICK, other=PICK, update=st.sampled_from([operator.iadd, operator.isub, operator.imul]))
    def update(self, number, other, update):
        view = self.pick(number)
        if not self.refuses(view):
            tensor, array, pure = self.operand(view.array.shape, other)
            assert update(view.tensor, tensor) is view.tensor
            update(view.array, array)
            self.store(view, ..., getattr(operator, update.__name__[1:])(self.pure(view), pure))

    @rule(number=PICK)
    def tanh_in_place(self, number):
        view = self.pick(number)
        if not self.refuses(view):
            view.tensor.tanh_()
            np.tanh(view.array, out=view.array)
            self.store(view, ..., xp.tanh(self.pure(view)))

    @rule(number=PICK, other=PICK, constant=st.booleans(), data=st.data())
    def assign(self, number, other, constant, data):
        view = self.pick(number)
        if self.refuses(view):
            return
        shape = view.array.shape
        keys = [hnp.basic_indices(shape), hnp.arrays(bool, shape[:1])]
        if shape and view.array.size:
            keys.append(hnp.integer_array_indices(shape, result_shape=st.just((3,))))
        key = data.draw(st.one_of(keys))
        tensor, array, pure = (0.5, 0.5, xp.asarray(0.5)) if constant else self.operand(view.array[key].shape, other)
        view.tensor[key] = tensor
        view.array[key] = array
        self.store(view, key, pure)

    @invariant()
    def values_match_numpy(self):
        for view in self.views:
            assert view.tensor.shape == view.array.shape
            assert np.allclose(host(view.tensor), view.array, rtol=1e-12, atol=1e-12)

    def teardown(self):
        if not self.views:
            return
        self.losses += [(xp.sum(xp.sin(view.tensor)), xp.sum(xp.sin(self.pure(view)))) for view in self.views]
        found = []
        for losses, leaves in zip(zip(*self.losses), zip(*self.leaves)):
            loss = sum(losses) + sum(xp.sum(x**3) for x in leaves)
            first = xp.autograd.grad(loss, leaves, retain_graph=True)
            again = xp.autograd.grad(loss, leaves, create_graph=True)
            found.append([*first, *again, *xp.autograd.grad(sum(xp.sum(xp.sin(g)) for g in again), leaves)])
        for got, want in zip(*found):
            close(got, host(want), tol=1e-7)


def test_random_programs(device):
    count = PROGRAMS if device == "cpu" else PROGRAMS // 2
    chosen = settings(max_examples=count, stateful_step_count=16, phases=[Phase.generate, Phase.shrink])
    run_state_machine_as_test(lambda: Views(device), settings=chosen)
