"""Kubernetes: saved `kubectl -o json` output and watch streams here, and a live server in `collect`."""

from gpuledger.ingest.sources.k8s.saved import read, recognises

__all__ = ["read", "recognises"]
