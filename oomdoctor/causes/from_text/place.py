"""Where the program stood, by its traceback."""

from oomdoctor.model.frames import Stack, library_path


def waits_for_backward(stack: Stack) -> bool:
    return any(library_path(frame.file) == "torch/autograd/__init__.py" for frame in stack)


def operation_of(stack: Stack) -> str:
    """Words about the failing operation, from its innermost frames, for a fix to look for signs in."""
    return " ".join(f"{library_path(frame.file) or ''}:{frame.function}" for frame in stack[:3]).lower()
