"""What every Kafka client of the monitor shares. It loads neither Faust nor numpy."""
