"""The ledger and settings that a command works with."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gpuledger.models.errors import Refusal
from gpuledger.models.text.times import parse_time, zone_named

if TYPE_CHECKING:
    from gpuledger.models.settings import Settings
    from gpuledger.queries.ledger import Ledger
    from gpuledger.queries.scope import Scope

DEFAULT_LEDGER = Path("ledger")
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

    @cached_property
    def settings_file(self) -> Path | None:
        from gpuledger.models.settings import find_settings

        return self.config_option or find_settings(self.ledger_option or DEFAULT_LEDGER)

    @cached_property
    def settings(self) -> "Settings":
        from gpuledger.models.settings import load_settings

        return load_settings(self.settings_file)

    @property
    def folder(self) -> Path:
        return self.ledger_option or self.settings.ledger or DEFAULT_LEDGER

    def open(self) -> "Ledger":
        from gpuledger.app.pipeline.opening import open_ledger

        return open_ledger(self.folder, self.settings, notify)

    def require_ledger(self) -> None:
        """For a command that changes a ledger, damaged or not, and must not start an empty one."""
        from gpuledger.models.ledger.storage import LedgerFolder

        if not LedgerFolder(self.folder).holds_a_ledger():
            self.open().close()

    def zone(self, name: str | None = None) -> tzinfo:
        if name := name or self.settings.timezone:
            return zone_named(name)
        from tzlocal import get_localzone

        zone = get_localzone()
        if "UTC" not in str(zone):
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
        with self.open() as ledger:
            check_scope(ledger, scope)
            if simulated := [name for name in simulated_clusters(ledger) if cluster in (None, name)]:
                notify(f"The data of cluster {', '.join(simulated)} is simulated.")
            horizon = ledger.meta("pruned_before")
            if horizon and (start := scope.since or scope.until) and start < datetime.fromisoformat(horizon):
                notify(f"Retention has deleted the history before {horizon[:10]}, so that time is unknown.")
            yield ledger, scope


def workspace_of(context: typer.Context) -> Workspace:
    workspace: Workspace = context.obj
    return workspace
