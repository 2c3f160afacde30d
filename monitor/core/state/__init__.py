"""Sessions as stored bytes."""
