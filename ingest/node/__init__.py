"""GPU health through NVML, for hosts without DCGM."""
