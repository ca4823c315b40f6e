"""The processor that code is made for, and compiling LLVM's text. No optimizing pass runs: the text is in vectors."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as binding

from ndtensor.backend._locks import new_lock

_MOST_CACHED = 4096
_LONGEST_MODULE = 1 << 20
_lock = new_lock()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def has_float16(self) -> bool:
        """Whether instructions convert it. LLVM would otherwise call a library that the process may lack."""
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))

    def machine(self) -> Any:
        """Level 0, like ``optnone``, would compile sooner, but LLVM aborts there on some vectors."""
        return binding.Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, opt=1, jit=True)


@functools.cache
def host() -> Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def description() -> dict[str, str]:
    version, target = ".".join(map(str, binding.llvm_version_info)), host()
    return {"generator": f"LLVM {version}, for {target.cpu}", "vector width": f"{8 * target.vector_bytes} bits"}


@functools.cache
def c_function(name: str) -> str:
    """The name by which generated code calls a function of the C library, or of Python's C API."""
    library = ctypes.pythonapi if name.startswith("Py") else ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    binding.add_symbol(symbol := f"ndtensor.{name}", ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return symbol


class Source(NamedTuple):
    """A function with no name."""

    returns: str
    rest: str  # its parameters and body
    declarations: frozenset[str]


class Code(NamedTuple):
    address: int
    engine: Any  # the code lives as long as this does


def module_text(sources: Sequence[Source]) -> str:
    declarations = sorted(frozenset[str]().union(*[source.declarations for source in sources]))
    return "\n".join([*declarations, *[f"define {each.returns} @f{at}{each.rest}" for at, each in enumerate(sources)]])


def _compile(sources: Sequence[Source], target: Target) -> list[Code]:
    context = binding.create_context()  # so that its constants are freed with the code
    module = binding.parse_assembly(module_text(sources), context)
    module.triple = target.triple
    engine = binding.create_mcjit_compiler(module, target.machine())
    engine.finalize_object()
    return [Code(engine.get_function_address(f"f{at}"), engine) for at in range(len(sources))]


_cache = collections.OrderedDict[tuple[Source, Target], Code]()


def compiled(sources: Iterable[Source], target: Target) -> dict[Source, Code]:
    """Functions that have been compiled lately are not compiled again."""
    found, batches, length = dict[Source, Code](), list[list[Source]](), _LONGEST_MODULE
    with _lock:
        for source in dict.fromkeys(sources):
            if (code := _cache.pop((source, target), None)) is not None:
                found[source] = code
                continue
            if length >= _LONGEST_MODULE:
                batches.append([])
                length = 0
            batches[-1].append(source)
            length += len(source.rest)
        for batch in batches:
            found.update(zip(batch, _compile(batch, target)))
        _cache.update({(source, target): code for source, code in found.items()})
        while len(_cache) > _MOST_CACHED:
            _cache.popitem(last=False)
    return found
