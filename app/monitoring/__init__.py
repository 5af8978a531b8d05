"""Alerts and metrics for the site's own monitoring."""
