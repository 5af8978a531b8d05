"""Which host each spelling means: short names, FQDNs, `instance` labels and aliases."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from gpuledger.models.ledger.tables.table import UNNAMED_CLUSTER

DEFAULT_CLUSTER = "default"
_PORT = re.compile(r"^(\[.*\]|[^:]*):\d+$")
_ADDRESS = re.compile(r"[\d.]+|.*:.*")


class Authority(IntEnum):
    """Whose spelling wins. Exports must spell a host as its scheduler does."""

    SCHEDULER = 0
    INVENTORY = 1
    OTHER = 2


@dataclass(frozen=True)
class Spelling:
    cluster: str
    name: str
    authority: Authority


@dataclass(frozen=True)
class Identities:
    hosts: dict[tuple[str, str], tuple[str, str]]  # (cluster, name) as landed, and as resolved
    unnamed_cluster: str  # for rows that name neither a cluster nor a host


def resolve(
    spellings: Sequence[Spelling], clusters: set[str], aliases: Mapping[str, str], default_cluster: str | None
) -> Identities:
    """A host landed without a cluster joins the one cluster that knows its name."""
    folded = {_without_port(alias).lower(): name for alias, name in aliases.items()}
    names = {each.name: _apply_alias(each.name, folded) for each in spellings}
    known_in: dict[str, set[str]] = defaultdict(set)
    for each in spellings:
        if each.cluster != UNNAMED_CLUSTER:
            known_in[short_name(names[each.name])].add(each.cluster)
    unnamed = {
        each.name: known_in[short_name(names[each.name])]
        for each in spellings
        if each.cluster == UNNAMED_CLUSTER
    }
    joined = {name: min(homes) for name, homes in unnamed.items() if len(homes) == 1}
    candidates = set(joined.values()) if unnamed else clusters
    fallback = default_cluster or (min(candidates) if len(candidates) == 1 else DEFAULT_CLUSTER)

    namesakes: dict[tuple[str, str], list[Spelling]] = defaultdict(list)
    for each in spellings:
        namesakes[each.cluster or joined.get(each.name, fallback), short_name(names[each.name])].append(each)
    # A correction names a host as it was then called, which no source need spell.
    aliases_of: dict[str, list[str]] = defaultdict(list)
    for alias, name in aliases.items():
        aliases_of[name].append(alias)
    hosts = {}
    for (cluster, _), group in namesakes.items():
        chosen = _choose({(each.authority, names[each.name]) for each in group})
        for each in group:
            host = chosen[names[each.name]]
            for key in ((each.cluster, each.name), (cluster, each.name), (cluster, host)):
                hosts[key] = (cluster, host)
            for alias in aliases_of.get(names[each.name], ()):
                hosts.setdefault((cluster, alias), (cluster, host))
    return Identities(hosts, fallback)


def _choose(namesakes: set[tuple[Authority, str]]) -> dict[str, str]:
    """One name for all, unless the best source itself tells `a.rack1` from `a.rack2`."""
    ranked = sorted(namesakes, key=lambda pair: (pair[0], len(pair[1]), pair[1]))
    domains = {name.lower() for authority, name in ranked if authority == ranked[0][0] and "." in name}
    if len(domains) <= 1:
        return {name: ranked[0][1] for _, name in ranked}
    best = {name.lower(): name for _, name in reversed(ranked)}
    return {name: best[name.lower()] for _, name in ranked}


def _apply_alias(name: str, aliases: Mapping[str, str]) -> str:
    name = _without_port(name)
    return aliases.get(name.lower()) or aliases.get(short_name(name)) or name


def _without_port(name: str) -> str:
    return _PORT.sub(r"\1", name).strip("[]").removesuffix(".")


def short_name(name: str) -> str:
    return (name if _ADDRESS.fullmatch(name) else name.partition(".")[0]).lower()
