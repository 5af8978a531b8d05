"""Every route to Slurm keeps a job off an excluded host, and lets one back after the expiry."""

import json

import pytest

from tests.live.slurm_lab import slurm_lab
from tests.support import Site
from tests.support.troubles import ago, log_of_lost_gpus
from tests.support.waiting import wait_for

pytestmark = pytest.mark.live
SETTINGS = 'timezone = "UTC"\n[[slurm]]\nhistory = "1d"\n'
# The failures were 3, 2 and 1 days ago, so under this policy the entry expired 23 hours ago.
EXPIRED = '[exclusion]\nrepeat_window = "49h"\nhold = "1h"\n'
ADMINS_REASON = "ticket 4711: fan"


@pytest.fixture(scope="module")
def lab():
    with slurm_lab(hosts=4) as lab:
        site = Site(lab.work)
        log = site.write("kern.log", log_of_lost_gpus("gpu01", ago(days=3), ago(days=2), ago(days=1)))
        site.write("gpuledger.toml", f'{SETTINGS}[[files]]\npaths = "{log}"\n')
        site.write("expired.toml", SETTINGS + EXPIRED)
        pin = f'[[exclusion.pin]]\nhosts = "gpu04"\nreason = "slow"\nuntil = {ago(days=-5):%F}\n'
        site.write("pinned.toml", SETTINGS + pin)
        lab.set_node("gpu04", "drain", ADMINS_REASON)
        lab.gpuledger("sync")
        yield lab
        assert reasons(lab) == {"gpu04": ADMINS_REASON}


def gpuledger(lab, settings, *arguments):
    return lab.gpuledger("--config", f"{settings}.toml", *arguments).stdout


def apply(lab, settings, *arguments):
    report = json.loads(gpuledger(lab, settings, "apply", "--format", "json", *arguments))
    return {step["host"]: step["outcome"] for step in report["hosts"]}


def run_script(lab, settings, name):
    lab.run("sh", "-c", gpuledger(lab, settings, "exclude", "--format", name))


def reasons(lab):
    lines = lab.run("sinfo", "-h", "-N", "-o", "%N|%E").stdout.splitlines()
    return {host: reason for host, reason in (line.split("|") for line in lines) if reason != "none"}


def placed(lab, count, *options):
    """The hosts of a job of that size. Left alone, Slurm starts with gpu01."""
    job = lab.submit("true", f"-N{count}", *options)

    def hosts():
        state, *names = lab.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T %N").stdout.split()
        return state == "COMPLETED" and names[0]

    return wait_for(hosts, f"job {job}")


def test_sbatch_takes_the_list_inline_as_a_file_and_empty(lab):
    gpuledger(lab, "gpuledger", "exclude", "--format", "slurm", "--output", "exclude.txt")
    assert placed(lab, 2, "--exclude=./exclude.txt") == "gpu[02-03]"
    assert placed(lab, 2, f"--exclude={(lab.work / 'exclude.txt').read_text().strip()}") == "gpu[02-03]"
    empty = gpuledger(lab, "expired", "exclude", "--format", "slurm")
    assert (empty, placed(lab, 3, f"--exclude={empty}")) == ("", "gpu[01-03]")


def test_apply_drains_once_spares_an_administrators_drain_and_resumes_after_expiry(lab):
    assert apply(lab, "pinned") == {"gpu01": "planned", "gpu04": "skipped"}
    assert reasons(lab) == {"gpu04": ADMINS_REASON}
    assert apply(lab, "pinned", "--confirm") == {"gpu01": "excluded", "gpu04": "skipped"}
    assert reasons(lab) == {"gpu01": "gpuledger:repeat_offender", "gpu04": ADMINS_REASON}
    assert placed(lab, 2) == "gpu[02-03]"
    # Our own drain, read back, is not one more failure.
    lab.gpuledger("sync")
    assert apply(lab, "gpuledger", "--confirm") == {"gpu01": "unchanged"}
    assert apply(lab, "expired", "--confirm") == {"gpu01": "released"}
    assert placed(lab, 3) == "gpu[01-03]"


def test_the_drain_and_resume_scripts_do_the_same(lab):
    run_script(lab, "pinned", "slurm-drain")
    run_script(lab, "pinned", "slurm-resume")
    assert reasons(lab) == {"gpu01": "gpuledger:repeat_offender", "gpu04": ADMINS_REASON}
    run_script(lab, "expired", "slurm-resume")
    assert reasons(lab) == {"gpu04": ADMINS_REASON}


def test_a_reservation_is_created_updated_and_deleted(lab):
    run_script(lab, "gpuledger", "slurm-reservation")
    assert placed(lab, 2) == "gpu[02-03]"
    run_script(lab, "pinned", "slurm-reservation")
    assert "Nodes=gpu[01,04]" in lab.run("scontrol", "show", "reservation").stdout
    run_script(lab, "expired", "slurm-reservation")
    assert placed(lab, 3) == "gpu[01-03]"
