"""Which lines are the same, or nearly so. All of it takes linear time, which difflib does not."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

# What a model types for characters that it cannot tell apart, and is shown for undecodable bytes.
_LOOK_ALIKES = {
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys([*range(0x2002, 0x200B), 0xA0, 0x202F, 0x3000], " "),
    **dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd"),
}
_MOST_SHOWN_LINES = 60
_MOST_SHOWN_COLUMNS = 500


def fold(line: str) -> str:
    """Without the differences that are hard to see. No character changes its column."""
    return (line if line.isascii() else line.translate(_LOOK_ALIKES)).rstrip(" \t")


def pair_lines(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """For each line of `new` that is in `old` too, the line that it most likely came from.

    Heckel's method: the two ends, and lines that occur once in each, are sure. So are equal
    neighbours of sure lines.
    """
    place = {line: number for number, line in enumerate(old)}
    in_old, in_new = Counter(old), Counter(new)
    pairs = {n: place[line] for n, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends = {-1: -1, len(new): len(old)}
    taken = set(pairs.values())
    for step, numbers in ((1, range(len(new))), (-1, reversed(range(len(new))))):
        for number in numbers:
            neighbour = pairs.get(number - step, ends.get(number - step))
            if number in pairs or neighbour is None:
                continue
            guess = neighbour + step
            if 0 <= guess < len(old) and guess not in taken and old[guess] == new[number]:
                pairs[number] = guess
                taken.add(guess)
    left = {line: number for number, line in enumerate(old) if number not in taken}
    return {n: left[line] for n, line in enumerate(new) if line in left} | pairs


def nearest(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """Shows a model the part of a file that it probably meant by `wanted`."""
    clues = set().union(*map(_features, wanted))
    shared = [_features(line) & clues for line in lines]
    frequency = Counter(clue for each in shared for clue in each)
    if not frequency:
        return "Nothing in the file is like it; read the file again"

    # Slide a window over the file. Each clue in it counts once, and a rare one counts for more.
    window: Counter[str] = Counter()
    score = best = last = 0
    for number, entering in enumerate(shared):
        for clue in shared[number - len(wanted)] if number >= len(wanted) else ():
            window[clue] -= 1
            score -= 0 if window[clue] else _weight(frequency[clue])
        for clue in entering:
            score += 0 if window[clue] else _weight(frequency[clue])
            window[clue] += 1
        if score > best:
            best, last = score, number

    first = max(last - len(wanted), 0)
    shown = lines[first : last + 3][:_MOST_SHOWN_LINES]
    text = "\n".join(line[:_MOST_SHOWN_COLUMNS] for line in shown)
    text = re.sub("[\udc80-\udcff]", "\ufffd", text).rstrip("\n")
    return f"The nearest text, from line {first + 1}:\n{text}"


def _features(line: str) -> set[str]:
    """Words, neighbouring words, and the starts of words, which survive most misspellings."""
    words = re.findall(r"\w+", line.lower())
    return {*words, *(word[:4] for word in words), *map(" ".join, pairwise(words))}


def _weight(frequency: int) -> int:
    return 1 + 100 // frequency
