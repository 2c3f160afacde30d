"""Bytes to predictions, actions and receipts."""
