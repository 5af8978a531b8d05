"""Many kernel logs in one ledger, each group under a cluster of its own."""

from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.ingest.options import ReadOptions

XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
UUID = "GPU-0a0a0a0a-1111-2222-3333-00000000000"


def load(site, logs):
    """`logs` maps a cluster to its files: texts, or (text, options) pairs. Returns their landings."""
    landings = {}
    with updating(site.folder, site.settings) as batch:
        for number, (cluster, files) in enumerate(logs.items()):
            for index, file in enumerate(files):
                content, options = file if isinstance(file, tuple) else (file, {})
                path = site.write(f"logs/{number}/{index}.log", content)
                options = ReadOptions(**{"timezone": "UTC", "year": 2026, "cluster": cluster, **options})
                landings.setdefault(cluster, []).extend(land_files(batch, "kernel", [str(path)], options))
    return landings


def events(site, cluster, columns):
    return site.tuples(
        f"select {columns} from events where cluster = $cluster order by occurred_at, source, line, host",
        cluster=cluster,
    )
