"""Compare lm-evaluation-harness's log-likelihoods from a server with those from transformers.

pip install 'lm_eval[api]' torch transformers accelerate
shoal serve -hf HuggingFaceTB/SmolLM2-135M-Instruct:F16 --port 8080
python -m tests.models.oracle.harness_scores HuggingFaceTB/SmolLM2-135M-Instruct http://127.0.0.1:8080
"""

import json
import sys
import tempfile

import lm_eval
import numpy as np

# Model-labelled. The first choice is the right one.
QUESTIONS = {
    "What is the capital of Norway?": ["Oslo", "Bergen", "Stockholm", "the North Pole"],
    "Which of these is a fish?": ["a herring", "an oak", "a sparrow", "granite"],
    "What is 17 + 25?": ["42", "32", "41", "1725"],
    "What causes the tides?": ["the pull of the Moon", "the wind", "whales", "rivers in flood"],
    "Which word is French?": ["fenêtre", "Straße", "ventana", "окно"],
    "What does `len([1, 2])` give in Python?": ["2", "[1, 2]", "3", "a TypeError"],
    "What do bees make?": ["honey", "milk", "silk", "paper aeroplanes"],
    "Water freezes at": ["0 °C", "100 °C", "-40 °F", "32 K"],
}


def main():
    repository, url = sys.argv[1:]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump([{"question": key, "choices": value} for key, value in QUESTIONS.items()], file)
        file.flush()

        def log_likelihoods(kind, **arguments):
            task = {
                "task": "local_quiz",
                "dataset_path": "json",
                "dataset_kwargs": {"data_files": {"test": file.name}},
                "test_split": "test",
                "output_type": "multiple_choice",
                "doc_to_text": "Question: {{question}}\nAnswer:",
                "doc_to_choice": "{{choices}}",
                "doc_to_target": 0,
                "metric_list": [{"metric": "acc"}],
            }
            report = lm_eval.simple_evaluate(kind, arguments, [task], batch_size=8, device="cpu")
            samples = report["samples"]["local_quiz"]
            return np.array([sample["filtered_resps"] for sample in samples], float)

        expected = log_likelihoods("hf", pretrained=repository, dtype="float32")
        route = f"{url}/v1/completions"
        found = log_likelihoods("local-completions", model=repository, base_url=route)
    error, flags = abs(found - expected).max(axis=(0, 1))
    print(f"{expected[..., 0].size} log-likelihoods: largest difference {error:.4f}")
    sys.exit(int(error > 0.01 or flags != 0))


if __name__ == "__main__":
    main()
