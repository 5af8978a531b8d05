"""What to do now about hosts that gave a warning, and about the jobs on them."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from gpuledger.models.settings.advice import AdviceSettings
from gpuledger.queries.advice.flags import Flag, open_flags
from gpuledger.queries.advice.moves import Move, job_moves
from gpuledger.queries.advice.scatter import Scatter, scattered_gpus
from gpuledger.queries.browse.fleet import observed_subjects
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.warning_time import HORIZON
from gpuledger.queries.scope import Scope, data_span

__all__ = ["Advice", "Flag", "Move", "Scatter", "advise", "open_flags"]


@dataclass(frozen=True)
class Advice:
    as_of: datetime
    flags: list[Flag]
    moves: list[Move]
    scatter: list[Scatter]
    # Whether any source could have shown a warning that is still open.
    are_warnings_known: bool
    are_jobs_known: bool


def advise(ledger: Ledger, scope: Scope, settings: AdviceSettings) -> Advice:
    """What to do about flagged hosts and the jobs on them.

    As of `scope.until`, or else of the newest data. It learns from all history before that.
    """
    now = data_span(ledger, scope)[1] or datetime.now(UTC)
    scope = replace(scope, since=None, until=now)
    flags = open_flags(ledger, scope, settings, now)
    moves = job_moves(ledger, scope, settings, flags, now)
    seen = observed_subjects(ledger, replace(scope, since=now - HORIZON))
    are_warnings_known = bool(flags or seen & {"kernel", "metrics"})
    return Advice(
        now, flags, moves, scattered_gpus(ledger, scope), are_warnings_known, bool(moves or "jobs" in seen)
    )
