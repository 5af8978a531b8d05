"""A large simulated fleet, and what its next five minutes bring."""

import os

import polars as pl

from tests.ingest.k8s import objects
from tests.support import T0
from tests.tools.benchmarks import inputs, tasks
from tests.tools.benchmarks.inputs import DAY
from tests.tools.benchmarks.tasks import measure

END = inputs.START + 365 * DAY
HOSTS = 750


class Fleet:
    """With the whole year of `history`, each cluster has 125,000 jobs, 12,500 Xids and 1,000 drains."""

    def __init__(self, folder, clusters, history=1.0):
        self.folder, self.ledger, self.history = folder, folder / "ledger", history
        self.clusters = [f"c{number:02}" for number in range(clusters)]
        self.rounds, self.has_pods = 0, False

    def build(self):
        span = {"days": 365 * self.history, "since": END - int(365 * self.history * DAY)}
        for name in self.clusters:
            past = self._folder("past", name)
            inputs.write_inventory(past / "hosts.csv")
            inputs.write_outages(past / "outages.csv", int(1_200 * self.history), **span)
            inputs.write_controller_log(past / "slurmctld.log", int(1_000 * self.history), **span)
            inputs.write_sacct(past / "sacct.txt", int(125_000 * self.history), **span)
            inputs.write_syslog(past / "kern.log", int(25_000 * self.history), 0.5, **span)
            (past / "metrics.json").write_bytes(inputs.prometheus_reply(HOSTS, 144, since=END - DAY))
        return measure(tasks.build_fleet, self.ledger, self.folder / "past")

    def add_pods_metrics_and_a_storm(self):
        """With the whole `history`: 300,000 pods, 200 hours of one cluster's samples, and a million Xids."""
        more = self._folder("more", self.clusters[0])
        for hour in range(1, int(200 * self.history)):
            reply = inputs.prometheus_reply(HOSTS, 6, since=END - DAY - 3600 * hour)
            (more / f"metrics{hour}.json").write_bytes(reply)
        lines = int(1_000_000 * self.history)
        inputs.write_storm(more / "storm.log", lines, since=END - 9 * DAY)
        pods = int(300_000 * self.history)
        self._write_pods(self._folder("more", "pods") / "watch.json", range(-pods, 0))
        self.has_pods = True
        measure(tasks.load_folders, self.ledger, self.folder / "more")

    def sync(self, new_hosts=0):
        """Each cluster gives 500 running jobs, 2 finished ones, 1,000 log lines and 3,000 samples."""
        number, now = self.rounds, END + 300 * (self.rounds + 1)
        span = {"days": 300 / DAY, "since": now - 300}
        self.rounds += 1
        for name in self.clusters:
            new = self._folder("new", name)
            inputs.write_sacct(new / f"sacct{number}.txt", 2, first_id=200_000 + 2 * number, **span)
            running = inputs.write_running_jobs(new / "running.txt", 500, now, 300_000, since=END - DAY // 4)
            os.utime(running, (now, now))
            inputs.write_syslog(new / f"kern{number}.log", 1_000 + number, 0.001, **span)
            with (new / f"kern{number}.log").open("a") as log:
                log.write(
                    f"{pl.from_epoch(pl.Series([now]))[0].isoformat()}+00:00 n00000 {inputs.XID.format(13)}\n"
                )
            hosts = HOSTS + (new_hosts if name == self.clusters[0] else 0)
            reply = inputs.prometheus_reply(hosts, 1, since=END + 600 * number)
            (new / f"metrics{number}.json").write_bytes(reply)
        if self.has_pods:
            self._write_pods(
                self._folder("new", "pods") / f"watch{number}.json", range(5 * number, 5 * number + 5)
            )
        return self.sync_again()

    def sync_again(self):
        sources = (
            f'[[files]]\ncluster = "{path.name}"\ntimezone = "UTC"\npaths = ["new/{path.name}"]\n'
            for path in sorted((self.folder / "new").iterdir())
        )
        (self.folder / "gpuledger.toml").write_text("".join(sources))
        return measure(tasks.sync, self.ledger, self.folder / "gpuledger.toml")

    def settle(self):
        """The first two syncs after a load copy the whole file, once for each snapshot."""
        self.sync()
        self.sync()

    def _folder(self, *names):
        (folder := self.folder.joinpath(*names)).mkdir(parents=True, exist_ok=True)
        return folder

    def _write_pods(self, path, numbers):
        """One a minute, each for ten minutes. Pod 0 ends as the past does."""
        with path.open("w") as stream:
            for number in numbers:
                start = END - int(T0.timestamp()) + 60 * number - 600
                state = objects.exited(start, start + 600, code=int(number % 8 == 0))
                pod = objects.pod(f"job{number}-0", start, state, host=f"n{number % HOSTS:05}", gpus=1)
                stream.write(objects.stream([pod]) + "\n")
