"""Times, durations and tables as people write and read them."""
