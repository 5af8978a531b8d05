# Lets the account of kubernetes.yaml run `gpuledger apply --confirm`, which taints and labels nodes.
# Kubernetes cannot limit a patch to one key, so this allows any change to a node's metadata and spec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-apply
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-apply
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuledger-apply
subjects:
  - kind: ServiceAccount
    name: gpuledger
    namespace: gpuledger
