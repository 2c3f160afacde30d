"""Learns what is usual for an agent from its past actions. The core only applies what is learned here."""
