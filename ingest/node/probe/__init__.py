"""Active tests of a host's GPUs. Only `worker` and what it loads import PyTorch."""
