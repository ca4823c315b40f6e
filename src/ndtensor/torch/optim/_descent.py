"""Gradient descent, plain or scaled by the size of past gradients."""

from __future__ import annotations

from ndtensor import Tensor, full_like
from ndtensor.torch.optim import _formulas
from ndtensor.torch.optim._elementwise import (
    ElementwiseOptimizer,
    Number,
    Options,
    Plan,
    State,
    buffers,
    count_step,
    counter,
    working_dtype,
)
from ndtensor.torch.optim._optimizer import ParamsT


class SGD(ElementwiseOptimizer):
    """Stochastic gradient descent, with optional momentum."""

    _buffer_names = ("momentum_buffer",)

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("SGD: Nesterov momentum needs a momentum above 0 and no dampening")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        if not options["momentum"]:
            return _formulas.descend, [], {"lr": options["lr"]}
        gain = 1 if state.get("momentum_buffer") is None else 1 - options["dampening"]  # the first gradient is whole
        formula = _formulas.nesterov if options["nesterov"] else _formulas.heavy_ball
        numbers = {"lr": options["lr"], "momentum": options["momentum"], "gain": gain}
        return formula, buffers(state, parameter, "momentum_buffer"), numbers


class RMSprop(ElementwiseOptimizer):
    """Divides the gradient by its running root mean square or, if ``centered``, its standard deviation."""

    _buffer_names = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        count_step(state)
        names = [name for name, used in zip(self._buffer_names, (1, options["centered"], options["momentum"])) if used]
        numbers = {key: options[key] for key in ("lr", "alpha", "eps", "momentum", "centered")}
        return _formulas.rmsprop, buffers(state, parameter, *names), numbers


class Adagrad(ElementwiseOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _buffer_names = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:  # PyTorch expects this state before the first step
            for parameter in group["params"]:
                self.state[parameter] = self._start(parameter, group["initial_accumulator_value"])

    def _start(self, parameter: Tensor, value: float) -> State:
        start = complex(value, value) if parameter.is_complex() else value
        return {"step": counter(0.0), "sum": full_like(parameter, start, dtype=working_dtype(parameter))}

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        if not state:
            state.update(self._start(parameter, options["initial_accumulator_value"]))
        lr = options["lr"] / (1 + (count_step(state) - 1) * options["lr_decay"])
        return _formulas.adagrad, [state["sum"]], {"lr": lr, "eps": options["eps"]}


class Adadelta(ElementwiseOptimizer):
    """Scales the gradient by the ratio of the running sizes of the steps and of the gradients."""

    _buffer_names = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "capturable": capturable,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        count_step(state)
        averages = buffers(state, parameter, *self._buffer_names)
        return _formulas.adadelta, averages, {key: options[key] for key in ("lr", "rho", "eps")}
