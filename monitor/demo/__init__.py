"""A simulated fleet with an incident, and all that it takes to watch one."""
