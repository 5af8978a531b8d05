"""One record with a wrong time is rejected if it is impossible, and stretches no coverage either way."""

from datetime import UTC, datetime

import pytest

FORMS = {
    "sacct": ("JobID|State|Submit|Start|End\n", "{0}|FAILED|{1}T10:00:00|{1}T10:00:00|{1}T11:00:00\n"),
    "slurm-events": ("NodeName|TimeStart|TimeEnd|State|Reason\n", "n{0}|{1}T10:00:00|{1}T11:00:00|DOWN|x\n"),
    "slurmctld": ("", "[{1}T10:00:00.000] update_node: node n{0} state set to DRAINING\n"),
}
NOW = datetime(2026, 12, 1, tzinfo=UTC)


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize(
    ("stray", "fault"),
    [
        ("1980-01-01", "before 1990"),
        ("2036-02-07", "in the future"),
        ("2016-03-01", None),
        ("2026-11-07", None),
    ],
)
def test_a_stray_stretches_no_coverage(reader, kind, stray, fault):
    header, line = FORMS[kind]
    days = [*(f"2026-03-{day:02}" for day in range(1, 13)), stray]
    landing = reader.read(kind, header + "".join(line.format(*each) for each in enumerate(days, 1)), now=NOW)
    assert [fault in reject["reason"] for reject in landing.rejects] == [True] * bool(fault)
    assert reader.rows("coverage", "started_at::date::varchar, ended_at::date::varchar") == [
        (days[0], days[-2])
    ]


@pytest.mark.parametrize("start", ["1970-01-01T00:00:01", "1969-12-31T16:00:00"])
def test_a_job_that_started_at_the_epoch_is_rejected_for_that(reader, start):
    line = f"2|FAILED|2026-03-02T10:00:00|{start}|2026-03-02T14:00:00\n"
    landing = reader.read("sacct", FORMS["sacct"][0] + FORMS["sacct"][1].format(1, "2026-03-02") + line)
    assert [reject["reason"] for reject in landing.rejects] == ["its Start is before 1990"]
    assert reader.attempts("job_id") == [("1",)]


def test_a_forecast_of_a_jobs_start_or_end_is_no_wrong_time(reader):
    rows = "1|RUNNING|{0}|{0}|{1}\n2|PENDING|{0}|{1}|Unknown\n".format(
        "2026-11-30T10:00:00", "2026-12-09T10:00:00"
    )
    assert not reader.read("sacct", FORMS["sacct"][0] + rows, now=NOW).rejects
    assert reader.rows("slurm_provisional_attempts", "job_id, ended_at") == [("1", None), ("2", None)]
