"""A simulated fleet. It writes the files that a cluster would, and the real parsers read them."""

from gpuledger.app.demo.loading import load, replace_with_simulation
from gpuledger.app.demo.scenario import Scenario
from gpuledger.app.demo.simulation import simulate

__all__ = ["Scenario", "load", "replace_with_simulation", "simulate"]
