"""What a failed attempt loses: its work since the last checkpoint, and the restart."""

from gpuledger.models.text.durations import format_duration
from gpuledger.queries.scope import Scope


def lost_seconds(run: str, unsaved: str) -> str:
    """SQL for the loss of a run of so many seconds, of which `unsaved` follow its last checkpoint on record.

    With none on record, the end comes halfway between two, unless it came before the first.
    A run includes its own start, so it never loses more than its length.
    """
    assumed = f"$checkpoint_seconds / if({run} > $checkpoint_seconds, 2, 1)"
    return f"if({run} >= 0, least({run}, $restart_seconds + coalesce({unsaved}, {assumed})), null)"


_LOST = lost_seconds("seconds_between(started_at, ended_at)", "seconds_between(saved_at, ended_at)")
# `jobs` with each attempt's loss.
JOBS = f"""(
    select *,
        if(outcome = 'failed', {_LOST}, null) as lost_seconds,
        gpus * lost_seconds / 3600 as lost_gpu_hours,
        if(outcome = 'failed', gpu_hours, null) as failed_gpu_hours,
        -- A run that is shorter than a restart is lost whole, whatever it saved.
        coalesce(saved_at is null and lost_seconds > $restart_seconds, false) as is_loss_assumed
    from jobs
)"""
LOSS_COLUMNS = "lost_gpu_hours, is_loss_assumed, failed_gpu_hours"


def assumption_note(scope: Scope, assumed: float | None, lost: float | None) -> str:
    """How much of the lost work rests on the site's checkpoint interval. Empty if none does."""
    if not assumed or not lost:
        return ""
    part = "All" if assumed > 0.995 * lost else f"{max(assumed / lost, 0.01):.0%}"
    return (
        f"{part} of the lost work is assumed, from a checkpoint every "
        f"{format_duration(scope.checkpoint_seconds)} (`checkpoint_every` under `[advice]`). "
        "To measure it, load job output with `gpuledger ingest job-logs FOLDER`."
    )
