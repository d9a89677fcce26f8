"""Ask transformers for the answers of the tiny checkpoints, and of one real model.

pip install torch transformers gguf
python -m tests.models.oracle.from_transformers
"""

from collections.abc import Sequence

import torch
import transformers

from .. import checkpoint_path
from ..checkpoint import CHECKPOINTS
from .expected import POSITIONS, Expected, made_up_tokens

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATION = [
    {"role": "user", "content": "What is the capital of France, and what is 17 + 25?"},
    {"role": "assistant", "content": "The capital of France is Paris, and 17 + 25 = 42. Voilà!"},
]


def write_expected(name: str, source: str, tokens: Sequence[int]) -> None:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise SystemExit(f"transformers made up {report['missing_keys']} for {source}")
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0].numpy()
    Expected.sample(tokens, logits).write(
        name, f"By transformers {transformers.__version__}, in F32."
    )


def main() -> None:
    for architecture, checkpoint in CHECKPOINTS.items():
        tokens = made_up_tokens(architecture, POSITIONS, checkpoint.preset.vocabulary)
        write_expected(f"hf-{architecture}", str(checkpoint_path(architecture)), tokens)
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    tokens = tokenizer.apply_chat_template(CONVERSATION, return_dict=True)["input_ids"]
    write_expected("smollm2-135m-instruct", REAL_MODEL, tokens)


if __name__ == "__main__":
    main()
