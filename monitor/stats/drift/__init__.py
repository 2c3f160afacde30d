"""Finds changes in an agent's surprise rate and confidence."""
