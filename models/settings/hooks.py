"""`[checkpoint]` and `[repair]`: what `apply` may do besides draining. All of it is off until it is set."""

import re
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gpuledger.models.settings.base import Duration, Section
from gpuledger.models.settings.secrets import Secret

# `${name}` is left to whatever the command starts.
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
Timeout = Annotated[Duration, Field(gt=timedelta(0), le=timedelta(days=1))]


def _taking(needed: str, *others: str) -> AfterValidator:
    """The messages quote nothing of the command, which may hold a password."""

    def check(command: list[str]) -> list[str]:
        used = {name for word in command for name in PLACEHOLDER.findall(word)}
        if used - {needed, *others}:
            raise ValueError(f"its placeholders can only be {{{'}, {'.join((needed, *others))}}}")
        if command and needed not in used:
            raise ValueError(f"it needs {{{needed}}}, or it cannot know what to act on")
        if command and PLACEHOLDER.search(command[0]):
            raise ValueError("its first item is the program alone; give each argument as an item")
        return command

    return AfterValidator(check)


RepairCommand = Annotated[list[str], _taking("host", "cluster", "family"), Secret.VALUE]


class CheckpointSettings(Section):
    signal: Literal["USR1", "USR2", "HUP", "INT", "TERM", "URG"] | None = None
    # Steps alone are Slurm's default too: a batch script that sets no trap would die of the signal.
    signal_to: Literal["steps", "batch", "all"] = "steps"
    annotate: bool = False
    command: Annotated[list[str], _taking("job", "host", "cluster"), Secret.VALUE] = Field(
        default=[], repr=False
    )
    # The drain waits for the command.
    timeout: Timeout = timedelta(seconds=30)
    # If given, only their jobs are asked.
    partitions: list[str] = []
    accounts: list[str] = []

    @property
    def is_on(self) -> bool:
        return bool(self.signal or self.annotate or self.command)


class RepairSettings(Section):
    reboot: RepairCommand = Field(default=[], repr=False)
    power_cycle: RepairCommand = Field(default=[], repr=False)
    rebuild: RepairCommand = Field(default=[], repr=False)
    rma: RepairCommand = Field(default=[], repr=False)
    timeout: Timeout = timedelta(minutes=10)
    # How long a step may go on after its command has returned.
    settle: Timeout = timedelta(minutes=30)
    hosts_at_once: int = Field(default=1, ge=1)
    # Unset, it follows the size of the cluster.
    hosts_per_day: int | None = Field(default=None, ge=0)
    require_probe: bool = True

    @property
    def is_on(self) -> bool:
        return bool(self.reboot or self.power_cycle or self.rebuild or self.rma)

    def command_for(self, step: str) -> list[str]:
        command: list[str] = getattr(self, step.lower().replace(" ", "_"))
        return command
