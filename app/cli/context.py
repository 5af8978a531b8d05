"""The ledger and settings that a command works with."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import DEFAULT_LEDGER, LedgerFolder
from gpuledger.models.text.times import parse_time

if TYPE_CHECKING:
    from gpuledger.app.settings.watching import SettingsWatcher
    from gpuledger.models.settings import Settings
    from gpuledger.queries.headlines import Headlines
    from gpuledger.queries.ledger import Ledger
    from gpuledger.queries.scope import Scope

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape sequences in a job name or log line must not reach the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def notify(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A status line on a terminal; nothing under cron."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Working") as status:
        yield lambda text: status.update(Text(printable(text)))


@dataclass
class Workspace:
    ledger_option: Path | None
    config_option: Path | None

    @property
    def local_file(self) -> Path | None:
        """The settings file that the working folder offers. It may be another ledger's."""
        from gpuledger.models.settings import find_settings

        return find_settings(self.ledger_option or DEFAULT_LEDGER)

    @cached_property
    def folder(self) -> Path:
        from gpuledger.models.settings import load_settings

        if self.ledger_option:
            return self.ledger_option
        if self.config_option:
            return self.settings.ledger or DEFAULT_LEDGER
        file = self.local_file
        # A user who may not read the file is answered from the ledger's copy.
        if file and not os.access(file, os.R_OK) and LedgerFolder(DEFAULT_LEDGER).holds_a_ledger():
            return DEFAULT_LEDGER
        return load_settings(file).ledger or DEFAULT_LEDGER

    @cached_property
    def settings(self) -> "Settings":
        settings = self._read_settings()
        for notice in settings.origin.notices if settings.origin else ():
            notify(notice)
        return settings

    def _read_settings(self) -> "Settings":
        from gpuledger.app.settings.choosing import choose_settings, named_settings
        from gpuledger.app.settings.recalling import recall_published

        if self.config_option:
            return named_settings(self.config_option, self.local_file)
        return choose_settings(self.folder, recall_published(self.folder), self.local_file)

    @cached_property
    def watcher(self) -> "SettingsWatcher":
        from gpuledger.app.settings.watching import SettingsWatcher

        first = self.settings
        is_piped = self.config_option and first.origin and not first.origin.file
        return SettingsWatcher(first, (lambda: first) if is_piped else self._read_settings)

    def reload_settings(self) -> None:
        self.settings, problem = self.watcher.current()
        if problem:
            notify(problem)

    def require_settings_file(self) -> None:
        """For a command that reaches servers. The copy has no logins, and may be on any machine."""
        origin = self.settings.origin
        if origin and origin.is_copy and origin.file:
            raise Refusal(
                f"This command needs {origin.file} itself, since the ledger's copy has no logins. "
                "Name the file with --config. If it is lost, `gpuledger settings` prints the copy."
            )

    def open(self) -> "Ledger":
        from gpuledger.app.pipeline.opening import open_ledger

        return open_ledger(self.folder, self.settings, notify)

    def require_ledger(self) -> None:
        """For a command that changes a ledger, damaged or not, and must not start an empty one."""
        if not LedgerFolder(self.folder).holds_a_ledger():
            self.open().close()

    def zone(self, name: str | None = None) -> tzinfo:
        zone = self.settings.zone(name)
        if not (name or self.settings.timezone or "UTC" in str(zone)):
            notify(
                f"Using this machine's time zone, {zone}. Set `timezone` in gpuledger.toml to choose another."
            )
        return zone

    def time(self, text: str | None, flag: str, zone_name: str | None = None) -> datetime | None:
        """A time given on the command line."""
        try:
            return None if text is None else parse_time(text, lambda: self.zone(zone_name))
        except ValueError as error:
            raise Refusal(f"{flag}: {error}. Write it year first.") from None

    def headlines(
        self,
        ledger: "Ledger",
        scope: "Scope",
        period: str | None,
        zone_name: str | None,
        default: Literal["all"] | None = None,
    ) -> "Headlines":
        """A report's period, and its headlines."""
        from gpuledger.queries.headlines import headlines

        period = period or (None if scope.since or scope.until else default)
        return headlines(ledger, scope, self.settings.slo, period, self.settings.zone(zone_name))

    @contextmanager
    def reading(
        self,
        cluster: str | None,
        pool: str | None = None,
        since: str | None = None,
        until: str | None = None,
        zone_name: str | None = None,
        *,
        as_of: str | None = None,
    ) -> "Iterator[tuple[Ledger, Scope]]":
        """The ledger, and the part of it that a report's options select."""
        from gpuledger.queries.scope import Scope, check_scope, simulated_clusters

        end = self.time(as_of, "--as-of", zone_name) or self.time(until, "--to", zone_name)
        scope = Scope(cluster, pool, self.time(since, "--from", zone_name), end)
        scope = replace(scope, is_gpu_only=not self.settings.slo.all_hosts)
        with self.open() as ledger:
            check_scope(ledger, scope)
            if simulated := [name for name in simulated_clusters(ledger) if cluster in (None, name)]:
                notify(f"The data of cluster {', '.join(simulated)} is simulated.")
            horizon = ledger.meta("pruned_before")
            if horizon and (start := scope.since or scope.until) and start < datetime.fromisoformat(horizon):
                notify(f"Retention has deleted the history before {horizon[:10]}, so that time is unknown.")
            yield ledger, scope.with_checkpoints(self.settings.advice)

    @contextmanager
    def reporting(
        self,
        cluster: str | None,
        pool: str | None,
        period: str | None,
        since: str | None,
        until: str | None,
        zone_name: str | None,
        gpu_hosts: bool | None,
        default: Literal["all"] | None = None,
    ) -> "Iterator[tuple[Ledger, Headlines]]":
        """The ledger, and the headlines of the hosts and period that a report's options select."""
        with self.reading(cluster, pool, since, until, zone_name) as (ledger, scope):
            yield (
                ledger,
                self.headlines(ledger, narrowed(ledger, scope, gpu_hosts), period, zone_name, default),
            )


def narrowed(
    ledger: "Ledger",
    scope: "Scope",
    gpu_hosts: bool | None,
    user: str | None = None,
    account: str | None = None,
    partition: str | None = None,
) -> "Scope":
    """The scope with a report's choice of hosts and team. It says which hosts are left out."""
    from gpuledger.queries.scope import check_scope, is_without_gpus

    scope = replace(scope, user=user, account=account, partition=partition)
    if gpu_hosts is not None:
        scope = replace(scope, is_gpu_only=gpu_hosts)
    if scope.team:
        check_scope(ledger, scope)
    if is_without_gpus(ledger, scope):
        raise Refusal("None of these hosts has a GPU, and reports count GPU hosts. Add --all-hosts.")
    notify_left_out(ledger, scope)
    return scope


def settings_for_hosts(settings: "Settings", gpu_hosts: bool | None) -> "Settings":
    """The settings with the command's choice of hosts, for alerts and metrics, which go by them."""
    all_hosts = settings.slo.all_hosts if gpu_hosts is None else not gpu_hosts
    return settings.model_copy(update={"slo": settings.slo.model_copy(update={"all_hosts": all_hosts})})


def notify_left_out(ledger: "Ledger", scope: "Scope") -> None:
    from gpuledger.queries.scope import hosts_left_out

    if left_out := hosts_left_out(ledger, scope):
        notify(f"Hosts without a GPU are left out ({len(left_out):,}). --all-hosts counts them.")


def workspace_of(context: typer.Context) -> Workspace:
    workspace: Workspace = context.obj
    return workspace
