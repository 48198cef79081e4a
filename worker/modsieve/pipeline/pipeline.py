"""Everything that a policy does outside the models."""

from dataclasses import dataclass

from modsieve.pipeline.evidence import ScreenInfo
from modsieve.pipeline.label_table import LabelTable
from modsieve.pipeline.postprocessor import Postprocessor
from modsieve.pipeline.preprocessor import Preprocessor
from modsieve.pipeline.router import Router
from modsieve.pipeline.tokenizer import WindowTokenizer
from modsieve.policy import Policy
from modsieve.posts import Post
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import Rule

WARM_UP_TEXTS = ("thanks, see you tomorrow 👋", "what a stupid thing to say about those people")


@dataclass(frozen=True)
class PipelineSpec:
    """A picklable snapshot of a policy's files, so that every process uses the same version."""

    policy: Policy
    rules: list[Rule]
    screens: list[tuple[str, list[str]]]
    """For each screen model, its serialized tokenizer and its label names."""
    parser_device: str = "cpu"
    """The device of the AMR parser, if the policy has one."""


class Pipeline:
    """The stages around the models: `preprocessor`, then `router`, then `postprocessor`."""

    def __init__(self, spec: PipelineSpec) -> None:
        self.spec = spec
        self.policy = spec.policy
        self.labels = LabelTable(spec.policy)
        self.rules = RuleEngine(spec.rules, spec.policy.amr, spec.parser_device)
        screens = [
            ScreenInfo(WindowTokenizer(tokenizer), names) for tokenizer, names in spec.screens
        ]
        tokenizers = [screen.tokenizer for screen in screens]
        self.preprocessor = Preprocessor(self.labels, self.rules, tokenizers)
        self.router = Router(self.labels)
        self.postprocessor = Postprocessor(spec.policy, self.labels, screens)

    @property
    def warnings(self) -> list[str]:
        """Problems with the policy's rules that do not prevent it from running."""
        empty_files = [path for path in self.policy.rules if not path.stat().st_size]
        return [*self.rules.warnings, *(f"{path} is empty" for path in empty_files)]

    def warm_up(self) -> None:
        """Load the normalizer's tables, so that the first real post is not slow."""
        self.preprocessor.preprocess([Post(text) for text in WARM_UP_TEXTS])
