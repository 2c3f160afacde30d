"""Rates, calibration and rankings."""
