"""Saved conversations: their forms, the excerpt that each JSON value holds, and the records of a session."""
