"""OpenTelemetry spans to actions, without I/O but for the temporary file of `file`."""
