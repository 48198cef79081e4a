from tests.support.evaluation import (  # noqa: F401
    create_word_policy,
    invoke_eval,
    labeled_file,
    one_word_policy,
    two_word_policy,
    write_jsonl,
)
from tests.support.kafka import kafka, topics  # noqa: F401
