"""Which values of a scheduled program share a buffer, and when each buffer is last used."""

from __future__ import annotations

import collections

from ndtensor.backend._ir.fusion import Group, Schedule
from ndtensor.backend._ir.nodes import Node, Program, root_of


class Buffers:
    def __init__(self, program: Program, schedule: Schedule) -> None:
        self.results = collections.defaultdict[Node, dict[int, Node]](dict)  # those that are used, by their index
        self.homes: dict[Node, Node] = {}  # the value whose memory another one is written into
        for node in program.nodes:
            if node.op == "result":
                self.results[node.operands[0]][node.options["index"]] = node
            elif node.op == "assemble":
                self.homes |= dict.fromkeys(node.operands, node)
            elif node in schedule.in_place:
                self.homes[node] = root_of(node.operands[0])
        for node in reversed(program.nodes):
            self.homes.setdefault(node, node)
        for node in program.nodes:  # an in-place chain ends at its first value
            self.homes[node] = self.homes[self.homes[node]]
        self.last_use: dict[Node, Group] = {}
        for group in schedule.groups:
            for node in group.nodes:
                for x in (node, *node.operands, *self.results.get(node, {}).values()):
                    self.last_use[self.homes[root_of(x)]] = group
