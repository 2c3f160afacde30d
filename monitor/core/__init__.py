"""The analysis itself. It does no I/O and reads no clock: records and times go in, results come out."""
