"""What a running function is doing now, and which variables it can still read."""

import dis
from functools import cached_property
from itertools import islice, pairwise
from types import CodeType, FrameType

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NEVER_FALL_THROUGH = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_")
_VARIABLE_KINDS = ("FAST", "NAME", "GLOBAL", "DEREF", "CLOSURE")


def variable_uses(step: dis.Instruction) -> list[tuple[bool, str]]:
    """Whether the instruction reads, rather than rebinds, each variable. From Python 3.13 one can name two."""
    words = step.opname.split("_")
    verbs = [word for word in words if word in ("LOAD", "STORE", "DELETE")]
    if not verbs or not any(kind in words for kind in _VARIABLE_KINDS):
        return []
    names = step.argval if type(step.argval) is tuple else (step.argval,)
    return [(verb == "LOAD", name) for verb, name in zip(verbs, names, strict=False)]


def nested_code(code: CodeType) -> list[CodeType]:
    """The functions, classes and comprehensions written inside this code, at any depth."""
    found = [code]
    for outer in found:
        found.extend(constant for constant in outer.co_consts if type(constant) is CodeType)
    return found[1:]


class Position:
    """A place in a code object."""

    def __init__(self, frame: FrameType) -> None:
        self.code = frame.f_code
        self._offset = max(frame.f_lasti, 0)
        self._line = frame.f_lineno or 0

    @cached_property
    def _steps(self) -> list[dis.Instruction]:
        return list(dis.get_instructions(self.code))

    @cached_property
    def on_line(self) -> list[dis.Instruction]:
        """The running line's instructions, or the running expression's where Python knows that it spans several."""
        first = last = self._line
        if positions := getattr(self.code, "co_positions", None):
            start, end, _, _ = next(islice(positions(), self._offset // 2, None))
            first, last = start or first, end or last
        offsets = {
            offset
            for start, end, line in self.code.co_lines()
            if line is not None and first <= line <= last
            for offset in range(start, end, 2)
        }
        return [step for step in self._steps if step.offset in offsets]

    @cached_property
    def ahead(self) -> list[dis.Instruction]:
        """Every instruction that is running or can still run."""
        return [*self.on_line, *(self._steps[index] for index in self._reachable(None))]

    def will_read(self, name: str) -> bool:
        """Whether the variable's present value is in use on this line, or can be read before it is rebound."""
        steps = (*self.on_line, *(self._steps[index] for index in self._reachable(name)))
        return any(_first_use(step, name) is True for step in steps)

    def outlived_its_loop(self, name: str) -> bool:
        """Whether only `for` loops bind the variable, and none of them is running."""
        targets = set()
        for index, loop in enumerate(self._steps):
            if loop.opname == "FOR_ITER":
                bound = self._loop_targets(index + 1, name)
                if bound and loop.offset <= self._offset < loop.argval:
                    return False
                targets |= bound
        stores = {step.offset for step in self._steps if (False, name) in variable_uses(step)}
        return bool(targets) and stores <= targets

    def _loop_targets(self, index: int, name: str) -> set[int]:
        offsets = set()
        for step in islice(self._steps, index, None):
            if not step.opname.startswith(("STORE_", "UNPACK_", "EXTENDED_ARG")):
                break
            if (False, name) in variable_uses(step):
                offsets.add(step.offset)
        return offsets

    def _reachable(self, until_rebound: str | None) -> list[int]:
        current = max(index for index, step in enumerate(self._steps) if step.offset <= self._offset)
        queue, seen = [current], {current}
        for index in queue:
            step = self._steps[index]
            if until_rebound in self._rebinds.get(index, ()) and step.offset != self._offset:
                continue
            fresh = self._successors[index] - seen
            seen |= fresh
            queue.extend(fresh)
        return queue

    @cached_property
    def _rebinds(self) -> dict[int, list[str]]:
        uses = enumerate(map(variable_uses, self._steps))
        return {index: [name for reads, name in found if not reads] for index, found in uses if found}

    @cached_property
    def _successors(self) -> list[set[int]]:
        indices = {step.offset: index for index, step in enumerate(self._steps)}
        successors: list[set[int]] = [set() for _ in self._steps]
        for (index, step), _ in pairwise(enumerate(self._steps)):
            if "_IF_" in step.opname or not step.opname.startswith(_NEVER_FALL_THROUGH):
                successors[index].add(index + 1)
        jumps = [(step.offset, step.offset + 1, step.argval) for step in self._steps if step.opcode in _JUMPS]
        for start, end, target in (*jumps, *self._exception_handlers()):
            for offset in range(start, end, 2):
                if offset in indices and target in indices:
                    successors[indices[offset]].add(indices[target])
        return successors

    def _exception_handlers(self) -> list[tuple[int, int, int]]:
        """Python 3.10 sets them up by instructions, and later versions list them in a table."""
        table = getattr(dis.Bytecode(self.code), "exception_entries", ())
        setups = [step for step in self._steps if step.opname.startswith("SETUP_") and step.opcode in _JUMPS]
        return [
            *((entry.start, entry.end, entry.target) for entry in table),
            *((step.offset, step.argval, step.argval) for step in setups),
        ]


def _first_use(step: dis.Instruction, name: str) -> bool | None:
    return next((reads for reads, used in variable_uses(step) if used == name), None)
