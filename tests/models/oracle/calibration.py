"""What the tests of calibration share with the scripts that make their expected values."""

import random
from pathlib import Path

# No two of these merge, so each letter is a token.
PLAIN_TEXT = "".join(random.Random(1).choices("BCDFGJKQVWXZ0123456789", k=8 * 48))
CHUNK = 48

SCORES = Path(__file__).parent.parent / "expected" / "saliency.json"
# A plain softmax, a shared expert, a scaled sigmoid after a dense layer, and biases.
SCORED_MODELS = ("tiny-granitemoe", "tiny-qwen3next", "tiny-glm4moe", "tiny-gpt-oss")
