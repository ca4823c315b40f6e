"""The base class of layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Self

from ndtensor._core import devices
from ndtensor._core.autograd.grad_mode import no_grad
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import MixedDevicesError
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import memory_format as Format
from ndtensor._ops.creation import empty_like
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.torch.nn._layers.hooks import Hook, RemovableHandle, call_with_hooks
from ndtensor.torch.nn._layers.placement import StrayLayerError, converter, stray_advice
from ndtensor.torch.nn._layers.state import Stateful
from ndtensor.torch.nn._parameter import Buffer, Parameter

__all__ = ["Module"]

_MEMBERS = ("_parameters", "_buffers", "_modules")
_HOOKS = (
    "_backward_pre_hooks", "_backward_hooks", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called", "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_state_dict_hooks",
    "_state_dict_pre_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip
_NOT_OFFERED = frozenset({"ipu", "mtia", "register_backward_hook", "share_memory", "xpu"})


def _blank() -> dict[str, Any]:
    """The fields of a new module. They are PyTorch's, so that its pickles fit."""
    return {
        "training": True,
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
        **{name: {} for name in _MEMBERS},
        **{name: OrderedDict() for name in _HOOKS},
    }


def _indented(text: str) -> str:
    return text.replace("\n", "\n  ")


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module(Stateful):
    """Holds parameters, buffers and other modules as attributes. Calling it runs ``forward`` and the hooks."""

    training: bool

    def __init__(self) -> None:
        self.__dict__.update(_blank())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_blank() | state)

    def _no_forward(self, *input: Any, **options: Any) -> Any:
        """The module's computation, which each subclass defines. Call the module itself, so that hooks run too."""
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    forward: Callable[..., Any] = _no_forward

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        """Run ``forward`` with these arguments, and the hooks."""
        try:
            if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
                return call_with_hooks(self, args, options)
            return self.forward(*args, **options)
        except MixedDevicesError as error:
            if type(error) is MixedDevicesError and (advice := stray_advice(self, [*args, *options.values()])):
                raise StrayLayerError(advice) from error
            raise

    # Attributes

    def __getattr__(self, name: str) -> Any:
        fields = self.__dict__
        for table in _MEMBERS:
            members = fields.get(table, ())
            if name in members:
                return members[name]
        note = ""
        if name in _NOT_OFFERED:
            note = f"; PyTorch's Module.{name} is not offered by ndtensor"
        elif "_modules" not in fields:
            note = "; call super().__init__() first"
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{note}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        fields = self.__dict__
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Module) and name not in fields.get("_parameters", ()):
            table = "_modules"
        else:
            table = next((each for each in _MEMBERS if name in fields.get(each, ())), "")
            if not (table or isinstance(value, Buffer)):
                object.__setattr__(self, name, value)
                return
        for other in (fields, *(fields.get(each, {}) for each in _MEMBERS if each != table)):
            other.pop(name, None)
        if table == "_parameters":
            self.register_parameter(name, value)
        elif table == "_modules":
            self._hold_member(table, name, value, Module, may_shadow=True)
        else:
            persistent = name not in fields.get("_non_persistent_buffers_set", ())
            self.register_buffer(name, value, value.persistent if isinstance(value, Buffer) else persistent)

    def __delattr__(self, name: str) -> None:
        for table in _MEMBERS:
            if name in self.__dict__[table]:
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        held = (name for table in _MEMBERS for name in self.__dict__[table] if not name[0].isdigit())
        return sorted({*super().__dir__(), *held})

    def _hold_member(self, table: str, name: str, value: Any, kind: type, may_shadow: bool = False) -> None:
        owner, what = type(self).__name__, table[1:-1]
        if table not in self.__dict__:
            raise AttributeError(f"{owner}: cannot assign a {what} before Module.__init__(); call super().__init__()")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: the name of a {what} must be a string, got {name!r}")
        if not may_shadow:
            if not name or "." in name:
                raise KeyError(f"{owner}: the name of a {what} cannot be empty or contain '.', got {name!r}")
            if name not in self.__dict__[table] and hasattr(self, name):
                raise KeyError(f"{owner}: attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{owner}: cannot assign a {type(value).__name__} as {what} {name!r}; give a {kind.__name__} or None"
            )
        self.__dict__[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Hold a parameter under a name. ``None`` keeps the place for one."""
        self._hold_member("_parameters", name, param, Parameter)
        self._non_persistent_buffers_set.discard(name)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Hold a tensor that moves with the module and is not trained. If ``persistent``, it is in the state dict."""
        self._hold_member("_buffers", name, tensor, SparseTensor if isinstance(tensor, SparseTensor) else Tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Hold a child under a name."""
        self._hold_member("_modules", name, module, Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        found = self
        for name in target.split(".") if target else ():
            found = getattr(found, name)
            if not isinstance(found, Module):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a Module")
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With ``strict`` there must be one already."""
        path, _, name = target.rpartition(".")
        if not name or not isinstance(module, Module):
            raise ValueError(f"set_submodule: needs a name and a Module, got {target!r} and a {type(module).__name__}")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def _member_at(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = self.get_submodule(path).__dict__[table]
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no {table[1:-1]} {target!r}")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        found: Parameter = self._member_at("_parameters", target)
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        found: Tensor = self._member_at("_buffers", target)
        return found

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted names."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_in(self, table: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen: set[int] = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, member in module.__dict__[table].items():
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield _dotted(path, name), member

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, with their names."""
        return self._named_in("_modules", "", False, True)

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names."""
        return self._named_in("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (x for _, x in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named_in("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (x for _, x in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn`` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Set ``training`` here and below. Dropout and batch norm follow it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """``train(False)``."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw all parameters."""
        for x in self.parameters():
            x.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of all parameters."""
        for x in self.parameters():
            if set_to_none:
                x.grad = None
            elif x.grad is not None:
                x.grad.detach_().zero_()

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Have this module's ``forward`` go through ``torch.compile``, with these options."""
        from ndtensor.torch.compiler import compile  # which needs this class

        vars(self).pop("forward", None)
        self.forward = compile(self.forward, *args, **kwargs)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args)`` before ``forward``. What it returns replaces the arguments."""
        flags = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return RemovableHandle(self._forward_pre_hooks, hook, prepend, flags)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args, output)`` after ``forward``. What it returns replaces the output."""
        flags = [self._forward_hooks_with_kwargs] * with_kwargs + [self._forward_hooks_always_called] * always_call
        return RemovableHandle(self._forward_hooks, hook, prepend, flags)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_output)`` in backward. What it returns replaces ``grad_output``."""
        return RemovableHandle(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)`` in backward. What it returns replaces ``grad_input``."""
        self._is_full_backward_hook = True
        return RemovableHandle(self._backward_hooks, hook, prepend)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """What ``repr`` shows of this module's own options."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        return _indented("\n".join([f"{self._get_name()}(", *filter(None, [extra]), *children])) + "\n)"

    # Moving and casting

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Replace each tensor by ``fn`` of it. Parameters keep their identity, so optimizers stay attached."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for x in self._parameters.values():
                if x is not None and (moved := fn(x)) is not x:
                    x.data = moved
        for name, x in self._buffers.items():
            if x is not None:
                self._buffers[name] = fn(x)
        return self

    def to(
        self,
        *targets: DeviceLike | DTypeLike | Tensor | None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        non_blocking: bool = False,
        memory_format: Format | None = None,
    ) -> Self:
        """Move all tensors, or cast the floating-point ones, in place. The arguments are those of ``Tensor.to``."""
        return self._apply(converter(targets, device, dtype, non_blocking, memory_format))

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Give every tensor new, uninitialized memory on a device."""
        return self._apply(lambda x: empty_like(x, device=device), recurse)

    def cuda(self, device: int | DeviceLike | None = None) -> Self:
        """Move to a GPU. Only what the module holds as attributes moves."""
        return self.to(devices.cuda_place("cuda", device).device)

    def cpu(self) -> Self:
        """Move to host memory."""
        return self.to("cpu")

    def _cast_reals(self, dtype: str) -> Self:
        return self._apply(lambda x: x.to(dtype=dtype) if x.is_floating_point() else x)

    def double(self) -> Self:
        """Cast the real floating-point tensors to float64."""
        return self._cast_reals("float64")

    def half(self) -> Self:
        """Cast the real floating-point tensors to float16."""
        return self._cast_reals("float16")

    def bfloat16(self) -> Self:
        """Cast the real floating-point tensors to bfloat16."""
        return self._cast_reals("bfloat16")

    def float(self) -> Self:
        """Cast the real floating-point tensors to float32."""
        return self._cast_reals("float32")

    def type(self, dst_type: DTypeLike) -> Self:
        """Cast every tensor, integers included."""
        return self._apply(lambda x: x.type(dst_type))
