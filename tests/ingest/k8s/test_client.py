import json
import socket

import pytest

from gpuledger.ingest.sources.k8s.client import Resource, api_client
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.kubernetes import KubernetesSource


def kubeconfig(**cluster):
    return json.dumps(
        {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "hunter2"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
    )


@pytest.mark.parametrize("content", [None, "", "token: [hunter2", kubeconfig()])
def test_a_kubeconfig_without_a_server_is_refused_and_not_quoted(site, content):
    path = site.root / "absent" if content is None else site.write("config", content)
    with pytest.raises(Refusal, match="kubeconfig") as refusal:
        api_client(KubernetesSource(kubeconfig=path))
    assert "hunter2" not in str(refusal.value)


def test_a_server_that_is_not_listening_is_refused(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        api = api_client(
            KubernetesSource(kubeconfig=site.write("config", kubeconfig(server=f"https://{address}")))
        )
        with pytest.raises(Refusal, match=f"Cannot read nodes from {address}"):
            Resource(api, "Node", 5).newest_version()
