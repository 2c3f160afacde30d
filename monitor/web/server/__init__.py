"""The live page: it follows the monitor's topics and answers requests."""
