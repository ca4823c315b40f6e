"""The variables and attributes that code names."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_VARIABLES = ("_ATTR", "_DEREF", "_GLOBAL", "_METHOD", "_NAME")
_NOISE = frozenset({"COPY", "EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "SWAP"})
_LETTERS = {"BINARY_SUBSCR": "[", "STORE_SUBSCR": "]", "LOAD_CONST": "c", "LOAD_SMALL_INT": "c", "IMPORT_FROM": "L"}
_TALLY = re.compile(r"Lc\+S|Lc\[c\+\]|L(?=a)")
"""``n += 1``, ``n[0] += 1`` and ``n.append``, in the letters of ``_letter``."""


class Names(NamedTuple):
    """A name that only keeps a tally is ``named``, but neither ``read`` nor ``stored``."""

    named: frozenset[str]
    read: frozenset[str]
    stored: frozenset[str]
    globals: frozenset[str]
    imports: frozenset[str]
    called_bare: frozenset[str]  # with no arguments


def _letter(instruction: dis.Instruction) -> str:
    name = instruction.opname
    if name == "BINARY_OP":
        return {"+=": "+", "-=": "+", "[]": "["}.get(instruction.argrepr, ".")
    if name in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval in ("add", "append", "extend"):
        return "a"
    if name.endswith(_VARIABLES):
        return "S" if name.startswith(("STORE", "DELETE")) else "L"
    return "(" if name == "CALL" and not instruction.arg else _LETTERS.get(name, ".")


def _words(constants: Iterable[Any]) -> Iterator[str]:
    """Any string may name attributes, for ``getattr``, ``attrgetter`` or ``format``."""
    for x in constants:
        if type(x) is str and " " not in x:
            yield from re.findall(r"\w+", x)
        elif type(x) is tuple or type(x) is frozenset:
            yield from _words(x)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """A tally in a spelling that this does not know counts as a read, which can cost speed but not correctness."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _NOISE]
    letters, words = "".join(map(_letter, instructions)), frozenset(_words(code.co_consts))
    untallied = _TALLY.sub(lambda match: "." * len(match[0]), letters)

    def at(pattern: str) -> frozenset[str]:
        return frozenset([instructions[match.start()].argval for match in re.finditer(pattern, untallied)])

    own = Names(
        words.union(code.co_names, code.co_freevars),
        words | at("[La]"),
        words | at("S"),
        frozenset([each.argval for each in instructions if each.opname.endswith("_GLOBAL")]),
        frozenset([each.argval for each in instructions if each.opname == "IMPORT_NAME"]),
        at(r"L\("),
    )
    inner = [names_in(each) for each in code.co_consts if type(each) is CodeType]
    return Names(*[frozenset[str]().union(*parts) for parts in zip(own, *inner)])


@functools.lru_cache(maxsize=512)
def names_in_class(cls: type) -> frozenset[str]:
    """What the methods of one class name."""
    found = set[str]()
    for member in vars(cls).values():
        function: Any = member.fget if type(member) is property else member
        while type(function) is FunctionType:
            found.update(function.__code__.co_names, _words(function.__code__.co_consts))
            function = vars(function).get("__wrapped__")
    return frozenset(found)
