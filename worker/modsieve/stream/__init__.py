"""The Kafka transport. `worker.py` shows the order: consume, process, produce, commit."""
