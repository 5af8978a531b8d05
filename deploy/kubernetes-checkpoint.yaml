# Lets the account of kubernetes.yaml annotate pods, for `annotate = true` under [checkpoint].
# Kubernetes cannot limit a patch to one key, so this also allows changing a pod's image.
# To limit it to some namespaces, bind the role in each with a RoleBinding instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-checkpoint
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-checkpoint
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuledger-checkpoint
subjects:
  - kind: ServiceAccount
    name: gpuledger
    namespace: gpuledger
