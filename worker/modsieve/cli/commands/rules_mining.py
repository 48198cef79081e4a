"""`modsieve rules mine`, `refine` and `review`, and the options of all rule commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from modsieve.cli.inputs import FilesArgument, Inputs, add_input_options
from modsieve.cli.options import escape_control_characters
from modsieve.cli.output import JsonOption, print_stderr, print_table, should_write_json, write_json
from modsieve.errors import ModsieveError
from modsieve.posts import Post

app = typer.Typer()

_MAX_EXAMPLE_CHARS = 120

RulesArgument = Annotated[
    str,
    typer.Argument(
        metavar="RULES", help="A rule file (TOML, or POTATO's JSON or TSV) or a policy."
    ),
]
DialectOption = Annotated[
    Literal["potato", "potato-2021"] | None,
    typer.Option("--dialect", help="A POTATO file's dialect. By default it is inferred."),
]
LabelOption = Annotated[str, typer.Option("--label", help="The target label.")]
FeatureTypeOption = Annotated[
    Literal["auto", "words", "graphs"],
    typer.Option("--on", help="The feature type. auto: graphs, if most posts have one."),
]
RankingOption = Annotated[
    Literal["tree", "weight"],
    typer.Option("--rank", help="Gini importance, or logistic-regression weight."),
]
FeatureCountOption = Annotated[
    int, typer.Option("--features", min=1, help="The number of frequent features to rank.")
]
MinPrecisionOption = Annotated[
    float, typer.Option("--min-precision", min=0, max=1, help="Omit candidates below it.")
]
MinMatchesOption = Annotated[
    int, typer.Option("--min-matches", min=1, help="The true matches that a rule must add.")
]


def read_labeled_posts(inputs: Inputs, files: list[Path], labels: Iterable[str]) -> list[Post]:
    """Read the posts that have any of `labels`, and warn about malformed graphs."""
    from modsieve.tools.rule_mining.features import read_graph_or_empty

    posts = inputs.read_labeled_posts(files, labels)
    post_ids = [
        post.id for post in posts if post.amr and not read_graph_or_empty(post.amr).concepts
    ]
    if post_ids:
        print_stderr(
            f"warning: {len(post_ids):,} posts have a broken `amr`; the first is {post_ids[0]}"
        )
    return posts


def _format_suggestion_row(record: dict[str, Any]) -> list[Any]:
    examples = [f"+ {text[:_MAX_EXAMPLE_CHARS]}" for text in record["true_examples"][:1]]
    examples += [f"- {text[:_MAX_EXAMPLE_CHARS]}" for text in record["false_examples"][:1]]
    values = [record[key] for key in ("pattern", "importance", "precision", "recall")]
    return [*values, "\n".join(examples)]


def _print_escaped(text: str) -> None:
    typer.echo(escape_control_characters(text))


@app.command("mine")
@add_input_options
def mine_rules(
    files: FilesArgument,
    inputs: Inputs,
    label: LabelOption = "offensive",
    rule_file: Annotated[
        Path | None,
        typer.Option("--out", help="Mine the posts that this file misses, and append the rules."),
    ] = None,
    max_rules: Annotated[
        int, typer.Option("--top", min=1, help="The maximum number of rules.")
    ] = 100,
    feature_type: FeatureTypeOption = "auto",
    ranking: RankingOption = "tree",
    feature_count: FeatureCountOption = 2500,
    min_precision: MinPrecisionOption = 0.9,
    min_matches: MinMatchesOption = 5,
    as_json: JsonOption = False,
) -> None:
    """Suggest rules from labelled posts, best first."""
    from modsieve.tools.rule_mining import suggest
    from modsieve.tools.rule_mining.dataset import RuleDataset

    dataset = RuleDataset(read_labeled_posts(inputs, files, [label]), label)
    config = suggest.MiningConfig(feature_type, ranking, feature_count, min_precision, min_matches)
    records, total_metrics = suggest.mine_rules(dataset, config, max_rules, rule_file)

    if should_write_json(as_json):
        for record in records:
            write_json(record)
    elif records:
        columns = ["pattern", "importance", "precision", "recall", "examples"]
        print_table(columns, map(_format_suggestion_row, records))
    hint = "" if records else "; lower --min-precision or --min-matches to see more"
    print_stderr(f"{len(records)} new rules; the whole set has {total_metrics}{hint}")


@app.command("refine")
@add_input_options
def refine_rules(
    rules: RulesArgument,
    files: FilesArgument,
    inputs: Inputs,
    rule_name: Annotated[
        str | None, typer.Option("--rule", help="Refine only the rule of this name.")
    ] = None,
    min_precision: MinPrecisionOption = 0.9,
    min_recall: Annotated[
        float,
        typer.Option(
            "--min-recall", min=0, max=1, help="A filler's fraction of the rule's true matches."
        ),
    ] = 0.01,
    dialect: DialectOption = None,
) -> None:
    """Replace wildcards with their high-precision fillers, and print the new rules."""
    from modsieve.rules.loader import normalize_label
    from modsieve.tools.rule_mining.dataset import RuleDataset
    from modsieve.tools.rule_mining.refine import refine_rule, select_refinable_rules
    from modsieve.tools.rule_mining.rule_files import FILE_HEADER, format_rule, load_rule_source

    all_rules, _ = load_rule_source(rules, dialect)
    labels = {
        rule: normalize_label(str(rule.label))
        for rule in select_refinable_rules(all_rules, rule_name)
    }
    if not labels:
        description = f"rule {rule_name!r}" if rule_name else "rule"
        raise ModsieveError(f"{rules} has no {description} with a wildcard")
    posts = read_labeled_posts(inputs, files, dict.fromkeys(labels.values()))

    typer.echo(FILE_HEADER, nl=False)
    for rule, label in labels.items():
        refinement = refine_rule(rule, RuleDataset(posts, label), min_precision, min_recall)
        print_stderr(f"{rule.name}: {refinement.original_metrics}")
        for filler, metrics in refinement.filler_metrics.items():
            print_stderr(
                f"  {filler}: {metrics.true_positives:,} true and {metrics.false_positives:,} false"
            )
        if refinement.refined_rule is None:
            print_stderr("  no filler meets the minimums")
            continue
        print_stderr(f"  refined: {refinement.refined_metrics}")
        table = format_rule(refinement.refined_rule, str(refinement.refined_metrics))
        typer.echo(escape_control_characters(table), nl=False)


@app.command("review")
@add_input_options
def review_rules(
    rule_file: Annotated[
        Path, typer.Argument(metavar="RULES", help="The TOML file to create or extend.")
    ],
    files: FilesArgument,
    inputs: Inputs,
    label: LabelOption = "offensive",
    feature_type: FeatureTypeOption = "auto",
    ranking: RankingOption = "tree",
    feature_count: FeatureCountOption = 2500,
    min_precision: MinPrecisionOption = 0.6,
    min_matches: MinMatchesOption = 3,
) -> None:
    """Accept, reject or edit suggestions one by one. Each answer is saved at once."""
    from modsieve.tools.rule_mining.dataset import RuleDataset
    from modsieve.tools.rule_mining.review import ReviewSession
    from modsieve.tools.rule_mining.suggest import MiningConfig

    dataset = RuleDataset(read_labeled_posts(inputs, files, [label]), label)
    config = MiningConfig(feature_type, ranking, feature_count, min_precision, min_matches)
    ReviewSession(rule_file, dataset, config, typer.prompt, _print_escaped).review_suggestions()
