"""Checks a deployment. It only reads: it creates no topic, joins no group and writes no record."""
