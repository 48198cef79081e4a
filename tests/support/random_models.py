"""Checkpoints with real architectures and seeded random weights, for a machine with no network."""

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedTokenizerFast

from modsieve.models.hypothesis import ExitHead, Hypothesis, LoraWeights
from modsieve.policy import ModelConfig

ARCHITECTURES = {
    "screen": ("bert", 6, 384, 12),
    "judge": ("roberta", 24, 1024, 16),
    "baseline": ("bert", 12, 768, 12),
}
"""The model type, layer count, hidden size and head count."""
_WORD_COUNT = 1000


def train_tokenizer(texts, vocabulary_size=30_522):
    """Return a BERT tokenizer whose WordPiece vocabulary is learned from `texts`."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special_tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    trainer = trainers.WordPieceTrainer(
        vocab_size=vocabulary_size, special_tokens=special_tokens, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return tokenizer


def create_random_checkpoint(architecture, output_directory, tokenizer=None):
    """Write an NLI classifier. The default tokenizer knows the words of `create_random_texts`."""
    tokenizer = tokenizer or train_tokenizer(f"w{index}" for index in range(_WORD_COUNT))
    model_type, num_layers, hidden_size, num_heads = ARCHITECTURES[architecture]
    config = AutoConfig.for_model(
        model_type, num_hidden_layers=num_layers, hidden_size=hidden_size,
        intermediate_size=4 * hidden_size, num_attention_heads=num_heads,
        vocab_size=tokenizer.get_vocab_size(), pad_token_id=1,
        id2label=dict(enumerate(["contradiction", "neutral", "entailment"])),
    )  # fmt: skip
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(output_directory)
    pretrained_tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")
    pretrained_tokenizer.save_pretrained(output_directory)
    return ModelConfig(model=str(output_directory))


def create_random_texts(word_counts):
    generator = torch.Generator().manual_seed(0)
    draws = (torch.randint(_WORD_COUNT, [count], generator=generator) for count in word_counts)
    return [" ".join(f"w{index}" for index in indices.tolist()) for indices in draws]


def create_random_hypothesis(text, config, tokenizer, label_names):
    """Return a hypothesis with a soft prompt, a rank-8 adapter and exit heads, as shipped."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape, scale=0.02):
        return scale * torch.randn(shape, generator=generator)

    token_count = len(tokenizer.encode(text, add_special_tokens=False))
    hypothesis = Hypothesis(text, soft_prompt=draw(token_count, config.hidden_size))
    for index in range(config.num_layers):
        hypothesis.adapters[index] = {
            name: LoraWeights(draw(input_size, 8, scale=0.05), draw(8, output_size, scale=0.05))
            for name, (input_size, output_size) in config.linear_shapes.items()
        }
    for index in range(config.num_layers // 3 - 1, config.num_layers - 1, 2):
        hypothesis.exit_heads[index] = {
            name: ExitHead(draw(config.hidden_size), draw(), torch.tensor(0.1))
            for name in label_names
        }
    return hypothesis
