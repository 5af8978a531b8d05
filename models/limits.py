"""Limits on input, set well above real use. Input past one is refused."""

MAX_LINE_BYTES = 4 * 1024**2
MAX_HOSTS_IN_LIST = 200_000
# All the lists in one piece of Slurm's accounting, which is read 4 MiB at a time.
MAX_HOSTS_IN_LISTS = 20_000_000
# The longest name that DNS allows. Without it, one long prefix would be copied for each host in a list.
MAX_HOST_NAME_LENGTH = 253
MAX_REPLY_BYTES = 1024**3
MAX_DECOMPRESSION_RATIO = 5_000
# A small archive of one repeated line has an extreme ratio and is still harmless.
RATIO_APPLIES_FROM_BYTES = 1024**3
# Outage lists, inventories and check results. A row counts once for each host in its host list.
# Slurm's controller log and node listings may gain as many rows from their host lists.
MAX_TABLE_BYTES = 512 * 1024**2
MAX_TABLE_ROWS = 2_000_000
MAX_SIMULATED_HOST_DAYS = 1_000_000
