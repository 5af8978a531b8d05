"""Reports on failures, downtime and objectives."""
