"""What to do next for each faulty host, what `apply` ran, and which step really fixes which fault."""

from markupsafe import Markup

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import SIGNALS
from gpuledger.dashboards.kit.markup import badge, heading
from gpuledger.dashboards.kit.parts import SAMPLE, as_rows, filter_note
from gpuledger.dashboards.kit.table import Column, Table, interval_column
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import family_name, fault_name, percent
from gpuledger.models.text.tabular import Row
from gpuledger.queries.advice.fixes import fixes, repair_trials
from gpuledger.queries.advice.hook_runs import CHECKPOINT, HOLD, hook_runs
from gpuledger.queries.advice.remediation import next_steps
from gpuledger.queries.browse.fleet import hosts_in_service

_HOOKS = {CHECKPOINT: "asked a job to checkpoint", HOLD: "held for an RMA"}
_OUTCOMES = {"started": badge("no end seen", "warn"), "ran": Markup("ran"), "failed": badge("failed", "bad")}


def section(view: View) -> Blocks:
    yield heading(
        "The next step for each host",
        "Reboot, power cycle, rebuild, RMA: one rung up for each step that was seen or stated, and failed.",
    )
    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        Column("step", "Next step"),
        Column("is_due", "When", describe=_when),
        Column("tried", blank="nothing seen"),
        "family", "faults", "last_fault_at", "why",
    ]  # fmt: skip
    rows = sorted(as_rows(view.ask(next_steps)), key=lambda row: not row["is_due"])
    yield Table("repairs", rows, columns, SIGNALS.none(view, "fault that needs a repair"), 15)
    yield from _fixes(view)
    yield from _hooks(view)


def _when(row: Row) -> str:
    if row["is_due"]:
        return badge("now", "bad")
    return "if the last step fails" if row["is_unresolved"] else "if it returns"


def _held(row: Row) -> str:
    return f"{percent(row['held_share'])} of {row['judged']:,}"


def _fixes(view: View) -> Blocks:
    def behind(row: Row) -> str:
        return view.link("hosts", view="repairs", family=row["group"], step=row["step"]) + "#trials"

    trials = view.ask(repair_trials)
    yield heading(
        "Which step fixes which fault?",
        "A step held if 7 days in service followed without the fault. "
        "The share leaves out steps that are unproven or under 7 days old.",
    )
    columns: list[Column | str] = [
        Column("group", "Family", show=family_name),
        "step",
        Column("tried", target=behind),
        "held", "came_back", "unproven",
        Column("held_share", "Share that held", blank="unknown", describe=_held),
        interval_column("held_share_low", "held_share_high", percent),
        SAMPLE,
    ]  # fmt: skip
    yield Table("fixes", as_rows(fixes(trials)), columns, SIGNALS.none(view, "repair step"), 15)
    filters = {name: view.get(name) for name in ("family", "step")}
    if any(filters.values()):
        yield heading("Each time that it was tried")
        yield from filter_note(view, filters)
        rows = [
            row for row in as_rows(trials) if all(each in (None, row[name]) for name, each in filters.items())
        ]
        columns = [
            Column("host", target=view.host_link),
            "done_at", "result", Column("came_back_at", "Fault back"),
            Column("follow_up_seconds", "Watched in service for"),
        ]  # fmt: skip
        yield Table("trials", rows, columns)


def _subject(row: Row) -> str:
    return "its running job" if row["step"] == CHECKPOINT else fault_name(row["subject"])


def _hooks(view: View) -> Blocks:
    # The trail is a file beside the snapshot, so the answer is not kept. It can be newer than the data.
    runs = [
        each
        for each in reversed(hook_runs(view.snapshot.ledger.folder.root))
        if view.window.since <= each.started_at
        and not (view.scope.until and view.scope.until <= each.started_at)
    ]
    chosen = view.ask(hosts_in_service) if runs else set()
    columns: list[Column | str] = [
        Column("started_at", "Time"),
        Column("host", target=view.host_link),
        Column("step", "What", show=lambda step: _HOOKS.get(step, step)),
        Column("subject", "For", describe=_subject),
        Column("outcome", show=lambda outcome: _OUTCOMES[outcome]),
    ]
    if rows := as_rows(each for each in runs if (each.cluster, each.host) in chosen):
        yield heading("What apply ran", "Your repair commands and checkpoint requests, newest first.")
        yield Table("hooks", rows, columns)
