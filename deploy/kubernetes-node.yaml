# Probes each node's idle GPUs every hour, and serves the results to Prometheus. Set both images to the one that
# your jobs use, or any with PyTorch for CUDA. After applying this:
#   gpuledger node-package gpuledger-node
#   kubectl -n gpuledger-node create configmap gpuledger-node --from-file=gpuledger-node
apiVersion: v1
kind: Namespace
metadata:
  name: gpuledger-node
  labels:
    # For hostPID.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuledger-agent
  namespace: gpuledger-node
spec:
  selector:
    matchLabels:
      app: gpuledger-agent
  template:
    metadata:
      labels:
        app: gpuledger-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9400"
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      # A node that is kept out must be probed, or it could never return.
      tolerations:
        - operator: Exists
      # This runtime shows it every GPU. It requests none, which would take them from jobs.
      runtimeClassName: nvidia
      # Else NVML hides other pods' processes, and the probe could not give way to a job that starts.
      hostPID: true
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: probe
          image: pytorch:local
          command: [python3, /gpuledger/gpuledger-node, probe, --every, 1h, --output, /results/probe.jsonl]
          env: &env
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts: &mounts
            - name: package
              mountPath: /gpuledger
            - name: results
              mountPath: /results
        - name: agent
          image: pytorch:local
          command: [python3, /gpuledger/gpuledger-node, agent, --probes, /results/probe.jsonl]
          # Where no dcgm-exporter runs, leave out --only-probes.
          args: [--only-probes, --address, 0.0.0.0]
          env: *env
          ports:
            - name: metrics
              containerPort: 9400
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext: *unprivileged
          volumeMounts: *mounts
      volumes:
        - name: package
          configMap:
            name: gpuledger-node
        - name: results
          emptyDir: {}
