"""Finds attributes of a backend class that were probably meant to override a kernel or a member."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ndtensor.backend._contract import Backend
from ndtensor.backend._kernels import KERNELS, KernelClass
from ndtensor.backend._standard import StandardBackend

_LONG = 6
"""Among shorter names, one wrong letter often gives another ordinary word: ``map``, ``mode``, ``read``."""

_LINEAR_ALGEBRA = (KernelClass.CONTRACTION, KernelClass.LINALG)
_WORDS = frozenset({"warp"})
"""Words that are two swapped letters away from a member or a kernel."""


def _bare(name: str) -> str:
    return name.replace("_", "").lower()


def _differences(a: str, b: str) -> tuple[str, str]:
    """What is left of two strings without their common start and end."""
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    while a and b and a[-1] == b[-1]:
        a, b = a[:-1], b[:-1]
    return a, b


def _is_typo(name: str, target: str) -> bool:
    """Whether ``name`` is ``target`` with one letter doubled, added, dropped, changed or swapped with the next."""
    if abs(len(name) - len(target)) > 1:
        return False
    ours, theirs = _differences(name, target)
    if len(ours) == 1 and not theirs and name.count(ours * 2) > target.count(ours * 2):
        return True
    if len(ours) == 2 and ours == theirs[::-1] and name not in _WORDS:
        return True
    if len(target) < _LONG or ("_" not in target and (name.startswith(target) or target.startswith(name))):
        return False  # `offsets`, `updated` and `chunk` are words of their own
    return max(len(ours), len(theirs)) == 1


def _likely_target(name: str, targets: Collection[str]) -> str | None:
    bare = _bare(name)
    same_letters = next((target for target in targets if _bare(target) == bare), None)
    return same_letters or next((target for target in targets if _is_typo(name, target)), None)


def complaints(cls: type[Backend]) -> Iterator[str]:
    """A message for each suspect attribute that ``cls`` adds to the backends it extends."""
    parents = [base for base in cls.__bases__ if issubclass(base, Backend)]
    inherited = {name: None for base in parents for name in dir(base) if not name.startswith("_")}
    # `create` and `draw` serve these two classes, so a method with such a kernel's name overrides nothing.
    specs = [spec for spec in KERNELS.values() if spec.kind not in (KernelClass.CREATION, KernelClass.RANDOM)]
    kernels = {spec.method: spec.name for spec in specs}
    added = [name for name in dir(cls) if not (name.startswith("_") or name in inherited or name in kernels)]
    if not added:
        return
    targets = kernels | inherited
    # A class with its own `kernel` may map "linalg.svd" to a method `svd`.
    has_own_lookup = cls.kernel not in (Backend.kernel, StandardBackend.kernel)
    prefixed = {} if has_own_lookup else {spec.name.partition(".")[2]: spec.method for spec in specs}
    prefixed |= {f"linalg_{spec.name}": spec.name for spec in specs if spec.kind in _LINEAR_ALGEBRA}
    for name in added:
        target = _likely_target(name, targets) or (prefixed.get(name) if callable(getattr(cls, name, None)) else None)
        if target and target not in vars(cls):  # beside the real thing, it is a helper
            meant = f"the kernel {kernels[target]!r}" if target in kernels else f"the member {target!r}"
            yield (
                f"{cls.__name__}.{name} is neither a kernel nor a member of Backend, so ndtensor never uses it. "
                f"To override {meant}, name it {target}. If it is a helper, start its name with an underscore."
            )
