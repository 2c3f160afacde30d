"""Rates, calibration and drift, computed on batches of outcomes."""
