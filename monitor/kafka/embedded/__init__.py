"""The embedded broker, and what clients must do differently for it."""
