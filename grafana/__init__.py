"""Sources of the dashboards, the alert rules and the runbook. `python -m grafana` writes them."""
