"""The exclusion policy: a pure function of a cluster's history, a time and the settings."""
