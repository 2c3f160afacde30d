"""Saved conversations: their forms, the segment that each JSON value holds, and the records of a session."""
