#!/usr/bin/env bash
# The Kubernetes control plane that `make test-live` starts, from conda-forge into .tools/ (650 MB).
set -euo pipefail
cd "$(dirname "$0")/../.."

prefix=$PWD/.tools/kubernetes
missing=
for program in etcd kube-apiserver kube-scheduler kube-controller-manager kubectl; do
    PATH=$prefix/bin:$PATH command -v "$program" > /dev/null || missing+=" $program"
done
if [ -z "$missing" ]; then
    exit 0
fi
if ! command -v micromamba > /dev/null; then
    echo "Install micromamba and run this again, or put these on PATH:$missing" >&2
    exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    'kubernetes-server=1.34' 'kubernetes-client=1.34' etcd
