"""Limits on input, set well above real use. Input past one is refused."""

MAX_LINE_BYTES = 4 * 1024**2
MAX_HOSTS_IN_LIST = 200_000
MAX_REPLY_BYTES = 1024**3
MAX_DECOMPRESSION_RATIO = 5_000
# A small archive of one repeated line has an extreme ratio and is still harmless.
RATIO_APPLIES_FROM_BYTES = 1024**3
# Outage lists, inventories and check results. A row counts once for each host in its host list.
MAX_TABLE_BYTES = 512 * 1024**2
MAX_TABLE_ROWS = 2_000_000
MAX_SIMULATED_HOST_DAYS = 1_000_000
