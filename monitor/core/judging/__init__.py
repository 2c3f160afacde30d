"""What a divergence means: signatures, concerns, verdicts and flags."""
