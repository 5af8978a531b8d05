"""What was read, rejected or is missing: all that `gpuledger doctor` knows."""

from collections import Counter
from collections.abc import Sequence

from gpuledger.dashboards.kit.blocks import Blocks, Code
from gpuledger.dashboards.kit.corrections import changes_table
from gpuledger.dashboards.kit.markup import Card, Tone, answer, badge, cards, heading, prose
from gpuledger.dashboards.kit.parts import as_rows, evidence_table, filter_note, view_tabs
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.models.text.tabular import Row, counted
from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.doctor import Checkup, checkup
from gpuledger.queries.doctor.sources import rejected_records

TABS = {
    "answers": "What can be answered",
    "sources": "Sources",
    "problems": "Problems",
    "corrections": "Corrections",
}
_TONES: dict[str, Tone] = {"yes": "good", "ok": "good", "no": "bad", "failed": "bad"}
_SUBJECTS = {
    "state": "Host states",
    "drains": "Drain requests",
    "jobs": "Jobs",
    "kernel": "Kernel logs",
    "journal": "System logs",
    "metrics": "GPU metrics",
}
# A plain "yes" would read as the answer to the question itself.
_CAN_TELL = {"yes": "can tell", "partly": "can partly tell", "no": "cannot tell"}
_LABELS = {
    "undatable": "Without a time",
    "hostless": "Without a host",
    "subject": "Kind of thing",
    "read_at": "Tried",
}


def _status(word: str) -> str:
    return badge(word, _TONES.get(word, "warn"))


def page(view: View) -> Blocks:
    found = view.snapshot.ask(checkup, view.now.replace(second=0, microsecond=0), view.get("cluster"))
    tab = view.choice("view", TABS)
    statuses = Counter(each.status for each in found.sources)
    answered = sum(each.answerable == "yes" for each in found.questions)
    yield answer(
        f"The data answers {answered} of {counted(len(found.questions), 'question')} in full."
        if found.questions
        else "No host or job has been loaded yet.",
        "This page is about the whole record, whatever the period and the pool.",
    )
    sources, problems = view.link("data", view="sources"), view.link("data", view="problems")
    rejected = sum(each.records for each in found.reject_reasons)
    yield cards(
        Card("Sources", f"{len(found.sources):,}", "Files and servers that were read.", sources),
        Card(
            "Failed",
            f"{statuses['failed']:,}",
            "Sources whose last reading failed.",
            problems + "#failed_sources" * bool(statuses["failed"]),
        ),
        Card(
            "Stale",
            f"{statuses['stale']:,}",
            "Live sources that were not read lately.",
            view.link("data", view="sources", status="stale"),
        ),
        Card(
            "Rejected records",
            f"{rejected:,}",
            "They could not be read.",
            problems + "#reject_reasons" * bool(rejected),
        ),
    )
    yield view_tabs(view, TABS, tab)
    if tab == "answers":
        yield from _answers(found)
    elif tab == "corrections":
        yield heading(
            "Who changed what", "Corrections, settings, exclusion lists and what `apply` did. Newest first."
        )
        yield changes_table(view, view.get("cluster"), lambda _: True)
    else:
        yield from {"sources": _sources, "problems": _problems}[tab](view, found)


def _answers(found: Checkup) -> Blocks:
    rows = sorted(as_rows(found.questions), key=lambda row: ("no", "partly", "yes").index(row["answerable"]))
    columns: list[Column | str] = [
        "question",
        Column("answerable", "The data", show=lambda word: badge(_CAN_TELL[word], _TONES.get(word, "warn"))),
        Column("lacking", "What is missing"),
        Column("fix", "How to get it", show=prose),
    ]
    yield Table("questions", rows, columns, "None yet.", 16)
    yield heading("What could be seen", "Outside these spans, silence means unknown and not healthy.")
    columns = [
        Column("subject", show=lambda name: _SUBJECTS.get(name, name)),
        "hosts",
        Column("first_at", "From"),
        Column("last_at", "To"),
        "age_seconds", "gaps", "longest_gap_seconds", "hosts_with_gaps",
    ]  # fmt: skip
    yield Table("coverage", as_rows(found.coverage), columns, "Nothing yet.")


def _sources(view: View, found: Checkup) -> Blocks:
    status = view.choice("status", dict.fromkeys(("", "failed", "stale", "rejects", "ok"), ""))
    yield heading(
        "Sources, as last read", "For a live source or a growing log, Read and Kept are of the new part."
    )
    yield from filter_note(view, {"status": status})
    rejected: Counter[tuple[str, str, str]] = Counter()
    for each in found.reject_reasons:
        rejected[each.cluster, each.kind, each.source] += each.records
    rows = [
        {**row, "records_rejected": rejected.pop((row["cluster"], row["kind"], row["source"]), 0)}
        for row in as_rows(found.sources)
        if status in ("", row["status"])
    ]
    columns: list[Column | str] = [
        "source", "kind",
        Column("status", show=_status),
        Column("records_read", "Read"),
        Column("rows_kept", "Kept"),
        Column("records_rejected", "Rejected"),
        Column("last_at", "Newest record"),
        Column("read_at", "Last read"),
    ]  # fmt: skip
    yield Table(
        "sources", rows, columns, "No source has that status." if status else "Nothing has been read yet.", 25
    )


def _problems(view: View, found: Checkup) -> Blocks:
    notices = Counter((each.kind, text) for each in found.sources for text in each.notices)
    findings: list[tuple[str, str, Sequence[Row], Sequence[str]]] = [
        (
            "Failed sources",
            "Nothing of that reading was loaded.",
            as_rows(each for each in found.sources if each.error),
            ("source", "read_at", "error"),
        ),
        (
            "Reject reasons",
            "",
            as_rows(found.reject_reasons),
            ("source", "records", "first_line", "reason"),
        ),
        (
            "Events with no time or host",
            "Load them again with `--boot-time`, `--year` or `--host`.",
            as_rows(found.unplaced_events),
            ("source", "undatable", "hostless"),
        ),
        (
            "Hosts that no scheduler or inventory lists",
            "Join them with `[aliases]` or `--cluster`.",
            as_rows(found.unjoined_hosts),
            ("host", "spellings"),
        ),
        (
            "Metrics not collected",
            "Add them to the exporter's list.",
            as_rows(found.missing_metrics),
            ("exporter", "metric", "name"),
        ),
        (
            "Not recognised",
            "No rule knows these, so they count neither as a fault nor as a sign of health.",
            as_rows(found.unrecognised),
            ("subject", "wording", "records"),
        ),
        (
            "Notices",
            "What the readers assumed.",
            [{"kind": kind, "sources": count, "notice": text} for (kind, text), count in notices.items()],
            ("kind", "sources", "notice"),
        ),
    ]
    for title, caption, rows, columns in findings:
        if rows:
            yield heading(title, caption)
            key = "_".join(title.lower().split()[:5])
            yield Table(key, rows, [Column(name, _LABELS.get(name)) for name in columns])
    if found.reject_reasons:
        yield heading("Rejected records")
        records = view.snapshot.ask(rejected_records, view.get("cluster"), MOST_ROWS)
        yield evidence_table("rejects", records, ["reason"], "The `rejects` view has them.")
    if found.unknown_reasons:
        yield heading(
            "Reasons that no rule knew",
            "Paste a rule into `gpuledger.toml`, say what the reason means, and run `gpuledger rebuild`.",
        )
        yield Table("reasons", as_rows(found.unknown_reasons), ("example", "records", "hosts", "wordings"))
        yield Code("\n\n".join(each.rule for each in found.unknown_reasons))
    elif not any(rows for _, _, rows, _ in findings):
        yield heading("No problem was found in what was read", "The first tab says what has not been loaded.")
