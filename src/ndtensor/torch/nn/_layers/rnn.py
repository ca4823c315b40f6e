"""Recurrent layers and their cells."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ndtensor._core import checks
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.elementwise.transcendental import tanh
from ndtensor._ops.nn.activations import relu, sigmoid
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._transforms.control_flow import scan
from ndtensor._transforms.layers import in_loops, is_worthwhile
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn import init
from ndtensor.torch.nn._layers.layer import Layer, new_parameter
from ndtensor.torch.nn.functional._arguments import all_widened, tensor, with_wide_weights
from ndtensor.torch.nn.functional._dropout import probability
from ndtensor.torch.nn.utils._rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

State = Sequence[Tensor]
_ROLES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_FEWEST_SCANNED = 8


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[1] // count
    return [x[:, at * width : (at + 1) * width] for at in range(count)]


def _lstm(fed: Tensor, fed_back: Tensor, state: State) -> State:
    admit, keep, news, emit = _gates(fed + fed_back, 4)
    cell = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(news)
    return sigmoid(emit) * tanh(cell), cell


def _gru(fed: Tensor, fed_back: Tensor, state: State) -> State:
    outer, inner = _gates(fed, 3), _gates(fed_back, 3)
    news = tanh(outer[2] + sigmoid(outer[0] + inner[0]) * inner[2])
    return (news + sigmoid(outer[1] + inner[1]) * (state[0] - news),)


# For each mode, the number of gates, and the next state from the products with the input and with the state.
_MODES: dict[str, tuple[int, Callable[[Tensor, Tensor, State], State]]] = {
    "LSTM": (4, _lstm),
    "GRU": (3, _gru),
    "RNN_TANH": (1, lambda fed, fed_back, state: (tanh(fed + fed_back),)),
    "RNN_RELU": (1, lambda fed, fed_back, state: (relu(fed + fed_back),)),
}


def _advanced(
    mode: str, state: State, fed: Tensor, weight: Tensor, bias: Tensor | None, projection: Tensor | None
) -> State:
    out, *rest = _MODES[mode][1](fed, F.linear(state[0], weight, bias), state)
    return [out if projection is None else F.linear(out, projection), *rest]


def _scanned(
    mode: str, reverse: bool, fed: Tensor, hidden: Tensor, cell: Tensor | None = None, **weights: Any
) -> tuple[State, Tensor]:
    """The last state and all the outputs, for sequences of one length."""

    def step(state: State, row: Tensor) -> tuple[State, Tensor]:
        state = _advanced(mode, state, row, **weights)
        return state, state[0]

    return scan(step, [hidden] if cell is None else [hidden, cell], fed, reverse=reverse)


def _plain_mode(nonlinearity: str) -> str:
    checks.choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Layer):
    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        bound = 1 / math.sqrt(self.hidden_size)
        for x in self.parameters():
            init.uniform_(x, -bound, bound)

    def _first_state(self, hx: Any, shapes: Sequence[tuple[int, ...]], x: Tensor) -> list[Tensor]:
        if hx is None:
            return [x.new_zeros(shape) for shape in shapes]
        given = hx if isinstance(hx, tuple | list) else (hx,)
        name = type(self).__name__
        if (found := [tensor(name, each, "the state").shape for each in given]) != list(shapes):
            raise ValueError(f"{name}: expected a hidden state of shapes {list(shapes)}, got {found}")
        return [with_wide_weights(name, each, x)[1][0] for each in given]

    def _checked(self, x: Tensor, ranks: tuple[int, ...], weight: Tensor) -> Tensor:
        """The input in the dtype that is computed in. A state kept in a half type would stop growing."""
        name = type(self).__name__
        if tensor(name, x).ndim not in ranks or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{name}: expected input with {' or '.join(map(str, ranks))} axes, the last of length "
                f"input_size={self.input_size}; got shape {x.shape}"
            )
        checked: Tensor = with_wide_weights(name, x, weight)[1][0]
        return checked


class RNNBase(_Recurrent):
    """Layers of one kind of cell, run along a sequence in one direction or both."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        name = type(self).__name__
        checks.choice(name, "mode", mode, tuple(_MODES))
        if not 0 <= proj_size < checks.count(name, "hidden_size", hidden_size, 1) or (proj_size and mode != "LSTM"):
            raise ValueError(f"{name}: proj_size is only for LSTM, and must be below hidden_size; got {proj_size}")
        super().__init__(mode=mode, input_size=input_size, hidden_size=hidden_size, bias=bias, proj_size=proj_size)
        self.num_layers = checks.count(name, "num_layers", num_layers, 1)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = float(probability(name, dropout))
        if self.dropout and num_layers == 1:
            warnings.warn(f"{name}: dropout acts between layers, so it has no effect with num_layers=1", stacklevel=3)
        rows, width = _MODES[mode][0] * hidden_size, proj_size or hidden_size
        for layer, suffix in itertools.product(range(num_layers), self._directions()):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, width * (1 + bidirectional) if layer else input_size),
                "weight_hh": (rows, width),
                **({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}),
                **({"weight_hr": (proj_size, hidden_size)} if proj_size else {}),
            }
            for role, shape in shapes.items():
                self.register_parameter(f"{role}_l{layer}{suffix}", new_parameter(shape, device, dtype))
        self.reset_parameters()

    def __getstate__(self) -> dict[str, Any]:
        """With the lists that PyTorch needs to open the pickle."""
        keys = [f"_l{layer}{suffix}" for layer in range(self.num_layers) for suffix in self._directions()]
        groups = [[role + key for role in _ROLES if hasattr(self, role + key)] for key in keys]
        names = [name for group in groups for name in group]
        cache = {"_flat_weights_names": names, "_flat_weights": [getattr(self, name) for name in names]}
        return vars(self) | cache | {"_all_weights": groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fresh = {name: value for name, value in state.items() if not name.startswith("_flat_weight")}  # PyTorch's cache
        super().__setstate__({"proj_size": 0} | fresh)

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def flatten_parameters(self) -> None:
        """There is nothing to do: no kernel here needs the weights in one block."""

    def _sweep(self, rows: Tensor, counts: list[int], state: State, key: str) -> tuple[Tensor, State]:
        """One direction of one layer. Step ``t`` has ``counts[t]`` rows, and the other sequences stand still."""
        held: list[Any] = [getattr(self, role + key, None) for role in _ROLES]
        input_weight, weight, input_bias, bias, projection = all_widened(held)
        fed = F.linear(rows, input_weight, input_bias)
        backward = key.endswith("_reverse")
        if len(counts) >= _FEWEST_SCANNED and counts[0] == counts[-1] and is_worthwhile(fed, element_count(fed)):
            values = {"fed": fed.reshape(len(counts), counts[0], -1), "weight": weight, "bias": bias}
            values |= {"projection": projection, **dict(zip(("hidden", "cell"), state))}
            if found := in_loops(_scanned, _scanned, values | {"mode": self.mode, "reverse": backward}, True):
                return found[1].flatten(0, 1), found[0]
        steps, outputs = list(zip(itertools.accumulate(counts), counts)), []
        for stop, count in reversed(steps) if backward else steps:
            whole = count == counts[0]
            active = state if whole else [part[:count] for part in state]
            active = _advanced(self.mode, active, fed[stop - count : stop], weight, bias, projection)
            outputs.append(active[0])
            state = active if whole else [concat([new, old[count:]]) for new, old in zip(active, state)]
        return concat(outputs[::-1] if backward else outputs), state

    def _run(self, rows: Tensor, counts: list[int], first: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        last: list[State] = []
        for layer in range(self.num_layers):
            rows, outputs = F.dropout(rows, self.dropout, self.training and layer > 0), []
            for suffix in self._directions():
                out, state = self._sweep(rows, counts, [part[len(last)] for part in first], f"_l{layer}{suffix}")
                outputs.append(out)
                last.append(state)
            rows = concat(outputs, axis=1) if self.bidirectional else outputs[0]
        dtype = self.weight_ih_l0.dtype
        return cast(rows, dtype), [cast(stack(parts), dtype) for parts in zip(*last)]

    def _state_shapes(self, *batch: int) -> list[tuple[int, ...]]:
        widths = [self.proj_size or self.hidden_size, self.hidden_size] if self.mode == "LSTM" else [self.hidden_size]
        return [(self.num_layers * len(self._directions()), *batch, width) for width in widths]

    def _on_packed(self, packed: PackedSequence, hx: Any) -> tuple[PackedSequence, list[Tensor]]:
        rows, counts = self._checked(packed.data, (2,), self.weight_ih_l0), packed.batch_sizes.tolist()
        first = self._first_state(hx, self._state_shapes(counts[0]), rows)
        if packed.sorted_indices is None:
            rows, last = self._run(rows, counts, first)
        else:
            rows, last = self._run(rows, counts, [part[:, packed.sorted_indices] for part in first])
            last = [part[:, packed.unsorted_indices] for part in last]
        return packed._replace(data=rows), last

    def _on_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, list[Tensor]]:
        x, single = self._checked(input, (2, 3), self.weight_ih_l0), input.ndim == 2
        x = x[:, None] if single else x.transpose(0, 1) if self.batch_first else x
        length, batch, _ = x.shape
        if not length:
            raise ValueError(f"{type(self).__name__}: the sequence is empty; got shape {input.shape}")
        first = self._first_state(hx, self._state_shapes() if single else self._state_shapes(batch), x)
        rows, last = self._run(
            x.flatten(0, 1), [batch] * length, [part[:, None] for part in first] if single else first
        )
        if single:
            return rows, [part[:, 0] for part in last]
        out = rows.reshape(length, batch, rows.shape[1])
        return out.transpose(0, 1) if self.batch_first else out, last

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and the final state of every layer."""
        out, last = self._on_packed(input, hx) if isinstance(input, PackedSequence) else self._on_padded(input, hx)
        return out, tuple(last) if self.mode == "LSTM" else last[0]

    def extra_repr(self) -> str:
        usual = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *self._unusual_options(usual)])


class RNN(RNNBase):
    """Elman's recurrent network. The other arguments are those of ``RNNBase``."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. The state is a pair. The arguments are those of ``RNNBase`` after ``mode``."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("LSTM", *args, **options)


class GRU(RNNBase):
    """Gated recurrent units. The arguments are those of ``RNNBase`` after ``mode``."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("GRU", *args, **options)


class RNNCellBase(_Recurrent):
    """The parameters of one step of a recurrent layer, which has ``num_chunks`` gates."""

    _mode: ClassVar[str] = "RNN_TANH"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        rows = num_chunks * checks.count(type(self).__name__, "hidden_size", hidden_size, 1)
        self.weight_ih = new_parameter((rows, input_size), device, dtype)
        self.weight_hh = new_parameter((rows, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, new_parameter((rows,), device, dtype) if bias else None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state."""
        mode = _plain_mode(self.nonlinearity) if isinstance(self, RNNCell) else self._mode
        x = self._checked(input, (1, 2), self.weight_ih)
        shape = (*x.shape[:-1], self.hidden_size)
        state = [
            part.reshape(-1, self.hidden_size) for part in self._first_state(hx, [shape] * (1 + (mode == "LSTM")), x)
        ]
        held = self.weight_ih, self.bias_ih, self.weight_hh, self.bias_hh
        input_weight, input_bias, weight, bias = all_widened(held)
        fed = F.linear(x if x.ndim == 2 else x[None], input_weight, input_bias)
        found = _MODES[mode][1](fed, F.linear(state[0], weight, bias), state)
        found = tuple(cast(part if x.ndim == 2 else part[0], self.weight_ih.dtype) for part in found)
        return found if mode == "LSTM" else found[0]

    def extra_repr(self) -> str:
        return ", ".join(
            [f"{self.input_size}, {self.hidden_size}", *self._unusual_options({"bias": True} | self._defaults)]
        )


class RNNCell(RNNCellBase):
    """One step of ``RNN``."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        _plain_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity


class _GatedCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _MODES[self._mode][0], device, dtype)


class LSTMCell(_GatedCell):
    """One step of ``LSTM``."""

    _mode = "LSTM"


class GRUCell(_GatedCell):
    """One step of ``GRU``."""

    _mode = "GRU"
