"""The calls and plans in a conversation with a model."""
