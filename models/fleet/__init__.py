"""Names of hosts and devices."""
