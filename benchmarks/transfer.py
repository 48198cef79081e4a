"""Ablates sources and base models of the screen, with one short training run for each variant.

python -m benchmarks.transfer DATA WORK [--steps 200] [--only VARIANT ...] [--device auto]

Cells are the last layer's AUROC on development posts, which is independent of thresholds.
"""

import argparse
from pathlib import Path

from sklearn.metrics import roc_auc_score
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from modsieve.models.device import select_device
from modsieve.models.loader import load_encoder
from modsieve.models.screen import pool_layers
from modsieve.models.tensor_files import read_tensor_file
from modsieve.policy import ModelConfig
from modsieve.text.normalizer import normalize_text
from modsieve.tools.training.corpus import HeldOutSet, find_split_files, load_corpus, read_source
from modsieve.tools.training.pipeline import train_screen
from modsieve.tools.training.recipe import load_recipe

LABELS_BY_SOURCE = {
    "dynahate": "hate",
    "hatexplain": "hate",
    "implicithate": "hate",
    "cad": "hate",
    "hatemojibuild": "hate",
    "olid": "offensive",
    "sbic": "offensive",
}
BASE_MODELS = ["intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L12-v2"]
SCREEN_LAYER_COUNT = 6
MAX_EVALUATION_POSTS = 1500
TEACHER_ROW_DIVISOR = 4  # at the recipe's row counts, pseudo-labeling would dominate the run time


def save_truncated_model(model_name, output_directory):
    """Save the model's first layers, so that it has the cost of the shipped screen."""
    model = AutoModel.from_pretrained(model_name, num_hidden_layers=SCREEN_LAYER_COUNT)
    model.save_pretrained(output_directory)
    AutoTokenizer.from_pretrained(model_name).save_pretrained(output_directory)
    return ModelConfig(model=str(output_directory))


def compute_aurocs(screen, prototypes_path, data_directory, device_config):
    """Yield one AUROC for each entry of `LABELS_BY_SOURCE`."""
    encoder = load_encoder(screen, device_config)
    prototypes = read_tensor_file(prototypes_path, "prototypes", screen)
    paths = find_split_files(data_directory, "dev")
    for source, label in LABELS_BY_SOURCE.items():
        posts = [post for post in read_source(paths[source]) if label in post.labels]
        posts = posts[:MAX_EVALUATION_POSTS]
        pooled = pool_layers(encoder, [normalize_text(post.text) for post in posts])[:, -1]
        direction = functional.normalize(prototypes[label][-1]).diff(dim=0)[0]
        margins = functional.normalize(pooled) @ direction
        yield roc_auc_score([post.labels[label] for post in posts], margins)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--only", nargs="+", help='"all", "open", sources to exclude as in "cad+mhs", or models'
    )
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    data_directory = options.data_directory
    work_directory = options.work_directory.absolute()
    work_directory.mkdir(parents=True, exist_ok=True)
    device_config = select_device(options.device)
    recipe = load_recipe()
    for source in recipe.teacher_row_counts:
        recipe.teacher_row_counts[source] //= TEACHER_ROW_DIVISOR
    held_out = HeldOutSet(data_directory)
    corpus = load_corpus(recipe, data_directory, work_directory, held_out, device_config)

    print(f"| | {' | '.join(LABELS_BY_SOURCE)} |")
    for variant in options.only or ["all", "open", *corpus, *BASE_MODELS]:
        variant_directory = work_directory / Path(variant).name
        screen_recipe = recipe.screen.model_copy(update={"steps": options.steps, "gates": []})
        if "/" in variant:
            screen_recipe.base = save_truncated_model(variant, variant_directory / "base")
        sources = recipe.open_sources if variant == "open" else corpus.keys() - variant.split("+")
        variant_corpus = {name: examples for name, examples in corpus.items() if name in sources}
        screen, prototypes_path = train_screen(
            screen_recipe, variant_corpus, variant_directory, variant_directory, options.device
        )
        aurocs = compute_aurocs(screen, prototypes_path, data_directory, device_config)
        print(f"| {variant} | {' | '.join(f'{100 * auroc:.1f}' for auroc in aurocs)} |", flush=True)


if __name__ == "__main__":
    main()
