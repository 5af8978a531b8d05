"""Slurm host lists such as `gpu[01-04,07],login1`.

Written here because the maintained libraries for this are under the GPL or LGPL.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, product
from math import prod

from gpuledger.models.limits import MAX_HOST_NAME_LENGTH, MAX_HOSTS_IN_LIST

_ITEM = re.compile(r"(?:[\w.-]|\[[0-9,-]+\])++", re.ASCII)
_BRACKETS = re.compile(r"\[([^\]]+)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")


def expand(hostlist: str) -> list[str]:
    """The names in a list, in order. Raises ValueError when it is malformed, cut off or too long."""
    names: list[str] = []
    for template, brackets in _items(hostlist)[0]:
        choices = [[f"{n:0{width}}" for numbers, width in ranges for n in numbers] for ranges in brackets]
        names.extend(template.format(*chosen) for chosen in product(*choices))
    return names


def size(hostlist: str) -> int:
    """How many names `expand` would give, without making them; 0 where it would raise."""
    try:
        return _items(hostlist)[1]
    except ValueError:
        return 0


def _items(hostlist: str) -> tuple[list[tuple[str, list[list[tuple[range, int]]]]], int]:
    """Each item as a template and its brackets, and the number of names in all."""
    if _ITEM.sub("", hostlist).strip(", "):
        raise ValueError(f"{hostlist[:80]!r} is not a complete host list")
    items, count = [], 0
    for item in _ITEM.findall(hostlist):
        pieces = _BRACKETS.split(item)
        template, brackets = "{}".join(pieces[::2]), [_ranges(text) for text in pieces[1::2]]
        count += prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
        if count > MAX_HOSTS_IN_LIST:
            raise ValueError(f"{hostlist[:80]!r} names more than {MAX_HOSTS_IN_LIST:,} hosts")
        if len(template) > MAX_HOST_NAME_LENGTH:
            raise ValueError(f"{hostlist[:80]!r} has a name of over {MAX_HOST_NAME_LENGTH} characters")
        items.append((template, brackets))
    return items, count


def _ranges(text: str) -> list[tuple[range, int]]:
    """Each range in one pair of brackets, with its zero-padded width."""
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"[{text[:80]}] is not a valid range of hosts")
        ranges.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return ranges


def compress(names: Iterable[str]) -> str:
    """A short, sorted list that expands to exactly these names."""
    items = []
    families: dict[tuple[str, int], list[int]] = defaultdict(list)
    for name in set(names):
        if match := _NUMBERED.fullmatch(name):
            families[match[1], len(match[2])].append(int(match[2]))
        else:
            items.append(name)
    for (prefix, width), numbers in families.items():
        runs = []
        for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
            padded = [f"{number:0{width}}" for _, number in run]
            runs.append(padded[0] if len(padded) == 1 else f"{padded[0]}-{padded[-1]}")
        items.append(prefix + (runs[0] if len(numbers) == 1 else f"[{','.join(runs)}]"))
    return ",".join(sorted(items))
