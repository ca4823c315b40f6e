"""The globals and attributes that code names."""

from __future__ import annotations

import collections
import dis
import functools
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_VARIABLES = ("ATTR", "DEREF", "GLOBAL", "METHOD", "NAME")
_ADDERS = ("add", "append", "extend")


class Names(NamedTuple):
    named: frozenset[str]
    read: frozenset[str]
    """Without those that only keep a tally, as in ``calls += 1``, ``calls[0] += 1`` or ``calls.append(1)``."""


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """A spelling that this does not know counts as a read, which can cost speed but not correctness."""
    strings = {x for x in code.co_consts if type(x) is str and x.isidentifier()}  # for getattr
    named, read = {*code.co_names, *code.co_freevars, *strings}, set(strings)
    lines = collections.defaultdict[Any, list[dis.Instruction]](list)
    for each in dis.get_instructions(code):
        lines[each.positions and each.positions.lineno].append(each)
    for line in lines.values():
        uses = [(each.opname.partition("_")[0], each.argval) for each in line if each.opname.endswith(_VARIABLES)]
        tallies = [name for action, name in uses if action == "STORE"]
        loads = [name for action, name in uses if action != "STORE"]
        tallies += [name for name, following in zip(loads, loads[1:]) if following in _ADDERS]
        tallies += loads[:1] * (line[-1].opname == "STORE_SUBSCR")
        read.update(collections.Counter(loads) - collections.Counter(tallies))
    for inner in code.co_consts:
        if type(inner) is CodeType:
            named |= names_in(inner).named
            read |= names_in(inner).read
    return Names(frozenset(named), frozenset(read))


@functools.lru_cache(maxsize=512)
def names_in_class(cls: type) -> frozenset[str]:
    """What the methods of one class name."""
    found = set[str]()
    for member in vars(cls).values():
        function = getattr(member, "fget", member) if type(member) is property else member
        while type(function) is FunctionType:
            found.update(function.__code__.co_names, [x for x in function.__code__.co_consts if type(x) is str])
            function = vars(function).get("__wrapped__")
    return frozenset(found)
