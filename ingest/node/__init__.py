"""What runs on a GPU host: the agent and the probe.

It all goes into the node package, so it is Python 3.9 and imports no library but pynvml and PyTorch.
"""
