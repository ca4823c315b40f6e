"""Adam and its variants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ndtensor import Tensor
from ndtensor._core.dispatch.numbers import as_number, sqrt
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
)
from ndtensor.torch.optim.optimizer import ParamsT


class _Moments(ElementwiseOptimizer):
    _buffer_names: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")

    def _begin(self, parameter: Tensor, state: State, options: Options) -> tuple[float, list[Tensor], dict[str, float]]:
        """Count the step. Gives the count, the two moments and the betas."""
        beta1, beta2 = options["betas"]
        return count_step(state), buffers(state, parameter, *self._buffer_names[:2]), {"beta1": beta1, "beta2": beta2}


class Adam(_Moments):
    """Follows the running mean of the gradient, divided by its running root mean square."""

    _buffer_names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        step, moments, betas = self._begin(parameter, state, options)
        formula: Any = _formulas.adam
        if options["amsgrad"]:
            formula = _formulas.amsgrad
            moments += buffers(state, parameter, "max_exp_avg_sq")
        root = sqrt(1 - betas["beta2"] ** step)
        lr = options["lr"] * root / (1 - betas["beta1"] ** step)
        return formula, moments, {"lr": lr, "eps": options["eps"] * root, **betas}


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and stays out of the running means."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": True,
        }
        ElementwiseOptimizer.__init__(self, params, defaults)

    def _restore_group(self, group: Options, state: Mapping[Tensor, Any]) -> None:
        group["decoupled_weight_decay"] = True
        super()._restore_group(group, state)


class Adamax(_Moments):
    """Adam with a decaying maximum in place of the root mean square."""

    _buffer_names = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        step, moments, betas = self._begin(parameter, state, options)
        lr = options["lr"] / (1 - betas["beta1"] ** step)
        return _formulas.adamax, moments, {"lr": lr, "eps": options["eps"], **betas}


class NAdam(_Moments):
    """Adam with Nesterov momentum, which warms up at the rate ``momentum_decay``."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        step, moments, betas = self._begin(parameter, state, options)
        now, later = (betas["beta1"] * (1 - 0.96 ** (t * options["momentum_decay"]) / 2) for t in (step, step + 1))
        state["mu_product"] = (state["mu_product"] if "mu_product" in state else counter(1.0)) * now
        product, root = as_number(state["mu_product"]), sqrt(1 - betas["beta2"] ** step)
        mix = [(1 - now) / (1 - product), later / (1 - product * later)]
        return _formulas.nadam, moments, {"lr": options["lr"] * root, "eps": options["eps"] * root, "mix": mix, **betas}


class RAdam(_Moments):
    """Adam that trusts the root mean square only as far as enough gradients have gone into it."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        step, moments, betas = self._begin(parameter, state, options)
        lr, faded = options["lr"] / (1 - betas["beta1"] ** step), betas["beta2"] ** step
        limit = 2 / (1 - betas["beta2"]) - 1
        span = limit - 2 * step * faded / (1 - faded)  # of the plain average that the running one is worth
        if span <= 5:
            return _formulas.unscaled_adam, moments, {"lr": lr, **betas}
        lr *= sqrt((1 - faded) * (span - 4) * (span - 2) * limit / ((limit - 4) * (limit - 2) * span))
        return _formulas.adam, moments, {"lr": lr, "eps": options["eps"], **betas}
