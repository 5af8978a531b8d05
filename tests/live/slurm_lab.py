"""A real Slurm with accounting, in namespaces of its own that have only a loopback interface. Needs root.

with slurm_lab() as lab:
    job = lab.submit("sleep 600", "-w", "gpu01")
    lab.wait_for_state(job, "RUNNING")
    lab.gpuledger("sync")
"""

import os
import secrets
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import wait_for

USERS = {"alice": 5001, "bob": 5002}
PATIENCE_SECONDS = 180
PROGRAMS = ("unshare", "nsenter", "ip", "setpriv", "munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd")
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"

# slurmdbd listens on every address, and fails to resolve its own with only 127.0.0.1.
ENTER = """set -e
ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname ctl
for file in passwd group hosts resolv.conf; do mount --bind "$0/etc/$file" "/etc/$file"; done
echo ready; exec cat
"""
SLURMDBD_CONF = """AuthType=auth/munge
AuthInfo=socket={root}/munge/socket
DbdHost=localhost
DbdPort=16819
SlurmUser=root
PidFile={root}/slurmdbd.pid
LogFile={root}/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=13306
StorageUser=slurm
StoragePass={password}
"""
SLURM_CONF = """ClusterName=lab
SlurmctldHost=ctl(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket={root}/munge/socket,cred_expire={requeue_seconds}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool/%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
SlurmctldLogFile={root}/log/slurmctld.log
SlurmdLogFile={root}/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
SlurmdParameters=config_overrides
MessageTimeout=30
KillWait=2
ReturnToService=1
SchedulerParameters=sched_interval=1,bf_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
Prolog={root}/prolog.sh
RebootProgram=/bin/true
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=16819
AccountingStoragePass={root}/munge/socket
AccountingStorageTRES=gres/gpu,gres/gpu:h100
AccountingStoreFlags=job_comment
NodeName=gpu[01-{count:02}] NodeHostname=ctl NodeAddr=127.0.0.1 Port=[17001-{last_port}] \
CPUs=16 RealMemory=64000 Gres=gpu:h100:{gpus} Features=h100,healthy
PartitionName=train Nodes=ALL Default=YES PriorityTier=1 PreemptMode=REQUEUE
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF
{more}
"""


@contextmanager
def slurm_lab(hosts=8, more="", requeue_seconds=20, database="", gpus=8):
    """`more` has further lines for slurm.conf, where {root} is the lab's folder; `database` for slurmdbd."""
    assert os.geteuid() == 0, "the Slurm lab needs root"
    missing = [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]
    assert not missing, f"{missing} not installed; run .ci/install/debian.sh"
    # Socket paths must be short, and the users must reach them, so pytest's folder will not do.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        lab = SlurmLab(Path(folder), hosts, more, requeue_seconds, database, gpus)
        try:
            lab.start()
            yield lab
        finally:
            lab.stop()


class SlurmLab:
    def __init__(self, root, hosts, more, requeue_seconds, database, gpus):
        self.root = root
        self._database = database
        self._choices = {"more": more.format(root=root), "requeue_seconds": requeue_seconds, "gpus": gpus}
        self.hosts = [f"gpu{number:02}" for number in range(1, hosts + 1)]
        self.work = root / "work"
        self.controller_log = root / "log" / "slurmctld.log"
        self.environment = {
            **os.environ,
            "PATH": SEARCH_PATH,
            "SLURM_CONF": str(root / "slurm.conf"),
            "TZ": "UTC",
            "LANG": "C.UTF-8",
        }
        self.daemons = {}
        self._holder = None

    @property
    def prefix(self):
        """Put before a command to run it inside."""
        return ["nsenter", "-t", str(self._holder.pid), "-n", "-u", "-m", f"--wdns={self.work}"]

    def spawn(self, *command, user=None, env=None, **options):
        identity = ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"] if user else []
        words = [*self.prefix, *identity, *map(str, command)]
        environment = {**self.environment, **(env or {})}
        return subprocess.Popen(words, env=environment, stdin=subprocess.DEVNULL, text=True, **options)

    def run(self, *command, check=True, **options):
        with self.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
            try:
                output, errors = process.communicate(timeout=PATIENCE_SECONDS)
            finally:
                process.kill()
        assert not (check and process.returncode), f"{command}: {errors}{output}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def gpuledger(self, *arguments, **options):
        return self.run(sys.executable, "-m", "gpuledger", *arguments, **options)

    def submit(self, script, *options, user="alice"):
        """Returns the job's id."""
        command = ("sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", script)
        return self.run(*command, user=user).stdout.strip()

    def set_node(self, host, state, reason=None):
        self.run(
            "scontrol",
            "update",
            f"nodename={host}",
            f"state={state}",
            *filter(None, [reason and f"reason={reason}"]),
        )

    def node_state(self, host):
        """Such as {"IDLE", "DRAIN"}."""
        listing = self.run("scontrol", "show", "node", host).stdout
        return set(listing.partition(" State=")[2].split()[0].split("+"))

    def queued(self, job, field):
        """What the controller says of a job now, such as its State."""
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-O", f"{field}:200").stdout.strip()

    def break_prolog(self, host):
        (self.root / f"prolog-fails-{host}").touch()

    def accounted(self, job, field="State"):
        """One value for each attempt that accounting has heard of."""
        return self.run("sacct", "-nPDX", "-j", job, "-o", field).stdout.splitlines()

    def wait_for_state(self, job, *states):
        """Until accounting shows the job's attempts in these states."""
        wait_for(
            lambda: tuple(each.split()[0] for each in self.accounted(job)) == states, f"job {job}: {states}"
        )

    def start(self):
        self._write_files()
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", ENTER, self.root],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n", "cannot create the namespaces"
        self._start_munge()
        self._start_accounting()
        self.start_daemon("slurmctld", "slurmctld", "-D")
        self._wait_until_it_works("sinfo")
        for host in self.hosts:
            self.start_daemon(host, "slurmd", "-D", "-N", host)
        idle = ("sinfo", "-h", "-p", "train", "-t", "idle", "-o", "%D %t")
        wait_for(lambda: self.run(*idle).stdout.strip() == f"{len(self.hosts)} idle", "idle nodes")

    def start_daemon(self, name, *command):
        with (self.root / "log" / f"{name}.out").open("a") as log:
            self.daemons[name] = self.spawn(*command, stdout=log, stderr=log)

    def stop_daemon(self, name):
        daemon = self.daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(20)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()

    def stop(self):
        if self._holder is None:
            return
        try:
            if "slurmctld" in self.daemons and self.daemons["slurmctld"].poll() is None:
                self._cancel_jobs()
        finally:
            for name in reversed(list(self.daemons)):
                self.stop_daemon(name)
            self._holder.communicate()

    def _cancel_jobs(self):
        """Jobs would outlive slurmd."""
        if jobs := self.run("squeue", "-h", "-o", "%A").stdout.split():
            self.run("scancel", *jobs, check=False)
            wait_for(lambda: not self.run("squeue", "-h").stdout, "the jobs to end")

    def _wait_until_it_works(self, *command):
        def works():
            for name, daemon in self.daemons.items():
                assert daemon.poll() is None, (self.root / "log" / f"{name}.out").read_text()
            return self.run(*command, check=False).returncode == 0

        wait_for(works, command[0])

    def _start_munge(self):
        munge = self.root / "munge"
        self.run("mungekey", "-c", "-k", munge / "key")
        files = (
            f"--{option}={munge}/{option.split('-')[0]}"
            for option in ("key-file", "socket", "pid-file", "seed-file")
        )
        self.start_daemon("munged", "munged", "--foreground", *files)
        self._wait_until_it_works("munge", "-n", "-S", munge / "socket")

    def _start_accounting(self):
        storage = ("--no-defaults", "--user=root", f"--datadir={self.root}/db")
        socket, password = f"--socket={self.root}/db.socket", secrets.token_hex(12)
        self.run("mariadb-install-db", *storage, "--skip-test-db")
        self.start_daemon(
            *("mariadb", "mariadbd", *storage, socket, "--bind-address=127.0.0.1", "--port=13306"),
            *("--innodb-lock-wait-timeout=900", "--character-set-server=utf8mb4"),
        )
        self._wait_until_it_works("mariadb-admin", "--no-defaults", socket, "ping")
        grant = (
            f"create database slurm_acct_db; create user slurm@localhost identified by '{password}'; "
            "grant all on slurm_acct_db.* to slurm@localhost"
        )
        self.run("mariadb", "--no-defaults", socket, "-e", grant)
        settings = self.root / "slurmdbd.conf"
        settings.touch(0o600)
        settings.write_text(SLURMDBD_CONF.format(root=self.root, password=password) + self._database)
        self.start_daemon("slurmdbd", "slurmdbd", "-D")
        self._wait_until_it_works("sacctmgr", "-n", "show", "cluster")
        self.run("sacctmgr", "-i", "add", "cluster", "lab")
        self.run("sacctmgr", "-i", "add", "account", "research")
        self.run("sacctmgr", "-i", "add", "user", ",".join(USERS), "account=research")

    def _write_files(self):
        root, count = self.root, len(self.hosts)
        root.chmod(0o755)
        for name in (
            "etc",
            "state",
            "log",
            "dev",
            "munge",
            "work",
            *(f"spool/{host}" for host in self.hosts),
        ):
            (root / name).mkdir(parents=True)
        self.work.chmod(0o1777)
        # Slurm hands out a GPU only if it is a device; these are copies of the null device.
        gpus = self._choices["gpus"]
        for index in range(gpus):
            os.mknod(root / "dev" / f"nvidia{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        files = {
            "etc/passwd": Path("/etc/passwd").read_text()
            + "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in USERS.items()),
            "etc/group": Path("/etc/group").read_text()
            + "".join(f"{name}:x:{uid}:\n" for name, uid in USERS.items()),
            "etc/hosts": "127.0.0.1 localhost ctl\n",
            "etc/resolv.conf": "",
            "slurm.conf": SLURM_CONF.format(root=root, count=count, last_port=17000 + count, **self._choices),
            "gres.conf": f"Name=gpu Type=h100 File={root}/dev/nvidia[0-{gpus - 1}]\n",
            # For `more` to name: it runs what a test has put in the work folder under the same name.
            "hook.sh": f'#!/bin/sh\n[ ! -e "{self.work}/hook.sh" ] || exec sh "{self.work}/hook.sh"\n',
            "prolog.sh": f'#!/bin/sh\n[ ! -e "{root}/prolog-fails-$SLURMD_NODENAME" ]\n',
        }
        for name, text in files.items():
            (root / name).write_text(text)
        for name in ("prolog.sh", "hook.sh"):
            (root / name).chmod(0o755)
        # Power saving programs that do nothing, at a path like ParallelCluster's.
        (root / "parallelcluster").mkdir()
        (root / "parallelcluster" / "slurm_resume").symlink_to("/bin/true")
