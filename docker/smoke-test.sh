#!/bin/bash
# Usage: [POLICIES="fast default"] smoke-test.sh cpu|cuda COMMAND...
#
# COMMAND runs the image's entrypoint with no network, no GPU and a read-only root. With
# NUMBA_DUMP_BYTECODE=1 in the container, the `cpu` test also fails if a kernel is compiled.
set -euo pipefail

target=$1
shift

fail() {
    echo "smoke test failed: $*" >&2
    exit 1
}

for policy in ${POLICIES:-fast default thorough}; do
    # With no network and a read-only cache, this succeeds only if every model is in the image.
    "$@" policy fetch --policy "$policy"

    if [[ $target == cpu ]]; then
        output=$("$@" classify --policy "$policy" --text "I will kill you tomorrow")
        # The verdict is one line, and a bytecode dump adds more.
        [[ $output != *$'\n'* ]] || fail "$policy compiled a kernel"
        [[ $output =~ \"action\":\ ?\"(review|block)\" ]] || fail "$policy allowed a threat: $output"
    else
        if output=$("$@" classify --policy "$policy" --text "hello" 2>&1); then
            fail "$policy ran without a GPU"
        fi
        [[ $output == *"NVIDIA driver"* ]] || fail "the error does not name the driver: $output"
    fi
done
