"""Saves a small ledger of the present format. Run it once for each format, and never replace one."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app.pipeline.update import land_file, updating
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.ledger.schema import FORMAT_VERSION
from tests.support import FIXTURES, Site, at
from tests.support.metric_samples import openmetrics, small_fleet
from tests.support.troubles import boot_line, lost_line

# Cluster, kind and file.
CAPTURED = [
    ("lab", "sacct", "slurm/sacct_parsable2_D.txt"),
    ("lab", "slurm-events", "slurm/event_full_parsable2.txt"),
    ("lab", "slurm-events", "slurm/scontrol_show_node.txt"),
    ("lab", "slurmctld", "slurm/slurmctld.log"),
    *(("pods", "k8s", f"k8s/{path.name}") for path in sorted((FIXTURES / "k8s").iterdir())),
]
# For the cluster `listed`, by kind.
MADE_UP = {
    "hosts": "host,gpus,model,rack,in_service_from,in_service_to\nn[1-2],8,H100,r1,2026-03-02,2026-03-12\n",
    "outages": "host,start,end,cause,reason\nn1,2026-03-03,2026-03-04,hardware,Xid 79\nn2,soon,,,\n",
    "checks": "host,time,check,result\nn2,2026-03-05T01:00:00Z,nccl,fail\n",
    "kernel": lost_line("n1", at(days=1)) + boot_line("n1", at(days=2)),
}


def fill(site):
    inputs = [(cluster, kind, InputFile(FIXTURES / name, name)) for cluster, kind, name in CAPTURED]
    inputs += [("listed", kind, InputFile(site.write(kind, text), kind)) for kind, text in MADE_UP.items()]
    inputs += [
        ("scraped", "metrics", InputFile(site.write("metrics", openmetrics(small_fleet())), "metrics")),
        ("lab", "job-logs", InputFile(FIXTURES / "job_logs/j02-watchdog-wraps-ecc.txt", "slurm-9.out")),
    ]
    with updating(site.folder, site.settings) as batch:
        for cluster, kind, file in inputs:
            land_file(batch, kind, file, ReadOptions(cluster=cluster, timezone="UTC"))
    override = ("override", "8", "--cause", "hardware", "--host", "gpu01", "--note", "riser")
    site.run(*override, env={"SUDO_USER": "operator"}).check_returncode()


def correct(site):
    """A statement, a copy of a row in another load, a forgotten file, and a dated inventory."""
    files = {
        "copy.csv": ("outages", "host,start,end,cause,reason\nn1,2026-03-03,2026-03-04,hardware,Xid 79\n"),
        "wrong.csv": ("outages", "host,start,end\nn2,2026-03-03,2026-03-04\n"),
        "pools.csv": ("hosts", "host,pool,valid_from\nn1,old,\nn1,new,2026-03-08\n"),
    }
    with updating(site.folder, site.settings) as batch:
        for name, (kind, text) in files.items():
            land_file(batch, kind, InputFile(site.write(name, text), name), ReadOptions("listed", "UTC"))
    for command in (
        "forget wrong.csv --confirm",
        "record repair n1 --step reboot --at 2026-03-04 --note done",
    ):
        site.run(*command.split(), env={"SUDO_USER": "operator", "TZ": "UTC"}).check_returncode()


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        fill(site := Site(Path(scratch)))
        correct(site)
        with updating(site.folder, site.settings, shrink=True):
            pass
        with tarfile.open(FIXTURES / f"ledgers/format_{FORMAT_VERSION}.tar.xz", "x:xz", preset=9) as archive:
            archive.add(site.folder, "ledger", filter=_without_owner)
