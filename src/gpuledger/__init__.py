"""Reliability analytics for GPU fleets."""
