"""`[[kubernetes]]`: a Kubernetes cluster that `sync` collects from."""

from gpuledger.models.settings.base import Section


class KubernetesSource(Section):
    cluster: str | None = None
