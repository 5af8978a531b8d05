"""The chance that a host fails within 7 days: a self-exciting hazard that each fleet fits for itself."""
