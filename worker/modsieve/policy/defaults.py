"""The base models that tools use when a policy names none."""

from modsieve.policy.schema import ModelConfig

DEFAULT_SCREEN_MODEL = ModelConfig(
    model="sentence-transformers/all-MiniLM-L6-v2",
    revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
)
DEFAULT_JUDGE_MODEL = ModelConfig(
    model="FacebookAI/roberta-large-mnli",
    revision="2a8f12d27941090092df78e4ba6f0928eb5eac98",
)
