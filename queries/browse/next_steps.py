"""What to load or run to settle a verdict that the evidence leaves open."""

import shlex

from gpuledger.models.fleet.hostlist import compress
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row

_KILL_SIGNALS = (9, 15)


def next_steps(ledger: Ledger, attempt: Row, hosts_without_logs: list[str]) -> list[str]:
    """The most telling first. None for a verdict that is not in doubt."""
    if attempt["confidence"] != "low":
        return []
    lines = ledger.rows(
        "select distinct kind from job_errors where attempt_id = $id and kind != 'checkpoint_saved'",
        id=attempt["attempt_id"],
    )
    kinds = {line["kind"] for line in lines}
    job, cluster = shlex.quote(attempt["job_id"]), f"--cluster {shlex.quote(attempt['cluster'])}"
    is_slurm, steps = attempt["scheduler"] == "slurm", []
    if not kinds:
        load = f"gpuledger ingest job-logs {'FILE' if is_slurm else '-'} --job {job} {cluster}"
        steps.append(
            "No error line of its output is on record. If you have not, load it: "
            f"`{'' if is_slurm else _pod_log_command(ledger, attempt) + ' | '}{load}`."
        )
    if hosts_without_logs:
        steps.append(
            f"Load the kernel log of {compress(hosts_without_logs)}: "
            f"`ssh HOST journalctl _TRANSPORT=kernel -o json | gpuledger ingest kernel - {cluster}`"
            + ("." if is_slurm else f", or `gpuledger ingest loki URL {cluster}`.")
        )
    was_killed = attempt["exit_signal"] in _KILL_SIGNALS or (attempt["exit_code"] or 0) - 128 in _KILL_SIGNALS
    if is_slurm and (was_killed or attempt["state"] == "NODE_FAIL"):
        steps.append(
            "Load its steps and the controller's log, which can show what ended it: "
            "`gpuledger ingest sacct` without `-X`, and `gpuledger ingest slurmctld`."
        )
    if "unrecognised" in kinds and attempt["rule"] == "ambiguous_output":
        steps.append(
            "If you know what its error means, add a `[[signature]]` to the settings and load it again."
        )
    is_distributed = len(attempt["hosts"] or []) > 1 and "NCCL WARN" not in (attempt["evidence"] or "")
    if attempt["rule"] in ("ambiguous_output", "possible_hang") and is_distributed:
        steps.append("Run it with `NCCL_DEBUG=WARN`, so that the first rank to fail says why.")
    if attempt["culprit_host"]:
        steps.append(f"Test {attempt['culprit_host']}, such as with `dcgmi diag -r 3`.")
    else:
        steps.append(
            "Run it on other hosts. If it fails alike, look at the program; if not, test these hosts."
        )
    return [*steps, f"Record what you find: `gpuledger override {job} {cluster} --cause CAUSE --note TEXT`."]


def _pod_log_command(ledger: Ledger, attempt: Row) -> str:
    rows = ledger.rows(
        "select distinct split_part(pod, '/', 2) as name from placements where attempt_id = $id",
        id=attempt["attempt_id"],
    )
    pod = rows[0]["name"] if len(rows) == 1 else "POD"
    return shlex.join(["kubectl", "logs", "--timestamps", "-n", attempt["account"] or "NAMESPACE", pod])
