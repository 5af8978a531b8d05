"""`[[kubernetes]]`: a Kubernetes cluster that `sync` collects from."""

from datetime import timedelta

from pydantic import Field

from gpuledger.models.settings.base import Duration, Section, SettingsPath


class KubernetesSource(Section):
    """With no `kubeconfig`, the pod's service account is used, or else the file that kubectl would use."""

    cluster: str | None = None
    kubeconfig: SettingsPath | None = None
    context: str | None = None
    timeout: Duration = Field(default=timedelta(seconds=60), gt=timedelta(0))
    # Keys, or patterns such as example.com/*, of taints that steer work and are not drains.
    placement_taints: list[str] = []

    @property
    def name(self) -> str:
        return f"kubernetes:{self.context or self.cluster or self.kubeconfig or 'default'}"
