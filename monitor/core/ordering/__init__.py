"""When a session's records can be applied, and when it next needs attention."""
