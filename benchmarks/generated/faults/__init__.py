"""The catalogue: one module for each cause, and one for healthy runs that look ill."""

from benchmarks.generated.faults import (
    capacity,
    fragmentation,
    growth,
    healthy,
    leftover,
    outside,
    oversized_request,
    retained_graph,
)

MODULES = (retained_graph, growth, leftover, oversized_request, fragmentation, capacity, outside, healthy)
CATALOGUE = [fault for module in MODULES for fault in module.FAULTS]
