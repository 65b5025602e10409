"""The words of the object graph, shared by its writer and its reader. Standard library only."""

from enum import Enum

# A bundle's graph never has more. The handler trims to these, and a reader refuses what exceeds them.
MAX_NODES = 200_000
MAX_EDGES = 600_000
MAX_TEXT = 400
MAX_DIMENSIONS = 64
# Every graph refers to every weight. A few such references say all there is to say.
MAX_GRAPHS_PER_TARGET = 4


class NodeKind(str, Enum):
    VARIABLE = "variable"
    OBJECT = "object"
    CONTAINER = "container"
    MODULE = "module"
    OPTIMIZER = "optimizer"
    FUNCTION = "function"
    EXCEPTION = "exception"
    FRAME = "frame"
    TENSOR = "tensor"
    GRAPH = "graph"
    STORAGE = "storage"


class ScopeKind(str, Enum):
    FRAME = "frame"
    GLOBALS = "globals"
    GARBAGE = "garbage"
    NATIVE = "native"  # C++ code, or the interpreter's stack


class Link(str, Enum):
    """How one node refers to another."""

    VALUE = "value"
    ATTRIBUTE = "attribute"
    INDEX = "index"
    KEY = "key"  # a dict's value, by a string key
    MEMBER = "member"  # an item with no short name: of a set, a dict's key, or a value under some other key
    INTERNAL = "internal"  # known only to the garbage collector
    CLOSURE = "closure"
    FRAME = "frame"
    LOCAL = "local"
    SUBMODULE = "submodule"
    PARAMETER = "parameter"
    BUFFER = "buffer"
    GRAD = "grad"
    GRAD_FN = "grad_fn"
    NEXT = "next"
    SAVED = "saved"
    LEAF = "leaf"
    STORAGE = "storage"


_DOTTED = {Link.ATTRIBUTE, Link.LOCAL, Link.SUBMODULE, Link.PARAMETER, Link.BUFFER}
_SPELLINGS = {
    Link.INDEX: "[{}]",
    Link.KEY: "[{!r}]",
    Link.MEMBER: "[*]",
    Link.CLOSURE: ".<closure>.{}",
    Link.FRAME: ".<{}>",
    Link.GRAD: ".grad",
    Link.GRAD_FN: ".grad_fn",
    Link.SAVED: ".<saved {}>",
    Link.LEAF: ".<leaf>",
}
# What a step adds to the length of a path, where that is not 1. A weight is best named by its model, however deep.
# A path through a graph is the last resort, and then the best name is the one furthest upstream: the state that
# chains the iterations, rather than the loss that was computed from it.
_LENGTHS = {
    Link.VALUE: 0,
    Link.STORAGE: 0,
    Link.SUBMODULE: 0,
    Link.MEMBER: 2,
    Link.CLOSURE: 2,
    Link.INTERNAL: 3,
    Link.NEXT: 6,
    Link.GRAD_FN: 100,
}


def spell(link: Link, label: str) -> str:
    """One step of a path, as near as may be to how Python writes it."""
    if link in _DOTTED:
        return f"[{label}]" if label.isdigit() else f".{label}"
    return _SPELLINGS.get(link, "").format(label)


def length(link: Link) -> int:
    return _LENGTHS.get(link, 1)
