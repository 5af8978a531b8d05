"""`[[slurm]]`: a Slurm cluster that `sync` collects from."""

from gpuledger.models.settings.base import Section


class SlurmSource(Section):
    cluster: str | None = None
