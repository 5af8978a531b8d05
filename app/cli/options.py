"""Options that several commands share."""

from typing import Annotated, Literal

import typer

from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import parse_duration

OutputFormat = Literal["table", "json", "csv"]

Format = Annotated[OutputFormat, typer.Option("--format", help="How to print the result.")]
Cluster = Annotated[str | None, typer.Option("--cluster", help="Only this cluster.")]
Pool = Annotated[str | None, typer.Option("--pool", help="Only the hosts of this pool.")]
Period = Annotated[
    str | None,
    typer.Option(help="A length such as 7d, or month, last-month or all; the objectives' window if unset."),
]
PeriodOrAll = Annotated[
    str | None, typer.Option(help="A length such as 7d, or month, last-month or all; all if unset.")
]
Since = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="Start; with only --to, the oldest data.")
]
Until = Annotated[
    str | None, typer.Option("--to", metavar="TIME", help="End, excluded; the newest data if unset.")
]
AsOf = Annotated[str | None, typer.Option("--as-of", metavar="TIME", help="Use only what was known then.")]
Zone = Annotated[str | None, typer.Option("--tz", help="The zone of times given without one.")]
By = Annotated[
    Literal["cluster", "pool", "model", "driver", "rack"] | None,
    typer.Option("--by", help="One row for each."),
]
ByFault = Annotated[
    Literal["family", "cluster", "pool", "model", "driver", "rack"],
    typer.Option("--by", help="One row for each."),
]
GpuOnly = Annotated[
    bool | None,
    typer.Option(
        "--gpu-hosts/--all-hosts", help="Leave out hosts known to have no GPU (the default), or count them."
    ),
]
User = Annotated[str | None, typer.Option("--user", help="Only this user's jobs.")]
Account = Annotated[str | None, typer.Option("--account", help="Only the jobs of this account or namespace.")]
Partition = Annotated[
    str | None, typer.Option("--partition", help="Only the jobs of this partition or queue.")
]
Limit = Annotated[int, typer.Option("--limit", min=1, help="How many rows to list.")]
WorkloadClass = Annotated[
    str | None, typer.Option("--class", metavar="NAME", help="Use the policy of [exclusion.classes.NAME].")
]
MaxAge = Annotated[
    str | None, typer.Option("--max-age", metavar="DURATION", help="Refuse data that is older, such as 2h.")
]


def seconds_in(length: str, flag: str) -> float:
    try:
        return parse_duration(length).total_seconds()
    except ValueError as error:
        raise Refusal(f"{flag}: {error}.") from None
