"""Segments, the blocks that keep them from being returned, and the stacks that made those blocks."""

from typing import NamedTuple

import networkx as nx
import numpy as np

from oomdoctor.analysis.heap import Heap
from oomdoctor.model.snapshot import DEFAULT_POOL, Mask

Node = tuple[str, int]
"""("stack", index), ("block", row of the heap) or ("segment", row of the heap's segments)."""


class Pin(NamedTuple):
    """The blocks of one stack that sit in segments with free room."""

    stack: int
    blocks: int
    bytes: int
    segments: int
    stranded: int
    """Their share of the free bytes in those segments."""


class AllocationGraph:
    """Edges lead from a stack to its blocks, and from a block to its segment. A full segment strands nothing."""

    def __init__(self, heap: Heap) -> None:
        self.graph: nx.DiGraph[Node] = nx.DiGraph()
        free = np.bincount(heap.holes.segment, weights=heap.holes.size, minlength=len(heap.segments))
        strands = (free > 0) & (heap.segments.pool == DEFAULT_POOL)
        for segment in np.flatnonzero(strands).tolist():
            self.graph.add_node(("segment", segment), free=int(free[segment]))
        for block in np.flatnonzero(strands[heap.segment]).tolist():
            self.graph.add_node(("block", block), bytes=int(heap.size[block]))
            self.graph.add_edge(("stack", int(heap.stack[block])), ("block", block))
            self.graph.add_edge(("block", block), ("segment", int(heap.segment[block])))

    def pins(self) -> list[Pin]:
        """By stack, most stranded bytes first. A segment's free room is shared equally among its blocks."""
        pins = []
        for kind, stack in self.graph:
            if kind != "stack":
                continue
            blocks = list(self.graph.successors((kind, stack)))
            homes = [home for block in blocks for home in self.graph.successors(block)]
            stranded = sum(self.graph.nodes[home]["free"] / self.graph.in_degree(home) for home in homes)
            size = sum(self.graph.nodes[block]["bytes"] for block in blocks)
            pins.append(Pin(stack, len(blocks), size, len(set(homes)), int(stranded)))
        return sorted(pins, key=lambda pin: -pin.stranded)

    def stranded_only_by(self, blocks: Mask) -> int:
        """The free bytes in segments that nothing but these blocks of the heap keeps."""
        return sum(
            data["free"]
            for node, data in self.graph.nodes(data=True)
            if node[0] == "segment"
            and self.graph.in_degree(node)
            and all(blocks[block] for _, block in self.graph.predecessors(node))
        )
