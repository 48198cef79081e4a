"""`modsieve rules match`, `eval`, `parse`, `convert` and `vote`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modsieve.cli.commands import rules_mining
from modsieve.cli.commands.rules_mining import (
    DialectOption,
    LabelOption,
    RulesArgument,
    read_labeled_posts,
)
from modsieve.cli.inputs import FileArgument, FilesArgument, Inputs, add_input_options
from modsieve.cli.options import (
    DeviceOption,
    PolicyOption,
    escape_control_characters,
    load_moderator,
    prepare_process,
)
from modsieve.cli.output import (
    JsonOption,
    print_rows,
    print_stderr,
    print_table,
    should_write_json,
    write_json,
)
from modsieve.errors import ModsieveError

if TYPE_CHECKING:
    from modsieve.rules.rule_engine import RuleEngine
    from modsieve.rules.schema import DialectName

app = typer.Typer()
group = typer.Typer(help="Write, test and measure rules.", no_args_is_help=True)
app.add_typer(group, name="rules")

_AMR_MODEL_OPTION = typer.Option("--amr-model", metavar="DIRECTORY", help="An amrlib parser.")


def _load_engine(
    source: str, dialect: "DialectName | None", amr_model: Path | None, device: str
) -> "RuleEngine":
    from modsieve.policy import AmrParserConfig
    from modsieve.rules.rule_engine import RuleEngine
    from modsieve.tools.rule_mining.rule_files import load_rule_source

    rules, parser_config = load_rule_source(source, dialect)
    if amr_model:
        parser_config = AmrParserConfig(model=str(amr_model))
    if parser_config:
        prepare_process()
    return RuleEngine(rules, parser_config, device)


def _warn_about_missing_graphs(engine: "RuleEngine", post_count: int) -> None:
    if post_count and engine.has_graph_rules and not engine.parser:
        print_stderr(
            f"warning: graph rules cannot match {post_count:,} posts with no `amr`: set --amr-model"
        )


@group.command("match")
@add_input_options
def match_rules(
    rules: RulesArgument,
    file: FileArgument,
    inputs: Inputs,
    dialect: DialectOption = None,
    amr_model: Annotated[Path | None, _AMR_MODEL_OPTION] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Show the rules that each post matches."""
    from modsieve.tools.rule_mining.matching import build_match_record, iterate_results

    engine = _load_engine(rules, dialect, amr_model, device)
    rows = []
    missing_graph_count = 0
    for post, result in iterate_results(engine, inputs.read_posts(file)):
        if not post.amr:
            missing_graph_count += 1
        record = build_match_record(post, result)
        if should_write_json(as_json):
            write_json(record)
            continue
        lines = [
            f"{match['rule']}: {match['subgraph'] or ', '.join(match['words'])}"
            for match in record["matches"]
        ]
        rows.append([post.id, post.text, "\n".join(lines + result.notes) or None])
    if rows:
        print_table(["post", "text", "matches"], rows)
    _warn_about_missing_graphs(engine, missing_graph_count)


@group.command("eval")
@add_input_options
def evaluate_rules(
    rules: RulesArgument,
    files: FilesArgument,
    inputs: Inputs,
    label: Annotated[
        str | None, typer.Option("--label", help="Score every rule against this label.")
    ] = None,
    error_sample_size: Annotated[
        int,
        typer.Option("--errors", min=0, help="List the errors among this many random posts."),
    ] = 0,
    baseline_policy: Annotated[
        str | None,
        typer.Option("--against", metavar="POLICY", help="Score this policy beside the rules."),
    ] = None,
    dialect: DialectOption = None,
    amr_model: Annotated[Path | None, _AMR_MODEL_OPTION] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Measure each rule, and the whole set, on labelled posts."""
    from modsieve.tools.rule_mining import evaluate

    engine = _load_engine(rules, dialect, amr_model, device)
    rules_by_label = evaluate.group_rules_by_label(engine.rules, label)
    if not rules_by_label:
        raise ModsieveError(f"{rules} has no rule that flags or escalates")
    posts = read_labeled_posts(inputs, files, rules_by_label)
    verdicts = load_moderator(baseline_policy, device).classify(posts) if baseline_policy else []
    evaluation = evaluate.evaluate_rules(engine, rules_by_label, posts, error_sample_size, verdicts)

    for name in evaluation.skipped_labels:
        print_stderr(f"warning: no post has the label {name}, so its rules are skipped")
    if should_write_json(as_json):
        write_json(evaluation.tables)
    else:
        for title, rows in evaluation.tables.items():
            print_rows(rows, title=title.capitalize())
    _warn_about_missing_graphs(engine, sum(not post.amr for post in posts))


@group.command("parse")
@add_input_options
def parse_posts(
    file: FileArgument,
    inputs: Inputs,
    amr_model: Annotated[Path, _AMR_MODEL_OPTION],
    device: DeviceOption = "auto",
) -> None:
    """Write the posts as JSON Lines, and add a graph to each that has none."""
    from modsieve.policy import AmrParserConfig
    from modsieve.rules.amr.parser import AmrParser
    from modsieve.tools.rule_mining.matching import add_graphs

    prepare_process()
    parser = AmrParser(AmrParserConfig(model=str(amr_model)), device)
    failure_count = 0
    for record in add_graphs(parser, (entry.post for entry in inputs.read_entries([file], ()))):
        write_json(record)
        if not record["amr"]:
            failure_count += 1
    if failure_count:
        print_stderr(
            f"warning: {failure_count:,} posts could not be parsed in full, and have no `amr`"
        )


@group.command("convert")
def convert_rules(
    rules: RulesArgument,
    dialect: DialectOption = None,
    label: Annotated[
        str | None, typer.Option("--label", help="Set this label on every rule.")
    ] = None,
) -> None:
    """Print a POTATO file as TOML."""
    from modsieve.tools.rule_mining.rule_files import convert_to_toml

    typer.echo(escape_control_characters(convert_to_toml(rules, dialect, label)), nl=False)


@group.command("vote")
@add_input_options
def fit_vote(
    files: FilesArgument,
    inputs: Inputs,
    label: LabelOption = "offensive",
    policy: PolicyOption = "default",
    device: DeviceOption = "auto",
) -> None:
    """Fit a vote between a label's rules and its models, and print it for the policy."""
    import tomlkit

    from modsieve.policy import load_policy

    loaded_policy = load_policy(policy)
    posts = read_labeled_posts(inputs, files, [label])
    prepare_process()
    from modsieve.tools.rule_mining.vote import fit_policy_vote

    comparison = fit_policy_vote(loaded_policy, label, posts, device)
    print_stderr(f"union: {comparison.union_metrics}")
    print_stderr(f"vote: {comparison.vote_metrics}")
    typer.echo(tomlkit.dumps({"labels": {label: {"vote": comparison.vote.model_dump()}}}), nl=False)


group.add_typer(rules_mining.app)
