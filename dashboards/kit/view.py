"""What a link asks for: the part of the ledger, the period and the selection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from math import isfinite
from threading import Lock
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlencode

from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings
from gpuledger.models.text.durations import DAY, HOUR
from gpuledger.models.text.times import parse_time
from gpuledger.models.text.windows import Window
from gpuledger.queries.browse.fleet import cluster_names, find_host
from gpuledger.queries.headlines import period_window
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import TEAMS, Row, Scope, check_scope, data_span

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# These follow the reader from page to page.
SCOPE_PARAMETERS = ("cluster", "pool", "hosts", "period", "from", "to")
HOSTS = {"gpu": "GPU hosts", "all": "All hosts"}
# Hosts are shared, so only this page can be narrowed to a user, account or partition.
TEAM_PAGE = "jobs"
RESULTS_KEPT = 200
MOST_STEPS = 100
_STEP_SECONDS = (5, 15, 60, 300, 900, HOUR, 6 * HOUR, DAY, 7 * DAY, 28 * DAY, 364 * DAY)


class Snapshot:
    """A ledger that remembers its answers, which is safe because a snapshot never changes."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._results: dict[tuple[object, str], Any] = {}
        self._lock = Lock()

    def ask(
        self,
        query: Callable[Concatenate[Ledger, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        key = query, repr((args, kwargs))
        with self._lock:
            known = [self._results[key]] if key in self._results else []
        result: Result = known[0] if known else query(self.ledger, *args, **kwargs)
        with self._lock:
            self._results.pop(key, None)
            self._results[key] = result
            if len(self._results) > RESULTS_KEPT:
                del self._results[next(iter(self._results))]
        return result


def href(page: str, parameters: Mapping[str, object]) -> str:
    """A link to a page. It is relative, so that the app also works under a path of a proxy."""
    texts = {
        name: f"{value.astimezone(UTC).isoformat().removesuffix('+00:00')}Z"
        if isinstance(value, datetime)
        else value
        for name, value in parameters.items()
        if value is not None
    }
    return f"./{page}?{urlencode(texts, safe=':')}".removesuffix("?")


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    settings: Settings
    page: str = ""
    parameters: Mapping[str, str] = field(default_factory=dict)
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def get(self, name: str) -> str | None:
        return self.parameters.get(name) or None

    def choice(self, name: str, options: Mapping[str, str], default: str | None = None) -> str:
        value = self.get(name) or default or next(iter(options))
        if value not in options:
            raise Refusal(
                f"This link has {name}={value}. The choices are: {', '.join(filter(None, options))}."
            )
        return value

    def number(self, name: str, default: float, least: float, most: float) -> float:
        text = self.get(name)
        try:
            value = default if text is None else float(text)
        except ValueError:
            value = float("nan")
        if text is not None and not (isfinite(value) and least <= value <= most):
            raise Refusal(f"This link has {name}={text}. Give a number from {least:g} to {most:g}.")
        return value

    def time(self, name: str) -> datetime | None:
        text = self.get(name)
        try:
            return None if text is None else parse_time(text, lambda: self.zone)
        except ValueError as error:
            raise Refusal(f"The time in '{name}': {error}.") from None

    def ask(
        self,
        query: Callable[Concatenate[Ledger, Scope, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run a query on the chosen hosts and period."""
        return self.snapshot.ask(query, self.scope, *args, **kwargs)

    @cached_property
    def zone(self) -> tzinfo:
        return self.settings.zone()

    @property
    def clusters(self) -> list[str]:
        return self.snapshot.ask(cluster_names)

    @property
    def selected_cluster(self) -> str | None:
        """The cluster of the chosen host or job."""
        return self.get("in") or self.get("cluster")

    def selected_host(self) -> Row:
        return self.snapshot.ask(find_host, self.get("host") or "", self.selected_cluster)

    @property
    def hosts(self) -> str:
        return self.choice("hosts", HOSTS, "all" if self.settings.slo.all_hosts else "gpu")

    @property
    def is_of_every_host(self) -> bool:
        """Whether hosts without a GPU always count here: in what acts, what was read, and one named thing."""
        return self.page in ("exclusions", "data") or any(map(self.get, ("host", "job", "failure")))

    @property
    def team(self) -> dict[str, Any]:
        """The user, account and partition that this page's figures are narrowed to."""
        is_narrowed = self.page == TEAM_PAGE and not self.get("job")
        return {kind: name for kind in TEAMS if is_narrowed and (name := self.get(kind))}

    @cached_property
    def fleet(self) -> Scope:
        """The chosen hosts, over all time."""
        is_gpu_only = self.hosts == "gpu" and not self.is_of_every_host
        fleet = Scope(self.get("cluster"), self.get("pool"), is_gpu_only=is_gpu_only, **self.team)
        self.snapshot.ask(check_scope, fleet)
        return fleet.with_checkpoints(self.settings.advice)

    @cached_property
    def data_span(self) -> tuple[datetime, datetime]:
        first, last = self.snapshot.ask(data_span, self.fleet)
        # An inventory alone has no dates.
        last = last or self.now.replace(minute=0, second=0, microsecond=0)
        return min(first or last, last - timedelta(seconds=1)), last

    @property
    def default_period(self) -> str:
        seconds = self.settings.slo.window.total_seconds()
        return f"{seconds / DAY:.0f}d" if seconds % DAY == 0 else f"{seconds:.0f}s"

    @property
    def period(self) -> str:
        return "custom" if self.get("from") or self.get("to") else self.get("period") or self.default_period

    @cached_property
    def window(self) -> Window:
        """The chosen period. It ends at the newest data; a named one starts no earlier than the oldest."""
        first, last = self.data_span
        if self.period in ("all", "custom"):
            since, until = self.time("from") or first, self.time("to") or last
            if since >= until:
                raise Refusal("The period ends before it starts. Make From earlier than To.")
            return Window(self.period, since, until, since - (until - since))
        window = period_window(self.get("period"), self.settings.slo, last, self.zone)
        if self.period == "last-month":
            return window
        if window.since >= window.until:
            raise Refusal("The period has no length. Choose another.")
        return replace(window, since=max(window.since, first))

    @cached_property
    def scope(self) -> Scope:
        """The chosen hosts and period.

        An end that is the data's own stays open, so that the very first and last records count.
        """
        first, last = self.data_span
        since, until = self.window.since, self.window.until
        return replace(
            self.fleet, since=None if since == first else since, until=None if until == last else until
        )

    @cached_property
    def step_seconds(self) -> int:
        length = (self.window.until - self.window.since).total_seconds()
        return next((step for step in _STEP_SECONDS if length / step <= MOST_STEPS), _STEP_SECONDS[-1])

    @cached_property
    def edges(self) -> list[datetime]:
        """The period cut into steps that begin on the clock, such as at midnight."""
        since, until = self.window.since, self.window.until
        edge = since.astimezone(self.zone).replace(hour=0, minute=0, second=0, microsecond=0)
        inner = set()
        while (edge := edge + timedelta(seconds=self.step_seconds)) < until:
            inner.add(edge.astimezone(UTC))
        return [since, *sorted(edge for edge in inner if edge > since), until]

    def link(self, page: str, **parameters: object) -> str:
        kept = (*SCOPE_PARAMETERS, *(TEAMS if page == self.page == TEAM_PAGE else ()))
        return href(page, {**{name: self.get(name) for name in kept}, **parameters})

    def here(self, **changes: object) -> str:
        return href(self.page, {**self.parameters, **changes})

    def link_into(self, page: str, cluster: str, **parameters: object) -> str:
        """A link to a host or a job, with its cluster, since another may use the same name."""
        return self.link(page, **parameters, **{"in": cluster if len(self.clusters) > 1 else None})

    def host_link(self, row: Mapping[str, Any], column: str = "host") -> str:
        return self.link_into("hosts", row["cluster"], host=row[column])

    def job_link(self, row: Mapping[str, Any]) -> str:
        which = {"attempt": row.get("attempt"), "submitted": row.get("job_submitted_at")}
        return self.link_into("jobs", row["cluster"], job=row["job_id"], **which)

    def failure_link(self, row: Mapping[str, Any]) -> str:
        return self.link("incidents", failure=row.get("failure_id", row.get("shared_event_id")))
