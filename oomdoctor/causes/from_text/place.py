"""Where the program stood, by its traceback."""

from oomdoctor.model.frames import Frame, Stack, is_user, library_path
from oomdoctor.model.site import Location, Site

_MOST_CALLERS = 6


def site_of(stack: Stack, sources: dict[str, dict[int, str]]) -> Site | None:
    if not stack:
        return None

    def location(frame: Frame) -> Location:
        source = sources.get(frame.file, {}).get(frame.line, "").strip() or None
        file = library_path(frame.file) or frame.file
        return Location(file=file, line=frame.line, function=frame.function, source=source)

    own = [frame for frame in stack if is_user(frame)]
    return Site(
        **location((own or stack)[0]).model_dump(),
        is_user_code=bool(own),
        library=location(stack[0]) if own and own[0] != stack[0] else None,
        callers=[location(caller) for caller in own[1 : 1 + _MOST_CALLERS]],
    )


def operation_of(stack: Stack) -> str:
    """Words about the failing operation, from its innermost frames, for a fix to look for signs in."""
    return " ".join(f"{library_path(frame.file) or ''}:{frame.function}" for frame in stack[:3]).lower()
