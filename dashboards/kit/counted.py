"""Which hosts and whose jobs a page counts: the controls, and what to say where they cannot apply."""

from collections.abc import Iterator, Sequence

from gpuledger.dashboards.kit.blocks import Blocks, Control
from gpuledger.dashboards.kit.markup import answer, joined, link, notice
from gpuledger.dashboards.kit.view import HOSTS, TEAM_PAGE, View
from gpuledger.queries.scope import TEAMS, Scope, has_hosts_without_gpus, is_without_gpus, team_names


def hosts_control(view: View) -> Iterator[Control]:
    """The choice between GPU hosts and all hosts, where it makes a difference."""
    fleet = Scope(view.get("cluster"), view.get("pool"))
    if not view.is_of_every_host and view.snapshot.ask(has_hosts_without_gpus, fleet):
        yield Control("select", "hosts", "Hosts", view.hosts, HOSTS, width=140)


def team_controls(view: View) -> Iterator[Control]:
    for kind in TEAMS:
        yield from name_control(view, kind, view.snapshot.ask(team_names, kind, view.get("cluster")))


def name_control(
    view: View, kind: str, names: Sequence[str], clears: Sequence[str] = ()
) -> Iterator[Control]:
    """The choice of one name or all, if there are several or the link has one."""
    chosen = view.get(kind) or ""
    if len(names) > 1 or chosen:
        options = {"": f"All {kind}s"} | {name: name for name in (*names, chosen) if name}
        yield Control("select", kind, kind.capitalize(), chosen, options, clears=clears)


def counted_blocks(view: View, blocks: Blocks) -> Blocks:
    """A page's blocks, unless it has no host to count, and a warning if its link names a team in vain."""
    if view.ask(is_without_gpus):
        everything = link("Count all hosts", view.here(hosts="all"))
        yield answer(
            "None of these hosts has a GPU.",
            joined(["Pages count GPU hosts, as commands do without --all-hosts. ", everything]),
        )
        return
    # The page of drains has a `user` of its own: whose jobs held them.
    team = {
        kind: name for kind in TEAMS if (name := view.get(kind)) and (view.page, kind) != ("drains", "user")
    }
    if team and view.page != TEAM_PAGE:
        whose = ", ".join(f"{kind} {name}" for kind, name in team.items())
        own = link(f"See the jobs of {whose}", view.link(TEAM_PAGE, **team))
        yield notice(joined(["Hosts are shared, so these figures are everyone's. ", own]), "warn")
    yield from blocks
