"""Divergence monitor: what agents do that their self-models did not predict."""

__version__ = "0.3.0"
