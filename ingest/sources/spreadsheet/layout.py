"""Which of a table's columns mean what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuledger.models.errors import Refusal

HOST_NAMES = (
    "hostname, node, node name, server, server name, machine, machine name, hosts, hostnames, nodes, "
    "node list, host list, servers, fqdn, affected host, affected hosts, affected nodes, instance, node id"
)
CLUSTER_NAMES = "cluster name"
# A unit or a zone, as in `Start (UTC)` and `start_utc`.
_REMARK = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|[ _-](?:utc|gmt)\s*$")


def fold(text: str) -> str:
    """A name or keyword without its letter case, width, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _column_key(heading: str) -> str:
    return fold(_REMARK.sub("", heading.casefold()))


@dataclass(frozen=True)
class Layout:
    """One kind of table."""

    what: str
    # Our name for each column, and its other names: separated by commas, the most telling first.
    columns: Mapping[str, str]
    # Of each group, one column must be there.
    required: Sequence[Sequence[str]]
    # Headings that together mark another kind of file, and that kind.
    lookalikes: Mapping[tuple[str, ...], str] = field(default_factory=dict)

    @cached_property
    def _keys(self) -> dict[str, list[str]]:
        return {
            ours: [fold(name) for name in (ours, *others.split(",")) if name]
            for ours, others in self.columns.items()
        }

    def check_map(self, chosen: Mapping[str, str]) -> None:
        if unknown := sorted(chosen.keys() - self.columns.keys()):
            raise Refusal(
                f"--map {unknown[0]}: {self.what} has no such column. "
                f"Write OURS=THEIRS, where OURS is one of: {', '.join(self.columns)}."
            )

    def match(self, headings: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
        """Each of our columns that is there, and its place; several places if its heading is repeated."""
        whole, short = [fold(each) for each in headings], [_column_key(each) for each in headings]
        places = {ours: _places(whole, fold(theirs)) for ours, theirs in chosen.items() if fold(theirs)}
        taken = {place for each in places.values() for place in each}
        short = ["" if place in taken else key for place, key in enumerate(short)]
        for ours, keys in self._keys.items():
            if ours not in chosen:
                places[ours] = next((_places(short, key) for key in keys if key in short), [])
        return {ours: each for ours, each in places.items() if each}

    def missing(self, found: Mapping[str, object]) -> list[str]:
        return [group[0] for group in self.required if not found.keys() & group]

    def lookalike(self, headings: Sequence[str]) -> str | None:
        keys = {_column_key(each) for each in headings}
        return next((kind for marks, kind in self.lookalikes.items() if keys.issuperset(marks)), None)


def _places(keys: Sequence[str], key: str) -> list[int]:
    return [place for place, each in enumerate(keys) if each == key]
