"""Obtain each post's graph, from its `amr` field or from the parser, and match the graph rules."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice

from modsieve.rules.amr.graph import Graph, GraphParseError, get_lemma, read_graph
from modsieve.rules.amr.graph_rules import GraphRuleSet
from modsieve.rules.amr.parser import AmrParser, split_sentences
from modsieve.rules.amr.prefilter import WORD, ConceptAligner, KeywordPrefilter
from modsieve.rules.schema import Rule, RuleResult
from modsieve.text.edits import Span

MAX_PARSED_SENTENCES = 16
"""The limit for one post."""


@dataclass(slots=True)
class GraphMatchRequest:
    """One post's input to the graph rules, and their result."""

    amr: str | None
    text: str
    """The normalized text."""
    masked_text: str
    """`text` with the word rules' masks applied."""
    decided_labels: Collection[str]
    """Labels that are already flagged. The post is not parsed for their rules."""
    result: RuleResult = field(default_factory=RuleResult)


@dataclass(slots=True)
class _GraphMatchContext:
    """One post's graph while it is assembled."""

    request: GraphMatchRequest
    graph: Graph = field(default_factory=Graph)
    node_sentences: list[Span] = field(default_factory=list)
    """For each node, the span of the text that it came from."""
    sentences_to_parse: dict[Span, str] = field(default_factory=dict)
    candidate_rules: list[Rule] = field(default_factory=list)
    """The rules for which the sentences are parsed."""

    def add_graph(self, graph: Graph, sentence: Span) -> None:
        self.graph.extend(graph)
        self.node_sentences += [sentence] * len(graph.concepts)

    def mark_candidates_unchecked(self, cause: str) -> None:
        self.request.result.mark_unchecked(self.candidate_rules, cause)


class AmrRuleMatcher:
    """Matches graph rules against posts.

    Attributes:
        unanchored_rules: Rules for which every post needs a graph.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rule_set = GraphRuleSet(rules)
        self._prefilter = KeywordPrefilter(self._rule_set.rules)
        self.unanchored_rules = [rule.rule for rule in self._prefilter.unanchored_rules]

    def match_batch(self, requests: Sequence[GraphMatchRequest], parser: AmrParser | None) -> None:
        """Fill in the `result` of every request. All sentences are parsed in one call."""
        contexts = [_GraphMatchContext(request) for request in requests]
        for context in contexts:
            if not _read_amr_field(context) and self._rule_set.rules:
                self._select_sentences(context, has_parser=parser is not None)
        if parser:
            _parse_sentences(parser, contexts)
        for context in contexts:
            if context.graph.concepts and self._rule_set.rules:
                self._match_graph(context)

    def _select_sentences(self, context: _GraphMatchContext, has_parser: bool) -> None:
        text = context.request.masked_text
        graph_rules = [
            graph_rule
            for graph_rule in self._prefilter.select_rules(text)
            if graph_rule.rule.label not in context.request.decided_labels
        ]
        if not graph_rules:
            return
        context.candidate_rules = [graph_rule.rule for graph_rule in graph_rules]
        if not has_parser:
            context.mark_candidates_unchecked("there is no graph and no parser")
            return
        sentences = self._prefilter.select_sentences(graph_rules, text, split_sentences(text))
        for start, end in islice(sentences, MAX_PARSED_SENTENCES):
            context.sentences_to_parse[start, end] = " ".join(text[start:end].split())
        if next(sentences, None):
            context.mark_candidates_unchecked(f"only {MAX_PARSED_SENTENCES} sentences are parsed")

    def _match_graph(self, context: _GraphMatchContext) -> None:
        graph = context.graph
        result = context.request.result
        graph_matches = self._rule_set.match_graph(graph, _find_masked_nodes(context))
        result.mark_unchecked(graph_matches.unchecked_rules, "the graph search limit was reached")
        if not graph_matches.matched_rules:
            return
        aligner = ConceptAligner(context.request.masked_text)
        for rule, matches in graph_matches.matched_rules:
            spans: set[Span] = set()
            for match in matches:
                concepts = [
                    (graph.concepts[node], context.node_sentences[node]) for node in match.nodes
                ]
                spans.update(aligner.align_concepts(concepts))
            subgraph = " ".join(graph.format_subgraph(*match) for match in matches)
            result.matches.append(rule.create_match(sorted(spans), subgraph))


def _read_amr_field(context: _GraphMatchContext) -> bool:
    """Add the graph in the post's `amr` field, and return whether it has a valid one."""
    request = context.request
    if not request.amr or request.amr.isspace():
        return False
    try:
        graph = read_graph(request.amr)
    except GraphParseError as error:
        request.result.notes.append(f"the post's `amr` is broken and was ignored: {error}")
        return False
    context.add_graph(graph, (0, len(request.text)))
    return True


def _parse_sentences(parser: AmrParser, contexts: Sequence[_GraphMatchContext]) -> None:
    graphs = parser.parse_sentences(
        sentence for context in contexts for sentence in context.sentences_to_parse.values()
    )
    for context in contexts:
        has_failure = False
        for span, sentence in context.sentences_to_parse.items():
            penman = graphs[sentence]
            if penman:
                context.add_graph(read_graph(penman), span)
            else:
                has_failure = True
        if has_failure:
            context.mark_candidates_unchecked("a sentence could not be parsed")


def _find_masked_nodes(context: _GraphMatchContext) -> set[int]:
    """Return the nodes for words that a word rule masked. An `amr` field still contains them."""
    request = context.request
    if request.masked_text == request.text:
        return set()
    masked_words = set(WORD.findall(request.text)) - set(WORD.findall(request.masked_text))
    concepts = context.graph.concepts
    return {node for node, concept in enumerate(concepts) if get_lemma(concept) in masked_words}
