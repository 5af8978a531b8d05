"""Runs a site's commands. Each hook is on disk in the audit trail before it starts, so none runs twice."""

import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from shutil import which

from gpuledger.app.actions.apply import Action, Scheduler, Step
from gpuledger.app.actions.audit import Trail
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.listing import ExclusionList
from gpuledger.models.exports.names import is_accepted
from gpuledger.models.settings import Settings
from gpuledger.models.settings.hooks import PLACEHOLDER
from gpuledger.models.text.durations import format_duration
from gpuledger.queries.advice.hook_runs import HookRun
from gpuledger.queries.ledger import Ledger


@dataclass(frozen=True)
class Round:
    """One run of `apply` on one cluster."""

    ledger: Ledger
    scheduler: Scheduler
    settings: Settings
    listing: ExclusionList

    def step(self, host: str, action: Action, outcome: str, reason: str) -> Step:
        return Step(self.scheduler.name, self.scheduler.cluster, host, action, outcome, reason)

    def log(self, trail: Trail, run: HookRun, action: Action, reason: str) -> Step:
        step = self.step(run.host, action, run.outcome, reason)
        trail.record(self.listing, self.scheduler.name, [asdict(step) | {"hook": run}])
        return step

    def command(self, template: list[str], **values: str) -> "Command":
        """The command with its placeholders filled. Refuses one that could not start."""
        values |= {"cluster": self.scheduler.cluster}
        origin = self.settings.origin
        folder = origin.file.parent if origin and origin.file else Path.cwd()
        if not which(folder / template[0] if os.sep in template[0] else template[0]):
            raise Refusal("Its program is not found, or may not be run. Check the command's first item.")
        used = {name for word in template for name in PLACEHOLDER.findall(word)}
        # ssh hands its arguments to a shell, and any program takes a leading dash for an option.
        for name in sorted(used):
            if not all(is_accepted(part, "any") for part in values[name].replace("+", "/").split("/")):
                raise Refusal(f"The {name} has no plain name, so it is given to no command.")
        return Command([PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in template], folder)


@dataclass(frozen=True, repr=False)
class Command:
    words: list[str]
    folder: Path

    def run(self, timeout: timedelta) -> None:
        """Refuses unless it exits with 0. Its output is dropped, since it may repeat a secret."""
        quiet = subprocess.DEVNULL
        try:
            process = subprocess.Popen(
                self.words, cwd=self.folder, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
            )
        except (OSError, ValueError):
            raise Refusal("Its program could not be started.") from None
        try:
            status = process.wait(timeout.total_seconds())
        except subprocess.TimeoutExpired:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(5)
            raise Refusal(f"It was stopped after {format_duration(timeout.total_seconds())}.") from None
        if status:
            raise Refusal(f"It exited with {status}.")
