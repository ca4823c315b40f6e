"""PyTorch's spellings of the function transforms."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn._layers.module import Module

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "stack_module_state", "vjp",
    "vmap",
]  # fmt: skip

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]
_RANDOMNESS = ("error", "different", "same")


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: int | None = None
) -> Function:
    """``ndtensor.vmap``, but keyword arguments are not mapped, and ``randomness`` says whether elements share draws."""
    checks.choice("vmap", "randomness", randomness, _RANDOMNESS)
    if randomness == "same" and chunk_size is not None:
        raise ValueError("vmap: each chunk would make its own draws; leave out chunk_size or randomness='same'")
    xp.vmap(func, chunk_size=chunk_size)  # for its checks

    def mapped(*args: Any, **options: Any) -> Any:
        each = xp.vmap(lambda *parts: func(*parts, **options), in_dims, out_dims, chunk_size=chunk_size)
        each._randomness = randomness
        return each(*args)

    return mapped


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar function, or ``(gradient, aux)``."""
    return xp.grad(func, argnums, has_aux=has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives ``(gradient, value)``, or ``(gradient, (value, aux))``."""
    both = xp.value_and_grad(func, argnums, has_aux=has_aux)
    return lambda *args, **options: both(*args, **options)[::-1]


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """The value, a function from a cotangent to the gradients of the primals, and any ``aux``."""
    return xp.vjp(func, *primals, has_aux=has_aux)


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """The value, its derivative along the tangents, and any ``aux``."""
    checks.choice("jvp", "strict", strict, (False,))
    if not isinstance(primals, tuple):
        raise TypeError(f"jvp: the primals must be a tuple of arguments, got a {type(primals).__name__}")
    return xp.jvp(func, primals, tangents, has_aux=has_aux)


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """A function that gives the Jacobian by reverse mode."""
    return xp.jacobian(func, argnums, mode="reverse", has_aux=has_aux, chunk_size=chunk_size)


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """A function that gives the Jacobian by forward mode. ``func`` runs once, so all columns share its draws."""
    checks.choice("jacfwd", "randomness", randomness, ("error", "same"))
    return xp.jacobian(func, argnums, mode="forward", has_aux=has_aux)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the second derivatives."""
    return xp.jacobian(xp.jacobian(func, argnums, mode="reverse"), argnums, mode="forward")


def _merged(given: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for part in [given] if isinstance(given, Mapping) else given:
        if not isinstance(part, Mapping):
            raise TypeError(f"functional_call: needs dicts from names to tensors, got a {type(part).__name__}")
        if repeated := merged.keys() & part.keys():
            raise ValueError(f"functional_call: {sorted(repeated)} are in several of the dicts")
        merged |= part
    return merged


def _with_ties(given: dict[str, Tensor], held: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A tensor that the module holds under several names is replaced under all of them."""
    replacements: dict[int, Tensor] = {}
    for name in given.keys() & held.keys():
        if replacements.setdefault(id(held[name]), given[name]) is not given[name]:
            raise ValueError(f"functional_call: {name!r} is tied to a name with another value; pass tie_weights=False")
    return {name: replacements[id(x)] for name, x in held.items() if id(x) in replacements} | given


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in the place of its own. Those that it assigns go into a single dict."""
    given = _merged(parameter_and_buffer_dicts)
    held = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    swapped = _with_ties(given, held) if tie_weights else given
    if strict and swapped.keys() != held.keys():
        unexpected, missing = sorted(swapped.keys() - held.keys()), sorted(held.keys() - swapped.keys())
        raise RuntimeError(f"functional_call: Unexpected key(s): {unexpected}. Missing key(s): {missing}")
    with contextlib.ExitStack() as undo:
        tables = {}
        for name, value in swapped.items():
            if not (value is None or isinstance(value, Tensor)):
                raise TypeError(f"functional_call: {name!r} must be a tensor, got a {type(value).__name__}")
            path, _, own = name.rpartition(".")
            owner = module.get_submodule(path)
            table = tables[name] = next((x for x in (owner._parameters, owner._buffers) if own in x), vars(owner))
            undo.callback(*((table.__setitem__, own, table[own]) if own in table else (table.pop, own, None)))
            table[own] = value
        out = module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **kwargs or {})
        if isinstance(parameter_and_buffer_dicts, dict):
            for name, value in given.items():
                if (assigned := tables[name].get(name.rpartition(".")[2])) is not value:
                    parameter_and_buffer_dicts[name] = assigned
        return out


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked as new leaves, for ``vmap`` of ``functional_call``."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: needs one or more modules of one class, all in training or all not")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        columns = {name: [state[name] for state in states] for name in states[0]}
        if any(len({x.requires_grad for x in column}) > 1 for column in columns.values()):
            raise RuntimeError("stack_module_state: a tensor must require grad in all the modules or in none")
        return {name: xp.stack(xs).detach().requires_grad_(xs[0].requires_grad) for name, xs in columns.items()}

    return stacked([dict(x.named_parameters()) for x in models]), stacked([dict(x.named_buffers()) for x in models])
