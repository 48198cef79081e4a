"""The baseline classifiers. Each loader returns a function from texts to probabilities."""

import os
from itertools import chain

import numpy as np
import torch
from more_itertools import chunked
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from modsieve.models.config import get_cache_directory
from modsieve.models.device import count_available_cores, select_training_device
from modsieve.policy import ModelConfig, load_policy

TOXIC_BERT = ModelConfig(
    model="unitary/toxic-bert", revision="4d6c22e74ba2fdd26bc4f7238f50766b045a0d94"
)
HEADS = ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"]
_INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def _load_tokenizer(model_config):
    return AutoTokenizer.from_pretrained(model_config.model, revision=model_config.revision)


def _load_model(model_config, **options):
    return AutoModelForSequenceClassification.from_pretrained(
        model_config.model, revision=model_config.revision, **options
    )


def _build_sorted_classifier(model_config, compute_logits, batch_size, hypothesis=None):
    """Return a classifier that tokenizes on all cores and runs batches of similar length.

    `compute_logits` maps a dict of padded arrays to a tensor, which may stay on the device.
    """
    pretrained_tokenizer = _load_tokenizer(model_config)
    tokenizer = pretrained_tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)

    def classify(texts):
        inputs = [(text, hypothesis) for text in texts] if hypothesis else texts
        token_ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(inputs)]
        lengths = np.array(list(map(len, token_ids)))
        order = np.argsort(lengths, kind="stable")
        logits = []
        for rows in np.split(order, range(batch_size, len(texts), batch_size)):
            mask = np.arange(lengths[rows[-1]]) < lengths[rows, None]
            input_ids = np.full(mask.shape, pretrained_tokenizer.pad_token_id)
            input_ids[mask] = list(chain.from_iterable(token_ids[row] for row in rows.tolist()))
            arrays = (input_ids, mask.astype(np.int64), np.zeros_like(input_ids))
            logits.append(compute_logits(dict(zip(_INPUT_NAMES, arrays, strict=True))))
        return torch.cat(logits).float().sigmoid().cpu().numpy()[np.argsort(order)]

    return classify


def load_detoxify_baseline(batch_size=32):
    """toxic-bert as Detoxify runs it: fp32, padded batches in arrival order."""
    tokenizer = _load_tokenizer(TOXIC_BERT)
    model = _load_model(TOXIC_BERT)

    @torch.inference_mode()
    def classify(texts):
        logits = [
            model(**tokenizer(batch, return_tensors="pt", truncation=True, padding=True)).logits
            for batch in chunked(texts, batch_size)
        ]
        return torch.cat(logits).sigmoid().numpy()

    return classify


def load_transformers_baseline(model_config, dtype, device="cpu", batch_size=32, hypothesis=None):
    """A model in transformers, with sorted batches."""
    model = _load_model(model_config, dtype=dtype).to(device)

    @torch.inference_mode()
    def compute_logits(batch):
        inputs = {name: torch.from_numpy(array).to(device) for name, array in batch.items()}
        return model(**inputs).logits

    return _build_sorted_classifier(model_config, compute_logits, batch_size, hypothesis)


def load_judge_baseline():
    """Our judge's base model on every post, in transformers: sorted batches, bf16 if native."""
    policy = load_policy("default")
    dtype = select_training_device("cpu").weight_dtype
    return load_transformers_baseline(
        policy.judge, dtype, hypothesis=policy.labels["hate"].hypothesis
    )


def load_onnx_baseline():
    """toxic-bert in ONNX Runtime: fused graph, int8 weights, sorted batches, every core."""
    import onnxruntime

    path = get_cache_directory() / "toxic-bert-int8.onnx"
    if not path.exists():
        _export_int8(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_available_cores()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return _build_toxic_bert(lambda batch: session.run(None, batch)[0])


def load_openvino_baseline(texts):
    """toxic-bert in OpenVINO: int8 weights and activations, with scales fitted on `texts`."""
    os.environ["CI"] = os.environ["NNCF_CI"] = "true"  # disables their telemetry
    import nncf
    import openvino

    path = get_cache_directory() / "toxic-bert-int8.xml"
    if not path.exists():
        tokenizer = _load_tokenizer(TOXIC_BERT)
        fp32_path = path.with_suffix(".fp32.onnx")
        _export_fp32(fp32_path)
        samples = nncf.Dataset(
            [dict(tokenizer(text, return_tensors="np", truncation=True)) for text in texts[:100]]
        )
        quantized = nncf.quantize(
            openvino.Core().read_model(fp32_path), samples, model_type=nncf.ModelType.TRANSFORMER
        )
        openvino.save_model(quantized, path)
        fp32_path.unlink()
    compiled = openvino.compile_model(
        path, "CPU", {"INFERENCE_NUM_THREADS": count_available_cores()}
    )
    return _build_toxic_bert(lambda batch: compiled(batch)[0])


def _build_toxic_bert(compute_logits):
    return _build_sorted_classifier(
        TOXIC_BERT, lambda batch: torch.tensor(compute_logits(batch)), 16
    )


def _export_fp32(path):
    """Export toxic-bert to ONNX, and return its config."""
    tokenizer = _load_tokenizer(TOXIC_BERT)
    model = _load_model(TOXIC_BERT, attn_implementation="eager")
    sample = tokenizer(
        ["a short post", "and a rather longer one"], padding=True, return_tensors="pt"
    )
    torch.onnx.export(
        model, tuple(sample[name] for name in _INPUT_NAMES), path, input_names=_INPUT_NAMES,
        dynamo=False,
        dynamic_axes={name: {0: "posts", 1: "tokens"} for name in _INPUT_NAMES}, opset_version=17,
    )  # fmt: skip
    return model.config


def _export_int8(path):
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    fp32_path = path.with_suffix(".fp32")
    config = _export_fp32(fp32_path)
    fused = optimize_model(
        str(fp32_path), "bert", config.num_attention_heads, config.hidden_size, opt_level=0
    )
    print("fused:", {name: n for name, n in fused.get_fused_operator_statistics().items() if n})
    fused.save_model_to_file(str(fp32_path))
    quantize_dynamic(fp32_path, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    fp32_path.unlink()
