from tests.support.kafka import kafka, topics  # noqa: F401
