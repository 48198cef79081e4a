"""Train and save a tiny sequence-to-sequence model that amrlib loads as a parser."""

import json

import torch
from amrlib.models.parse_xfm.penman_serializer import PenmanSerializer
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BartConfig, BartForConditionalGeneration, PreTrainedTokenizerFast

_MAX_STEPS = 500
# The summed loss of all tokens is then below ln 2, so greedy decoding reproduces every target.
_TARGET_LOSS = 0.005


def compute_loss(model, tokenizer, pairs):
    """Return the mean token loss on (sentence, serialized graph) `pairs`."""
    sentences, graphs = zip(*pairs, strict=True)
    inputs = tokenizer(list(sentences), padding=True, return_tensors="pt")
    targets = tokenizer(list(graphs), padding=True, return_tensors="pt")
    labels = targets.input_ids.masked_fill(targets.attention_mask == 0, -100)
    return model(inputs.input_ids, inputs.attention_mask, labels=labels).loss


def save_amrlib_model(model, tokenizer, directory, max_input_tokens, max_output_tokens):
    """Save `model` and `tokenizer` with the metadata that amrlib requires."""
    model.config.task_specific_params = {
        "parse_amr": {
            "model_name_or_path": str(directory),
            "max_in_len": max_input_tokens,
            "max_out_len": max_output_tokens,
        }
    }
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    metadata = {
        "inference_module": ".parse_xfm.inference",
        "inference_class": "Inference",
        "model_fn": "model.safetensors",
    }
    (directory / "amrlib_meta.json").write_text(json.dumps(metadata))


def train_toy_parser(directory, graphs, unparsable_sentence):
    """Save a BART that has memorized `graphs`, by sentence, and fails on `unparsable_sentence`."""
    pairs = [(text, PenmanSerializer(amr).get_graph_string()) for text, amr in graphs.items()]
    pairs.append((unparsable_sentence, ") )"))
    words = sorted({word for pair in pairs for word in " ".join(pair).split()})
    vocabulary = {
        word: index for index, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *words])
    }
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
    torch.manual_seed(0)
    config = BartConfig(
        vocab_size=len(vocabulary), d_model=48, max_position_embeddings=32, dropout=0.0,
        init_std=0.1, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2,
        decoder_attention_heads=2, encoder_ffn_dim=64, decoder_ffn_dim=64,
    )  # fmt: skip
    model = BartForConditionalGeneration(config)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    with torch.enable_grad():
        for _ in range(_MAX_STEPS):
            loss = compute_loss(model, tokenizer, pairs)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if loss < _TARGET_LOSS:
                break
    save_amrlib_model(model, tokenizer, directory, max_input_tokens=12, max_output_tokens=24)
