#!/usr/bin/env bash
# The servers, the browser and the Java that `make test-live` needs. The tests start them, on loopback only.
set -euo pipefail

packages=(busybox chromium curl default-jre-headless fonts-dejavu-core gcc git iproute2 mariadb-server munge
    nginx openssl prometheus prometheus-alertmanager slurm-wlm slurmdbd util-linux victoria-metrics)
if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u)" = installed ]; then
    exit 0
fi

# Debian would start each service on every address.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    printf '#!/bin/sh\nexit 101\n' > "$policy"
    chmod +x "$policy"
    trap 'rm -f "$policy"' EXIT
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
