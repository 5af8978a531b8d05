"""Envelopes, bodies, dates and copies beyond the cases. One ledger holds them all."""

import gzip
import json
from datetime import UTC, datetime

import pytest

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.sources import recognise
from gpuledger.models.errors import Refusal
from tests.ingest.kernel.support import UUID, XID, events, load
from tests.ingest.tables import is_recognised
from tests.support import FIXTURES, Site, at

NOON = at(hours=12)
SYSLOG = "Mar  2 12:00:00 n1 kernel: "
XID43 = "NVRM: Xid (PCI:0000:3b:00): 43, pid=1, name=a, Ch 00000008"
NAMING = f"NVRM: GPU at PCI:0000:3b:00: {UUID}"
BERLIN = {"timezone": "Europe/Berlin", "year": 2025}


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def journal(message=XID, seconds=0, **fields):
    stamp = str(int(NOON.timestamp() + seconds) * 10**6)
    record = {"__REALTIME_TIMESTAMP": stamp, "_HOSTNAME": "n1", "_TRANSPORT": "kernel", "MESSAGE": message}
    return json.dumps({**record, **fields}) + "\n"


def syslog(*lines):
    """Lines given as (stamp, body)."""
    return "".join(f"{stamp} n1 kernel: {body}\n" for stamp, body in lines)


# The text before an Xid, and the host, time and uptime that it gives.
PREFIXES = {
    "[  130.456250] [   T1946] ": (None, None, 130.45625),
    "<4>[ 1843.308145] ": (None, None, 1843.308145),
    "kern  :warn  : [Mon Mar  2 12:00:00 2026] ": (None, NOON, None),
    "[Mar 2 12:00] ": (None, NOON, None),
    "[12345.678901 <    0.321100>] ": (None, None, 12345.678901),
    "[Mon Mar  2 12:00:00 2026 <    0.321100>] ": (None, NOON, None),
    "[    4.483244] kernel: ": (None, None, 4.483244),
    "[    4.483244] n1 kernel: ": ("n1", None, 4.483244),
    SYSLOG.replace(" ", "\xa0"): ("n1", NOON, None),
    "kernel[851]: ": (None, None, None),
    "Mon 2026-03-02 13:00:00 CET n1 kernel: ": ("n1", NOON, None),
    "Mar 02 12:00:00.000000 n1 kernel: ": ("n1", NOON, None),
    "1772452800.000000 n1 kernel: ": ("n1", NOON, None),
    "2026-03-02 12:00:00 n1 kernel: ": ("n1", NOON, None),
    "<4>Mar  2 12:00:00 n1 kernel: ": ("n1", NOON, None),
    "Mar  2 12:00:00 n1 kern.warning kernel: ": ("n1", NOON, None),
    "192.0.2.11: kern: warning: [2026-03-02T12:00:00.000000981Z]: ": ("192.0.2.11", NOON, None),
    "n2: Mar  2 12:00:00 localhost kernel: [5.000001] ": ("n2", NOON, 5.000001),
    "n2: 4,3964,206764307,-;": ("n2", None, 206.764307),
    "n2: ": ("n2", None, None),
    "n2 | CHANGED | rc=0 >>\n[7.000000] ": ("n2", None, 7),
    f"/var/log/kern.log.1:{SYSLOG}": ("n1", NOON, None),
    f"\0\0\0{SYSLOG}": ("n1", NOON, None),
    "[lun. mars  2 12:00:00 2026] ": (None, NOON, None),
    "[mar  3 mar 2026, 12:00:00] ": (None, at(days=1, hours=12), None),
    "[2026年03月02日 星期一 12:00:00] ": (None, NOON, None),
    "xyzzy 02 12:00:00 n1 kernel: ": ("n1", None, None),
    "Feb 29 12:00:00 n1 kernel: ": ("n1", None, None),
    "02/03/26 12h00 n1 kernel: [9.500000] ": ("n1", None, 9.5),
}
BODIES = {
    "Out of memory: Kill process 7 (a b) score 9 or sacrifice child\nKilled process 7 (a b) total": (
        "oom_kill",
        None,
    ),
    "mce: [Hardware Error]: Machine check events logged\n"
    "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 4: b200000000070005": ("mce", "uncorrected"),
    "EDAC MC0: 2 UE memory read error on DIMM#0": ("edac", "uncorrected"),
    "{3}[Hardware Error]: event severity: fatal": ("apei", "fatal"),
    "nvidia 0000:3b:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=x": ("aer", "nonfatal"),
    "mlx5_core 0000:ab:00.0 mlx5_5: Port: 1 Link DOWN": ("link_down", None),
    "mlx5_core 0000:ab:00.0: Port module event[error]: module 0, Cable error, High Temp": (
        "nic_module",
        None,
    ),
    "watchdog: BUG: soft lockup - CPU#6 stuck for 48s! [trainer:4101]": ("lockup", None),
    "INFO: task x:4101 blocked for more than 120 seconds.": ("hang", None),
    "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.": ("fallen_off_bus", None),
    "NVRM: The NVIDIA GPU 0000:3b:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\n"
    "NVRM: fallen off the bus and is not responding to commands.": ("fallen_off_bus", None),
    "NVRM: API mismatch: the client has the version 535.54.03, but#012NVRM: this kernel module has the "
    "version 530.30.02.  Please": ("driver_mismatch", None),
    "nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 12028, Non-fatal, Link 3 egress (First)": (
        "sxid",
        "nonfatal",
    ),
    "nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Severity 1 Engine instance 37\n"
    "nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Data {0x1}": ("sxid", None),
}
LOGS = {
    **{f"prefix {n}": [f"{prefix}{XID}\n"] for n, prefix in enumerate(PREFIXES)},
    **{
        f"body {n}": ["".join(f"{SYSLOG}{line}\n" for line in body.split("\n"))]
        for n, body in enumerate(BODIES)
    },
    "quoted": [
        f"{SYSLOG}eth0: up\n"
        f"Mar  2 12:00:01 n1 sudo:   me : COMMAND=/bin/grep {XID}\n"
        f"Mar  2 12:00:02 n1 slurmd[7]: {XID}\n"
        f"Mar  2 12:00:03 n1 check: kernel: {XID}\n"
        f"<13>1 2026-03-02T12:00:04Z n1 check 12 - - {XID}\n"
        f"root@n1:~# grep '{XID}' kern.log\n",
        journal(_TRANSPORT="syslog", SYSLOG_IDENTIFIER="kernel"),
    ],
    "documents": [
        json.dumps({"dmesg": [{"pri": 4, "time": 12.5, "msg": XID}]}, indent=3),
        json.dumps(json.loads(journal(XID43)), indent=1),
    ],
    "steps": [f"[Mar 2 11:00] usb\n[  +0.000001] usb\n[Mar 2 12:00] usb\n[  +0.000844] {XID}\n"],
    "envelopes": [
        f"{SYSLOG}[100.000001] {XID}\n{SYSLOG}[100.000002] {XID}\n",
        f"{SYSLOG}{XID}\n" * 2,
        journal(seconds=1) * 2,
        f"[  100.000001] {XID}\n[  100.000002] {XID}\n",
        (f"[Mon Mar  2 12:00:09 2026] {XID}\n" * 2, {"host": "n1"}),
        (f"4,1,100000001,-;{XID}\n", {"host": "n1", "boot_time": at(hours=11, minutes=57)}),
    ],
    "repeats": [f"{SYSLOG}{XID}\n" * 3, gzip.compress(f"{SYSLOG}usb\n{SYSLOG}{XID}\n".encode())],
    "wrapper": [
        syslog(("Mar  2 12:00:00", XID), ("Mar  2 12:00:20", f"message repeated 2 times: [ {XID}]")),
        journal() + journal(seconds=10) + journal(seconds=20),
    ],
    "old repeats": [
        f"{SYSLOG}{XID}\nMar  2 12:00:01 n2 cron[1]: x\nMar  2 12:00:02 n1 last message repeated 4 times\n"
        f"{SYSLOG}usb\n{SYSLOG}usb 2\nMar  2 12:00:09 n1 last message repeated 7 times\n{SYSLOG}usb 3\n"
    ],
    "autumn": [
        (
            syslog(
                ("Oct 26 02:10:00", XID),
                ("Oct 26 02:59:00", "usb"),
                ("Oct 26 02:01:00", "usb"),
                ("Oct 26 02:20:00", XID),
                ("Oct 26 03:00:00", XID),
            ),
            BERLIN,
        )
    ],
    "quiet new year": [syslog(("Dec 30 12:00:00", XID), ("Jan  2 12:00:00", "usb"))],
    "years": [
        syslog(*((f"{day} 12:00:00", XID) for day in ("Feb 29", "Nov  1", "Feb  1", "Oct  1", "Jan  5")))
    ],
    "two boots": [(f"[900.000000] {XID}\n[60.000000] {XID}\n", {"boot_time": NOON})],
    "identity": [
        syslog(
            ("Mar  2 13:00:00", XID43),
            ("Mar  2 14:00:00", "Linux version 6.8.0 (x)"),
            ("Mar  2 15:00:00", XID),
        ),
        syslog(("Mar  2 12:00:00", "NVRM: GPU Board Serial Number: 15"), ("Mar  2 12:00:00", XID43)),
        syslog(("Mar  2 12:00:00", f"{NAMING}1")),
        syslog(("Mar  2 16:00:00", f"{NAMING}2"), ("Mar  2 16:00:00", XID43)),
    ],
    "boot marks": [
        f"{SYSLOG}usb\n-- Reboot --\nMar 02 13:00:00 n1 kernel: usb\nMar 02 13:30:00 n1 kernel: usb\n",
        journal("a", 7200, _BOOT_ID="a")
        + journal("b", 10800, _BOOT_ID="b")
        + journal("c", 10900, _BOOT_ID="b"),
    ],
    "idle port": [f"[{s}.000000] mlx5_core 0000:5a:00.0 eth1: Link down\n" for s in (9, 900)],
    "coverage": [
        "Mar  2 00:00:00 n1 kernel: usb\nMar  2 01:00:00 n2 cron[1]: x\nMar  2 02:00:00 n1 cron[1]: x\n"
        "Mar  2 03:00:00 n2 cron[1]: x\n",
        "Mar  2 02:00:05 n1 kernel: usb\nMar  2 04:00:00 n1 kernel: usb\n",
        "Mar  2 09:00:00 n1 kernel: usb\n",
        "Mar  2 09:00:00 n3 sshd[1]: Accepted\n",
    ],
    "pdsh": [(FIXTURES / "kernel" / "e05-pdsh.log").read_text()],
    "garbled": [f"{SYSLOG}NVRM: Xid (PCI:0000:3b\n".encode() + b"\xff\xfe\n" + f"{SYSLOG}{XID}\r\n".encode()],
}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("logs"))
    site.landings = load(site, LOGS)
    return site


def times(site, cluster):
    return [moment for (moment,) in events(site, cluster, "occurred_at")]


def test_each_envelope_gives_its_host_time_and_uptime(logs):
    rows = logs.tuples("select cluster, host, occurred_at, uptime_s from events where code = 79")
    found = {cluster: tuple(rest) for cluster, *rest in rows}
    assert {prefix: found.get(f"prefix {n}") for n, prefix in enumerate(PREFIXES)} == PREFIXES


def test_each_message_is_one_event_however_many_lines_it_has(logs):
    found = {body: events(logs, f"body {n}", "kind, severity") for n, body in enumerate(BODIES)}
    assert found == {body: [event] for body, event in BODIES.items()}


def test_a_program_that_quotes_an_xid_makes_no_event(logs):
    assert times(logs, "quoted") == []
    assert any("only quote an Xid: 5" in notice for notice in logs.landings["quoted"][0].notices)


def test_json_documents_are_read(logs):
    assert events(logs, "documents", "code, occurred_at, uptime_s") == [(43, NOON, None), (79, None, 12.5)]


def test_a_step_takes_the_minute_above_it(logs):
    assert times(logs, "steps") == [NOON]


def test_two_records_in_six_envelopes_are_two_events(logs):
    assert events(logs, "envelopes", "host") == [("n1",), ("n1",)]


def test_real_repeats_within_a_second_are_kept(logs):
    assert times(logs, "repeats") == [NOON] * 3


def test_repeats_that_another_log_spells_out_count_once(logs):
    assert events(logs, "wrapper", "repeats") == [(1,)] * 3


def test_last_message_repeated_means_the_same_hosts_previous_line(logs):
    assert events(logs, "old repeats", "host, repeats") == [("n1", 1), ("n1", 4)]


def test_the_hour_that_comes_twice_is_told_apart_by_any_line(logs):
    assert times(logs, "autumn") == [utc(2025, 10, 26, 0, 10), utc(2025, 10, 26, 1, 20), utc(2025, 10, 26, 2)]


def test_the_year_is_that_of_the_last_line_even_when_it_is_no_event(logs):
    assert times(logs, "quiet new year") == [utc(2025, 12, 30, 12)]


def test_a_log_can_cross_several_new_years(logs):
    assert [moment.year for moment in times(logs, "years")] == [2024, 2024, 2025, 2025, 2026]


def test_boot_time_dates_only_the_last_boot(logs):
    assert times(logs, "two boots") == [at(hours=12, minutes=1), None]
    assert any("no date: 1" in notice for notice in logs.landings["two boots"][0].notices)


def test_a_gpu_keeps_its_name_across_files_until_the_next_boot(logs):
    assert events(logs, "identity", "code, gpu_uuid, serial") == [
        (43, f"{UUID}1", "15"),
        (43, f"{UUID}1", "15"),
        (None, None, None),
        (79, None, None),
        (43, f"{UUID}2", None),
    ]


def test_the_journal_shows_a_boot_without_its_first_line(logs):
    assert events(logs, "boot marks", "kind, occurred_at") == [("boot", at(hours=13)), ("boot", at(hours=15))]


def test_a_port_that_is_down_at_boot_is_no_event(logs):
    assert events(logs, "idle port", "uptime_s") == [(900,)]


def test_coverage_is_the_span_in_which_each_host_logged(logs):
    spans = "select host, started_at, ended_at from coverage where cluster = $cluster order by all"
    assert logs.tuples(spans, cluster="coverage") == [
        ("n1", at(), at(hours=4)),
        ("n1", at(hours=9), at(hours=9)),
        ("n2", at(hours=1), at(hours=3)),
    ]
    assert [host for host, *_ in logs.tuples(spans, cluster="pdsh")] == ["gpu-m1", "gpu-m2"]


def test_a_garbled_xid_is_rejected_and_the_rest_is_read(logs):
    assert times(logs, "garbled") == [NOON]
    assert [reject["line"] for reject in logs.landings["garbled"][0].rejects] == [1]


@pytest.mark.parametrize(
    "content",
    [
        "JobID|State|Start\n1|FAILED|2026-03-02T00:00:00\n",
        "[2026-03-02T12:00:00.123] sched: Allocate JobId=1\n",
        "2026-03-02 12:00:00,123 INFO root: step 1\n",
        '{"host": "n1", "time": "2026-03-02T12:00:00Z", "check": "gemm"}\n',
        '{\n "items": []\n}\n',
        '{\n "dmesg": [\n {"pri": 4',
        bytes(range(256)) * 40,
    ],
)
def test_a_file_that_is_no_kernel_log_is_refused(site, content):
    with pytest.raises(Refusal, match=r"not a (kernel|whole JSON) log"):
        site.ingest("kernel", site.write("file", content))


def test_localhost_and_a_task_number_are_no_hosts(tmp_path):
    site = Site(tmp_path)
    early = f"Mar  2 12:00:00 localhost kernel: {XID}\n"
    load(site, {"told": [(early, {"host": "n9"})], "untold": [early], "task": [f"0: {SYSLOG}{XID}\n"]})
    found = [events(site, cluster, "host, occurred_at") for cluster in ("told", "untold", "task")]
    assert found == [[("n9", NOON)], [(None, NOON)], [("n1", NOON)]]


@pytest.mark.parametrize(
    ("name", "line", "kind"),
    [
        ("slurm-1.out", " [2026-03-02 08:01:00] iteration 1/ 100 | lm loss: 2.1E+00 |", "job-logs"),
        ("slurm-1.out", "[2026-03-02 08:01:00,123] [INFO] [logging.py:107:log_dist] step=1", "job-logs"),
        ("slurm-1.out", "[Mon Mar  2 08:01:00 2026] Finished job 3.", "job-logs"),
        ("train.log", " [2026-03-02 08:01:00] iteration 1/ 100 | lm loss: 2.1E+00 |", None),
        ("slurm-1.out", f"[Mon Mar  2 08:01:00 2026] {XID}", "kernel"),
        ("gpu01.log", "[Mon Mar  2 08:01:00 2026] usb 1-1: new device", "kernel"),
        ("console.log", f"[2026-03-02 08:01:00] {XID}", "kernel"),
    ],
)
def test_a_time_in_brackets_makes_no_kernel_log_of_job_output(site, name, line, kind):
    assert recognise(InputFile(site.write(name, f"{line}\n" * 5), name)) == kind


def test_a_log_pasted_with_no_break_spaces_is_recognised():
    assert is_recognised(
        "kernel", f"Mar  2 12:00:00 gpu01 kernel: {XID}\n".replace(" ", "\N{NO-BREAK SPACE}")
    )
