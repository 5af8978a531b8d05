"""A real etcd, API server, scheduler and controller manager on loopback. The test plays the kubelets."""

import json
import os
import secrets
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import requests
import yaml

from tests.support.waiting import free_ports, wait_for

TOOLS = Path(__file__).parents[2] / ".tools" / "kubernetes" / "bin"
CONTROLLERS = ("job", "node-lifecycle", "taint-eviction", "pod-garbage-collector", "garbage-collector")
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


def now(form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.now(UTC).strftime(form)


@contextmanager
def kubernetes_lab(folder, **options):
    lab = KubernetesLab(folder, **options)
    try:
        lab.start()
        yield lab
    finally:
        lab.stop()


class KubernetesLab:
    def __init__(self, folder, has_device_taints=False):
        self._gates = "--feature-gates=DRADeviceTaints=true" if has_device_taints else ""
        self._more_apis = "--runtime-config=resource.k8s.io/v1alpha3=true" if has_device_taints else ""
        self.folder = folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self._etcd, self._peer, self.port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self._token = secrets.token_hex(16)
        self._certificate = folder / "certs" / "apiserver.crt"
        self._processes = {}
        self._alive = set()
        self._stopping = threading.Event()
        self.kubeconfig = self.write_kubeconfig("admin", self._token)

    def start(self):
        subprocess.run(
            ["openssl", "genrsa", "-out", "sa.key", "2048"], cwd=self.folder, check=True, capture_output=True
        )
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd, self._peer))
        self._spawn(
            "etcd",
            f"--data-dir=etcd-data --listen-client-urls={client} --advertise-client-urls={client} "
            f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} "
            f"--initial-cluster=default={peer}",
        )
        self.start_api_server()
        common = "--kubeconfig=admin.conf --secure-port=0 --bind-address=127.0.0.1 --leader-elect=false"
        self._spawn("kube-scheduler", f"{common} {self._gates}")
        self._spawn(
            "kube-controller-manager",
            f"{common} --cloud-provider= --node-monitor-period=2s --node-monitor-grace-period=20s "
            f"--controllers={','.join(f'{name}-controller' for name in CONTROLLERS)}",
        )
        threading.Thread(target=self._renew_leases, daemon=True).start()

    def start_api_server(self):
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd} --bind-address=127.0.0.1 "
            f"--secure-port={self.port} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            "--cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC "
            f"{self._gates} {self._more_apis} --service-cluster-ip-range=10.96.0.0/24 "
            "--service-account-key-file=sa.key --service-account-signing-key-file=sa.key "
            "--service-account-issuer=https://localhost --disable-admission-plugins=ServiceAccount",
        )
        wait_for(
            lambda: self._request("GET", "/readyz").ok and self.call("GET", "/api/v1/namespaces/default"),
            "the API server",
        )

    def stop_server(self, name):
        """Killed outright: an API server would wait a minute for its watches, and the data is disposable."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def expire_watches(self):
        """A new API server knows no change from before its start."""
        self.stop_server("kube-apiserver")
        self.start_api_server()

    def stop(self):
        self._stopping.set()
        for name in reversed(list(self._processes)):
            self.stop_server(name)

    def write_kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self._certificate)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "current-context": "lab",
        }
        path = self.folder / f"{name}.conf"
        path.write_text(json.dumps(content))
        return path

    def call(self, method, path, body=None, patch="merge"):
        response = self._request(method, path, body, patch)
        if not response.ok:
            raise OSError(f"{method} {path}: {response.text}")
        return response.json()

    def apply(self, manifest):
        """Create each object of a YAML file, refusing fields that the server does not know."""
        for each in yaml.safe_load_all(manifest.read_text()):
            group = "/api/v1" if each["apiVersion"] == "v1" else f"/apis/{each['apiVersion']}"
            scope = f"/namespaces/{name}" if (name := each["metadata"].get("namespace")) else ""
            self.call("POST", f"{group}{scope}/{each['kind'].lower()}s?fieldValidation=Strict", each)

    def account_kubeconfig(self, namespace, name):
        reply = self.call(
            "POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {"spec": {}}
        )
        return self.write_kubeconfig(name, reply["status"]["token"])

    def add_nodes(self, *names):
        room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "8"}
        for name in names:
            labels = {"kubernetes.io/hostname": name, "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
            status = {
                "capacity": room,
                "allocatable": room,
                "conditions": [_condition("Ready", "True", "KubeletReady")],
            }
            self.call(
                "POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status}
            )
            self.call("POST", LEASES, {"metadata": {"name": name}, **_renewal()})
            self._alive.add(name)
        wait_for(lambda: not any(self.node(name)["spec"].get("taints") for name in names), "untainted nodes")

    def node(self, name):
        return self.call("GET", f"/api/v1/nodes/{name}")

    def cordon(self, name, is_cordoned=True):
        self.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": is_cordoned}})

    def set_taints(self, name, *taints):
        self.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": list(taints)}})

    def set_condition(self, name, kind, status, reason):
        body = {"status": {"conditions": [_condition(kind, status, reason)]}}
        self.call("PATCH", f"/api/v1/nodes/{name}/status", body, "strategic-merge")

    def lose_node(self, name):
        self._alive.discard(name)

    def revive_node(self, name):
        self._alive.add(name)
        self.set_condition(name, "Ready", "True", "KubeletReady")

    def pod_spec(self, host=None, gpus=8, **more):
        container = {"name": "train", "image": "trainer:1", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        container["env"] = [{"name": "API_KEY", "value": "hunter2"}]
        placement = {"nodeSelector": {"kubernetes.io/hostname": host}} if host else {}
        return {"containers": [container], "restartPolicy": "Never", **placement, **more}

    def run_job(self, name, spec, pods=1, retries=0):
        """Returns the names of its running pods."""
        job = {"parallelism": pods, "completions": pods, "backoffLimit": retries, "template": {"spec": spec}}
        self.call("POST", JOBS, {"metadata": {"name": name}, "spec": job})
        return self.start_pods(name, pods)

    def start_pods(self, job, count=1):
        names = self.placed_pods(job, count)
        for name in names:
            self._set_container(name, "Running", {"running": {"startedAt": now()}})
        return names

    def placed_pods(self, job, count=1):
        def placed():
            pods = self.call(
                "GET", f"{PODS}?labelSelector=job-name={job}&fieldSelector=status.phase=Pending"
            )["items"]
            names = [pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName")]
            return len(names) == count and names

        return wait_for(placed, f"the pods of {job}")

    def pod(self, name):
        return self.call("GET", f"{PODS}/{name}")

    def end_pod(self, name, code, reason="Error"):
        running = self.pod(name)["status"]["containerStatuses"][0]["state"]["running"]
        ended = {**running, "exitCode": code, "reason": reason, "finishedAt": now()}
        self._set_container(name, "Failed" if code else "Succeeded", {"terminated": ended})

    def fail_init_container(self, name, code):
        spec = self.pod(name)["spec"]["initContainers"][0]
        state = {"terminated": {"exitCode": code, "reason": "Error", "startedAt": now(), "finishedAt": now()}}
        container = {key: spec[key] for key in ("name", "image")}
        container |= {"imageID": "", "ready": False, "restartCount": 0, "state": state}
        status = {"phase": "Failed", "initContainerStatuses": [container]}
        self.call("PATCH", f"{PODS}/{name}/status", {"status": status}, "strategic-merge")

    def evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.call("POST", f"{PODS}/{name}/eviction", eviction)

    def wait_until_terminating(self, name):
        wait_for(lambda: self.pod(name)["metadata"].get("deletionTimestamp"), f"the deletion of {name}")

    def finish_deletion(self, name):
        self.wait_until_terminating(name)
        self.end_pod(name, 143)
        self.remove_pod(name)

    def remove_pod(self, name):
        self._request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        wait_for(lambda: self._request("GET", f"{PODS}/{name}").status_code == 404, f"{name} to go")

    def _set_container(self, pod, phase, state):
        is_running = phase == "Running"
        container = {
            "name": "train",
            "image": "trainer:1",
            "imageID": "",
            "ready": is_running,
            "state": state,
        }
        ready = {"type": "Ready", "status": str(is_running), "lastTransitionTime": now()}
        status = {
            "phase": phase,
            "containerStatuses": [{**container, "restartCount": 0}],
            "conditions": [ready],
        }
        self.call("PATCH", f"{PODS}/{pod}/status", {"status": status}, "strategic-merge")

    def _renew_leases(self):
        while not self._stopping.wait(2):
            for name in list(self._alive):
                with suppress(OSError):
                    self.call("PATCH", f"{LEASES}/{name}", _renewal())

    def _request(self, method, path, body=None, patch="merge"):
        content_type = f"application/{patch}-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                method, self.url + path, json=body, headers=headers, verify=str(self._certificate), timeout=60
            )

    def _spawn(self, name, arguments):
        program = shutil.which(name, path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
        assert program, f"{name} is missing. Run .ci/install/kubernetes.sh, or put it on PATH."
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                [program, *arguments.split()],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


def _condition(kind, status, reason):
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "lastTransitionTime": now(),
        "lastHeartbeatTime": now(),
    }


def _renewal():
    return {"spec": {"renewTime": now("%Y-%m-%dT%H:%M:%S.%fZ")}}
