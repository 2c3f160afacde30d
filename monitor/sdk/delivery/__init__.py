"""Takes records out of the process, off the agent's thread."""
