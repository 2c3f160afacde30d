"""The worker: it drives the core from Kafka, exactly once."""
