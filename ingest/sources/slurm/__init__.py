"""Slurm: accounting, node events and the controller log, saved or live."""
