"""Divergence monitor: what agents do that their self-models did not predict."""
