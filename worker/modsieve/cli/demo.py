"""Prints the records that the worker published in `modsieve demo`."""

import asyncio
import logging
from typing import Any

from modsieve.cli.options import prepare_process
from modsieve.cli.output import (
    create_console,
    format_cell,
    print_stderr,
    should_write_json,
    write_json,
)
from modsieve.policy import load_policy
from modsieve.verdicts import STAGES

_STYLES = {"allow": "bold green", "review": "bold yellow", "block": "bold red"}


def show_demo(policy: str, device: str, precision: str, as_json: bool) -> None:
    """Run the demo, and print its verdicts as a table or as JSON Lines."""
    load_policy(policy)
    from modsieve.stream.demo import SAMPLE_POSTS, run_demo

    prepare_process(log_level="error")
    from modsieve.engine.policy_watcher import PolicyWatcher

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it warns during start-up
    print_stderr(f"Starting a broker and the worker, with policy `{policy}`.")
    print_stderr("A first run downloads and converts the models, which takes a minute or more.")
    print_stderr("Some of the sample posts are abusive on purpose.")
    published = asyncio.run(run_demo(PolicyWatcher(policy, device, precision)))
    verdicts = sorted(published["verdicts"], key=lambda verdict: int(verdict["post_id"]))
    rows = list(zip(SAMPLE_POSTS, verdicts, strict=True))
    if should_write_json(as_json):
        for text, verdict in rows:
            write_json(verdict | {"text": text})
    else:
        _print_verdicts(rows)
    print_stderr(
        f"{len(verdicts)} verdicts were published, and {len(published['review'])} review records."
    )
    for letter in published["dead-letters"]:
        print_stderr(
            f"One record was not a post, and became a dead letter: {letter['error']['message']}."
        )
    print_stderr("Next: modsieve classify --text 'your own post', or modsieve run --help")


def _print_verdicts(rows: list[tuple[str, Any]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table("Post", "Action", "Decided by", "Why", box=box.HORIZONTALS, show_lines=True)
    for text, verdict in rows:
        post = format_cell(text)
        for label in verdict["labels"].values():
            for item in label["evidence"]:
                if item["kind"] == "span":
                    post.stylize("underline", item["start"], item["end"])
        action = format_cell(verdict["action"], _STYLES[verdict["action"]])
        table.add_row(
            post, action, _format_deepest_stage(verdict), format_cell(verdict["explanation"])
        )
    create_console().print(table)


def _format_deepest_stage(verdict: Any) -> str:
    stage, layer = max(
        (STAGES.index(label["stage"]), label["layer"] or 0) for label in verdict["labels"].values()
    )
    return f"screen, layer {layer}" if STAGES[stage] == "screen" else STAGES[stage]
