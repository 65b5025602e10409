"""Program text in pieces.

In a piece, `$name` is state that outlives a step: `self.name` in a class, plain `name` elsewhere. A line may end in
`#: tag ...`. Tags are cut from the finished program, and labels use them to name its lines.
"""

import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass

TAGGED = re.compile(r"(.*?)\s*#: ([\w ]+)$")


@dataclass(frozen=True)
class Source:
    text: str
    tagged: dict[str, list[int]]

    def lines(self, *tags: str) -> list[int]:
        return sorted({line for tag in tags for line in self.tagged.get(tag, [])})


def join(*pieces: str) -> str:
    return "\n".join(textwrap.dedent(piece).strip("\n").rstrip() for piece in pieces if piece.strip())


def under(header: str, *pieces: str) -> str:
    """A compound statement. With no header, only its body."""
    return f"{header}\n{textwrap.indent(join(*pieces), '    ')}" if header else join(*pieces)


def define_class(header: str, *methods: str) -> str:
    return under(header, "\n\n".join(join(method) for method in methods if method)).replace("$", "self.")


def finish(*sections: str) -> Source:
    lines: list[str] = []
    tagged = defaultdict(list)
    for line in "\n\n\n".join(join(section) for section in sections if section).replace("$", "").splitlines():
        match = TAGGED.match(line)
        lines.append(match[1] if match else line)
        for tag in match[2].split() if match else []:
            tagged[tag].append(len(lines))
    return Source("\n".join(lines) + "\n", dict(tagged))
