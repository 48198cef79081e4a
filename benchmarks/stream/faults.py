"""Run the fault harness, print its result as JSON, and exit with 1 if a guarantee was violated.

The seed determines the posts and the order of the faults.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict

from tests.support.fault_harness import FAULTS, FaultHarness
from tests.support.kafka_broker import Cluster


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.stream.faults", description=__doc__)
    parser.add_argument("--posts", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=2, choices=range(2, 17), metavar="N")
    parser.add_argument("--policy", default="fast")
    parser.add_argument("--no-model", action="store_true")
    arguments = parser.parse_args()
    policy = None if arguments.no_model else arguments.policy
    with (
        tempfile.TemporaryDirectory(prefix="modsieve-kafka-") as directory,
        Cluster(directory) as cluster,
    ):
        harness = FaultHarness(cluster, policy, arguments.seed, arguments.processes)
        result = harness.run_faults(arguments.posts, arguments.faults, arguments.only)
    print(json.dumps(vars(result) | {"audit": asdict(result.audit)}, indent=2))
    sys.exit(0 if result.has_passed else 1)


if __name__ == "__main__":
    main()
