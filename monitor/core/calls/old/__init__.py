"""Until its callers have moved."""
