"""The server's way to Kafka: the embedded broker, one writer, and the requests that a worker makes."""
