"""The list at every moment of the past, without pins, which are set with hindsight."""

from collections import defaultdict
from datetime import datetime

from gpuledger.models.exclusion.claims import Claim
from gpuledger.models.exclusion.history import HostHistory
from gpuledger.models.exclusion.selection import Group, needs_no_place, ranked

Span = tuple[datetime, datetime]


def stays_on_list(group: Group, until: datetime) -> dict[HostHistory, list[Span]]:
    """The spans that each host spent on the list.

    The list changes only with a claim or the fleet, so only those moments are judged.
    """
    starting = defaultdict(list)
    moments = {moment for host in group.hosts for moment in (host.known_from, host.gone_at)}
    for claim in (each for each in group.claims() if each.can_list):
        starting[claim.starts_at].append(claim)
        moments |= {claim.starts_at, claim.ends_at}
    stays = defaultdict(list)
    active: list[Claim] = []
    listed_since: dict[HostHistory, datetime] = {}
    for now in sorted(moment for moment in moments if moment < until):
        active = [claim for claim in (*active, *starting.get(now, ())) if claim.holds(now)]
        order = ranked(claim for claim in active if claim.host.is_current(now))
        listed = {own[0].host for own in order if needs_no_place(own, group.policy)}
        judged = [own[0].host for own in order if own[0].host not in listed and not own[-1].is_unfit]
        listed.update(judged[: group.places(now)])
        for host in listed_since.keys() - listed:
            stays[host].append((listed_since.pop(host), now))
        listed_since = dict.fromkeys(listed, now) | listed_since
    for host, since in listed_since.items():
        stays[host].append((since, until))
    return stays
