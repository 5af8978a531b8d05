"""Checkpoint and repair hooks, against stand-ins for Slurm's commands."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
from typer.testing import CliRunner

from gpuledger.app.cli import cli
from gpuledger.app.pipeline.backup import back_up, restore
from gpuledger.ingest.sources.checks import check_event
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import EVENTS
from gpuledger.models.settings import Settings, load_settings
from gpuledger.queries.advice.remediation import next_steps
from gpuledger.queries.exclusions.audit import audit_changes
from gpuledger.queries.reliability.alerts import current_alerts
from gpuledger.queries.scope import Scope
from tests.support import Site
from tests.support.troubles import ago, boot, fleet, job, numbered, outage, watched
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

# Each node is a file with its state and reason, and jobs-NODE lists its jobs.
PROGRAMS = {
    "scontrol": """
case "$*" in
  *"show node"*) for node in ${4:-$(ls nodes)}; do echo "NodeName=$node $(cat "nodes/$node")"; done ;;
  *state=drain*) echo "drain ${2#*=}" >> done
    echo "State=IDLE+DRAIN Reason=${4#*=} [root@1700000000]" > "nodes/${2#*=}" ;;
  *state=resume*) echo "resume ${2#*=}" >> done ;;
esac""",
    "squeue": 'cat "jobs-${3#*=}" 2>/dev/null || true',
    "scancel": 'echo "scancel $*" >> done',
    "site": 'echo "$*" >> done; echo "$*" >&2; [ ! -e then.sh ] || . ./then.sh',
}
OURS = "State=IDLE+DRAIN Reason=gpuledger:failed_check [root@1700000000]"
SLURM = '[[slurm]]\ncluster = "lab"\n'
REPAIR = '[repair]\nreboot = ["site", "reboot", "{host}", "hunter2; $(id)"]\n'
REBOOT = "reboot gpu01 hunter2; $(id)"


def checked(host, moment, has_passed=False):
    names = ("probe.memory", "probe") if has_passed else ("probe.memory",)
    return [(EVENTS, {"host": host, **check_event(name, moment, has_passed)}) for name in names]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """gpu01 and then gpu02 failed a probe. Job 7 runs on both, and job 8 is about to end."""
    return Site(tmp_path_factory.mktemp("original")).land(
        *fleet(numbered(20)),
        *watched(ago(days=2), ago(), "state", "jobs"),
        *checked("gpu01", ago(hours=3)),
        *checked("gpu02", ago(hours=2)),
        job("7", ["gpu01", "gpu02"], ago(hours=5), time_limit_seconds=86400, partition="train"),
        job("8", ["gpu01"], ago(hours=5), time_limit_seconds=5 * 3600 + 300, partition="train"),
        job("9", ["gpu03"], ago(hours=5), time_limit_seconds=86400, partition="train"),
    )


class Lab(Site):
    def configure(self, text):
        self.write("gpuledger.toml", SLURM + text)

    def invoke(self, *arguments):
        return CliRunner().invoke(cli, ["--ledger", str(self.folder), *arguments])

    def apply(self, *arguments):
        """The hooks, each as "HOST OUTCOME REASON"."""
        result = self.invoke("apply", "--format", "json", *arguments)
        self.report = json.loads(result.stdout)
        assert self.report["errors"] == {}
        assert result.exit_code == any(each["outcome"] == "failed" for each in self.report["hooks"])
        return [f"{each['host']} {each['outcome']} {each['reason']}" for each in self.report["hooks"]]

    def done(self):
        return (self.root / "done").read_text().splitlines()


@pytest.fixture
def lab(original, tmp_path, monkeypatch):
    lab = Lab(tmp_path)
    shutil.copytree(original.folder, lab.folder, symlinks=True)
    for name, text in PROGRAMS.items():
        lab.write(f"bin/{name}", f"#!/bin/sh\n{text}\n").chmod(0o755)
    for host in numbered(20):
        lab.write(f"nodes/{host}", OURS if host <= "gpu02" else "State=IDLE")
    lab.write("done", "")
    lab.configure(REPAIR)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.defpath}")
    monkeypatch.chdir(tmp_path)
    return lab


def test_a_job_that_it_pays_to_move_is_asked_once_before_the_drain(lab):
    for host, jobs in (("gpu01", "7 8"), ("gpu02", "7"), ("gpu03", "9")):
        lab.write(f"nodes/{host}", "State=ALLOCATED")
        lab.write(f"jobs-{host}", jobs)
    lab.configure('[checkpoint]\nsignal = "USR1"\npartitions = ["spot"]\n')
    assert lab.apply() == []
    lab.configure('[checkpoint]\nsignal = "USR1"\nsignal_to = "batch"\ncommand = ["site", "save={job}"]\n')
    assert ([each[:19] for each in lab.apply()], lab.done()) == (["gpu02 planned Job 7"], [])
    lab.write("then.sh", "exit 4")
    assert "It exited with 4" in lab.apply("--confirm")[0]
    assert lab.apply("--confirm") == []
    assert lab.done() == ["scancel --signal=USR1 --batch 7", "save=7", "drain gpu02", "drain gpu01"]


def test_a_job_that_has_left_since_the_last_sync_is_not_asked(lab):
    lab.configure('[checkpoint]\nsignal = "USR1"\n')
    assert (lab.apply("--confirm"), lab.done()) == ([], [])


def test_a_command_runs_once_on_one_host_at_a_time_and_repairs_nothing_by_itself(lab):
    waiting = "gpu02 skipped reboot: It waits for the repair of 1 other host"
    assert (lab.apply(), lab.done()) == (["gpu01 planned reboot: first fault of its kind", waiting], [])
    assert lab.apply("--confirm") == ["gpu01 ran reboot: first fault of its kind", waiting]
    assert (lab.apply("--confirm"), lab.done()) == ([waiting], [REBOOT])
    assert [each["outcome"] for each in lab.report["hosts"]] == ["unchanged", "unchanged"]
    assert [each.change for each in audit_changes(lab.folder)] == ["started", "ran"]
    with lab.open() as ledger:
        steps = {each.host: (each.tried, each.is_due) for each in next_steps(ledger, Scope())}
        alerts = current_alerts(ledger, Settings(), ago() + timedelta(hours=2)).firing
    assert steps == {"gpu01": ("reboot command", False), "gpu02": (None, True)}
    assert [each.host for each in alerts if each.name == "GpuledgerHostUnfit"] == ["gpu01"]


@pytest.mark.parametrize(
    ("node", "jobs", "why"),
    [
        (OURS, "7", "It waits for job 7"),
        (OURS.replace("IDLE", "IDLE+COMPLETING"), "", "COMPLETING"),
        (OURS.replace("IDLE", "IDLE+MAINTENANCE"), "", "MAINTENANCE"),
        ("State=IDLE", "", "only now being drained"),
    ],
)
def test_no_command_runs_on_a_host_that_is_not_empty_and_ours(lab, node, jobs, why):
    lab.write("nodes/gpu01", node)
    lab.write("jobs-gpu01", jobs)
    lab.write("nodes/gpu02", OURS.replace("gpuledger:failed_check", "ticket 4711"))
    (hook,) = lab.apply("--confirm")
    assert why in hook
    assert not any(line.startswith("reboot") for line in lab.done())


def test_the_hosts_of_one_day_are_limited_too(lab):
    lab.configure(REPAIR + "hosts_at_once = 2\nhosts_per_day = 1\n")
    assert "in 24 hours" in lab.apply("--confirm")[1]
    assert lab.done() == [REBOOT]


def test_a_command_that_hangs_is_stopped_and_not_run_again_and_its_secret_stays_in_the_file(lab):
    lab.configure(REPAIR + 'timeout = "1s"\nhosts_per_day = 1\n')
    lab.write("then.sh", "sleep 600")
    result = lab.run("apply", "--confirm")
    assert (result.returncode, "It was stopped after" in result.stdout) == (1, True)
    assert "never is twice" in lab.apply("--confirm")[0]
    assert lab.done() == [REBOOT]
    assert "hunter2" not in result.stdout + result.stderr + (lab.folder / "exclusions.jsonl").read_text()


def test_a_program_that_is_missing_does_not_use_up_the_step(lab):
    lab.configure(REPAIR.replace("site", "./bin/sight"))
    assert "not found" in lab.apply("--confirm")[0]
    lab.configure(REPAIR.replace("site", "./bin/site"))
    assert lab.apply("--confirm")[0].startswith("gpu01 ran")


def test_an_apply_that_is_killed_half_way_leaves_its_command_on_record(lab):
    lab.write("then.sh", "kill -KILL $PPID")
    assert lab.run("apply", "--confirm").returncode == -signal.SIGKILL
    (lab.root / "then.sh").unlink()
    assert "never is twice" in lab.apply("--confirm")[0]
    assert lab.done() == [REBOOT]


def test_of_two_applies_at_once_only_one_runs_the_command_and_the_other_does_not_wait(lab):
    # Between the look at the trail and the entry in it, each would see the other's turn as free.
    lab.write("bin/squeue", "#!/bin/sh\nsleep 2\n")
    lab.write("then.sh", "until [ -e go ]; do sleep 0.1; done")
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(lab.run, "apply", "--confirm") for _ in range(2)]
        try:
            wait_for(lambda: any(run.done() for run in runs), "one apply to end")
        finally:
            lab.write("go", "")
    assert ([run.result().returncode for run in runs], lab.done()) == ([0, 0], [REBOOT])


def test_a_pass_while_the_step_may_still_come_does_not_release_the_host(lab):
    lab.apply("--confirm")
    lab.land(*checked("gpu01", ago(), has_passed=True))
    lab.apply("--confirm")
    assert "Not cleared since" in lab.report["hosts"][1]["reason"]
    # The power cycle outlasted SlurmdTimeout.
    down = OURS.replace("IDLE", "DOWN").replace("1700000000", f"{ago().timestamp():.0f}")
    lab.write("nodes/gpu01", down.replace("DRAIN", "DRAIN+NOT_RESPONDING"))
    lab.land(boot("gpu01", datetime.now(UTC)))
    lab.apply("--confirm")
    assert "since its repair" in lab.report["hosts"][1]["reason"]
    lab.land(*checked("gpu01", datetime.now(UTC), has_passed=True))
    down_later = OURS.replace("IDLE", "DOWN").replace("1700000000", f"{ago(hours=-1).timestamp():.0f}")
    for node in (down.replace("DRAIN", "DRAIN+NOT_RESPONDING"), down_later, down):
        assert "resume gpu01" not in lab.done()
        lab.write("nodes/gpu01", node)
        lab.apply("--confirm")
    assert "resume gpu01" in lab.done()


def test_a_rebuild_settles_before_a_release_whatever_boots_and_passes(lab):
    lab.configure(REPAIR.replace("reboot =", "rebuild ="))
    lab.invoke("record", "repair", "gpu01", "--step", "power-cycle", "--note", "BMC")
    failed_at = datetime.now(UTC) + timedelta(seconds=1)
    lab.land(*checked("gpu01", failed_at))
    wait_for(lambda: datetime.now(UTC) > failed_at)
    wait_for(lambda: any(each.startswith("gpu01 ran rebuild") for each in lab.apply("--confirm")))
    lab.land(boot("gpu01", datetime.now(UTC)), *checked("gpu01", datetime.now(UTC), has_passed=True))
    lab.apply("--confirm")
    assert "Its rebuild may go on until" in lab.report["hosts"][1]["reason"]


def test_a_fleet_that_awaits_probes_is_not_drained_and_holds_up_no_other_change(lab):
    hosts = numbered(20)[5:]
    lab.land(
        *(row for host in hosts for days in (1, 2) for row in checked(host, ago(days=days), has_passed=True)),
        *(outage(host, ago(hours=9), ago(hours=1), "maintenance") for host in hosts),
    )
    lab.configure("")
    lab.write("nodes/gpu03", OURS.replace("failed_check", "repeat_offender"))
    result = lab.invoke("apply", "--confirm")
    assert (result.exit_code, lab.done()) == (1, ["resume gpu03"])
    assert "none that awaits a probe was changed" in result.stderr


def test_a_restored_ledger_runs_no_command_for_a_fault_from_before(lab):
    back_up(lab.folder, lab.root / "backup")
    lab.apply("--confirm")
    shutil.rmtree(lab.folder)
    restore(lab.root / "backup", lab.folder, print)
    assert all("was restored" in each for each in lab.apply("--confirm"))
    assert lab.done() == [REBOOT]


@pytest.mark.parametrize("route", ["command", "prefix", "signal", "file"])
def test_settings_in_a_backup_cannot_make_apply_run_anything(lab, route):
    back_up(lab.folder, lab.root / "backup")
    other = (lab.root / "gpuledger.toml").rename(lab.write("elsewhere/other.toml", ""))
    values = {"slurm": [{"cluster": "lab"}]} | {
        "command": {"repair": {"reboot": ["site", "{host}"]}},
        "prefix": {"slurm": [{"cluster": "lab", "command_prefix": ["site"]}]},
        "signal": {"checkpoint": {"signal": "USR1"}},
        "file": {"repair": {}},
    }[route]
    file = str(other) if route == "file" else None
    remembered = {"file": file, "folder": str(lab.folder), "values": values, "withheld": []}
    with duckdb.connect(lab.root / "backup") as backup:
        backup.execute("delete from landed.meta where name = 'settings'")
        text = json.dumps(remembered | {"read_at": ago().isoformat()})
        backup.execute("insert into landed.meta (name, value) values ('settings', ?)", [text])
    restore(lab.root / "backup", lab.folder, print, replace=True)
    (lab.folder / ".gpuledger-restored").unlink()
    result = lab.invoke("apply", "--confirm")
    assert ("only remembers" in str(result.exception)) == (route in ("signal", "file"))
    assert result.exit_code == (route in ("signal", "file"))
    assert lab.done() == []


@pytest.mark.parametrize(
    "command",
    [
        '"ssh {host} hunter2"',
        '["ssh {host} hunter2"]',
        '["reboot", "hunter2"]',
        '["a", "{host}", "{hunter}"]',
    ],
)
def test_a_command_that_would_not_do_what_was_meant_is_refused_without_being_quoted(site, command):
    with pytest.raises(Refusal, match=r"repair\.reboot") as refusal:
        load_settings(site.write("gpuledger.toml", f"[repair]\nreboot = {command}"))
    assert "hunter" not in str(refusal.value)
