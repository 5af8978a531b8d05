"""Deriving tables from the landed facts."""
