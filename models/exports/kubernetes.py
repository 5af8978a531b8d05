"""Kubernetes' formats. The label and the taint share one key, and their value is the rule."""

import json
import shlex
from hashlib import sha256

from gpuledger.models.exclusion.listing import Device, ExclusionList
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.exports.names import accepted, comment, releasable, script

KEY = "gpuledger.io/excluded"
# Running pods stay.
EFFECT = "NoSchedule"
_MARKS = r"{range .items[*]}{.metadata.name}={.metadata.labels.gpuledger\.io/excluded} {end}"
_RULES = (
    r"{range .items[*]}{.metadata.annotations.gpuledger\.io/node}={.metadata.name}="
    r"{.metadata.labels.gpuledger\.io/excluded} {end}"
)
# DeviceTaintRule is in v1alpha3 from Kubernetes 1.33, v1beta2 from 1.36 and v1 from 1.37, where switched on.
_DEVICE_FUNCTIONS = """\
api=$(kubectl api-resources --api-group=resource.k8s.io | awk '$NF == "DeviceTaintRule" {print $(NF-2)}')
apply_rule() {
  [ -n "$api" ] || { echo "No DeviceTaintRule is served, so the node is tainted." >&2; return 1; }
  printf '{"apiVersion": "%s", %s' "$api" "$1" | kubectl apply -f -
}"""


def labels(listing: ExclusionList) -> str:
    return _marking(listing, with_taint=False)


def taints(listing: ExclusionList) -> str:
    return _marking(listing, with_taint=True)


def device_taints(listing: ExclusionList) -> str:
    """A script that taints a host's one bad GPU. Any other listed host gets the node's taint."""
    lines = [_DEVICE_FUNCTIONS]
    for entry in accepted(listing, "k8s"):
        # An empty field of a selector would match every device.
        own = [each for each in listing.devices if each.host == entry.host and each.pool and each.name]
        marks = _marks(entry, with_taint=True)
        if own:
            rules = " && ".join(_device_rule(device, entry) for device in own)
            marks = [f"{rules} || {{", *(f"  {mark}" for mark in marks), "}"]
        lines += [comment(entry), *marks]
    lines += _unmarking(listing)
    if not listing.pool:
        listed = f"kubectl get devicetaintrules -l {KEY} -o 'jsonpath={_RULES}'"
        lines += [
            "# Likewise for their devices.",
            "marks=",
            f'[ -z "$api" ] || marks=$({listed}) || exit 1',
            releasable(listing, "k8s"),
            "  name=${mark#*=}",
            '  kubectl delete devicetaintrule "${name%=*}" || status=1',
            "done",
        ]
    return script(listing, *lines)


def affinity(listing: ExclusionList) -> str:
    """A pod's node affinity, as YAML.

    A term with no requirement would match no node, so the one on the label is always there.
    """
    lines = [
        "affinity:",
        "  nodeAffinity:",
        "    requiredDuringSchedulingIgnoredDuringExecution:",
        "      nodeSelectorTerms:",
        "        - matchExpressions:",
        f"            - {{key: {KEY}, operator: DoesNotExist}}",
    ]
    if entries := accepted(listing, "k8s"):
        lines.append("          matchFields:")
    for entry in entries:
        # A field takes one value. The hostname label takes many, but need not be the node's name.
        lines.append(f"            {comment(entry)}")
        lines.append(f'            - {{key: metadata.name, operator: NotIn, values: ["{entry.host}"]}}')
    return "\n".join(lines) + "\n"


def _marking(listing: ExclusionList, with_taint: bool) -> str:
    lines = [
        line for entry in accepted(listing, "k8s") for line in (comment(entry), *_marks(entry, with_taint))
    ]
    return script(listing, *lines, *_unmarking(listing))


def _marks(entry: Entry, with_taint: bool) -> list[str]:
    mark = f"--overwrite node {entry.host} {KEY}={entry.rule}"
    taint = [f"kubectl taint {mark}:{EFFECT} || status=1"] if with_taint else []
    return [f"kubectl label {mark} || status=1", *taint]


def _unmarking(listing: ExclusionList) -> list[str]:
    if listing.pool:
        return ["# Nothing is unmarked, because this list is of one pool only."]
    return [
        "# Unmarks the nodes that are no longer listed.",
        f"marks=$(kubectl get nodes -l {KEY} -o 'jsonpath={_MARKS}') || exit 1",
        releasable(listing, "k8s"),
        f"  if kubectl get node \"$node\" -o 'jsonpath={{.spec.taints[*].key}}' | grep -qwF {KEY}; then",
        f'    kubectl taint node "$node" {KEY}- || {{ status=1; continue; }}',
        "  fi",
        f'  kubectl label node "$node" {KEY}- || status=1',
        "done",
    ]


def _device_rule(device: Device, entry: Entry) -> str:
    """The command that applies one DeviceTaintRule. A node's name may be too long to be part of its name."""
    digest = sha256(f"{device.driver}/{device.pool}".encode()).hexdigest()[:12]
    rule = {
        "kind": "DeviceTaintRule",
        "metadata": {
            "name": f"gpuledger-{digest}-{device.name}",
            "labels": {KEY: entry.rule},
            "annotations": {"gpuledger.io/node": entry.host},
        },
        "spec": {
            "deviceSelector": {"driver": device.driver, "pool": device.pool, "device": device.name},
            "taint": {"key": KEY, "value": entry.rule, "effect": EFFECT},
        },
    }
    return f"apply_rule {shlex.quote(json.dumps(rule)[1:])}"
