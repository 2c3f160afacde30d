"""Recordings: two files of records, read in order of time, and what is done with them."""
