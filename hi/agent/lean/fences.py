"""Finds the fenced blocks of code in a reply. It is Markdown as models write it, not as defined."""

import re
import textwrap
from dataclasses import dataclass

_FENCE = re.compile(r"(?P<indent>[ \t]*)(?P<marks>`{3,}|~{3,})(?P<info>[^`]*)")
_OPENING_AFTER_PROSE = re.compile(r"[^`]*[^`\s] *(```\w*)")
_CLOSING_AFTER_CODE = re.compile(r"([^`\s])```\s*\Z")


@dataclass(frozen=True)
class Block:
    heading: str
    """The last line of prose before the block, where a file's name often is."""
    info: str
    """What follows the opening fence: a language, a file's name, both, or nothing."""
    code: str


class UnclosedFence(Exception):
    pass


def blocks_in(reply: str) -> list[Block]:
    """Raises UnclosedFence if the reply stops inside a block."""
    blocks = []
    heading = ""
    reply = _CLOSING_AFTER_CODE.sub(r"\1\n```", reply.replace("\r\n", "\n"))
    lines = iter(reply.split("\n"))
    for line in lines:
        if run_on := _OPENING_AFTER_PROSE.fullmatch(line):
            heading, line = line[: run_on.start(1)], run_on[1]
        opening = _FENCE.fullmatch(line)
        if opening is None:
            heading = line.strip() or heading
            continue
        code: list[str] = []
        depth = 1
        for inner in lines:
            if fence := _peer(opening, inner):
                # A fence with a language cannot close a block, so it opens a nested one.
                depth += 1 if fence["info"].strip() else -1
                if depth == 0:
                    break
            code.append(f"{inner}\n")
        else:
            raise UnclosedFence
        text = textwrap.dedent("".join(code)) if opening["indent"] else "".join(code)
        blocks.append(Block(heading, opening["info"].strip(), text))
        heading = ""
    return blocks


def _peer(opening: re.Match[str], line: str) -> re.Match[str] | None:
    """`line` as a fence, unless it is shorter than `opening`, or indented as in a docstring."""
    fence = _FENCE.fullmatch(line)
    if fence and fence["marks"].startswith(opening["marks"]):
        return fence if len(fence["indent"].expandtabs()) <= len(opening["indent"]) + 1 else None
    return None
