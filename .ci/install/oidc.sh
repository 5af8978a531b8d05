#!/usr/bin/env bash
# The OIDC provider that `make test-live` logs in through, and Node.js from conda-forge, into .tools/.
set -euo pipefail
cd "$(dirname "$0")/../.."

prefix=$PWD/.tools/oidc
if [ ! -x "$prefix/bin/node" ]; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'nodejs=24'
fi
if [ ! -d "$prefix/node_modules/oidc-provider" ]; then
    PATH=$prefix/bin:$PATH npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund \
        --no-update-notifier oidc-provider@9.16.1
fi
