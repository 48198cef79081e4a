import random

import pytest
from aiokafka.partitioner import murmur2

from modsieve.stream.partitioner import assign_partitions


@pytest.mark.parametrize("partition_count", [1, 7, 1000])
def test_partitions_match_murmur2(partition_count):
    generator = random.Random(0)
    keys = [generator.randbytes(generator.randrange(40)) for _ in range(500)]
    expected = [(murmur2(key) & 0x7FFFFFFF) % partition_count for key in keys]
    assert assign_partitions(keys, partition_count) == expected
