"""Ask sentence-transformers for the embeddings and the scores of varied texts.

pip install sentence-transformers
python -m tests.models.oracle.sentences
"""

import base64
import json
from pathlib import Path

import numpy as np

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EXPECTED = Path(__file__).parent.parent / "expected" / "sentences.json"

QUERIES = ["Why do fish swim in groups?", "python sort a list", "Où est la gare ?"]
TEXTS = [
    "Herring gather in shoals, since a hunter finds it hard to follow any one of thousands.",
    "a",
    "THE TIDE TURNS AT 4:35 P.M.; DON'T BE LATE!!!",
    "def by_age(people):\n\treturn sorted(people, key=lambda p: p['age'])  # stable\r\n",
    "La gare est à côté de l'hôtel de ville, près du marché.",
    "Größere Schwärme überqueren die Straße von Messina.",
    "Рыбы плавают стаями, чтобы спастись от хищников.",
    "鱼为什么成群游动？東京駅はどこですか。",  # noqa: RUF001
    "물고기는 왜 떼를 지어 헤엄칠까? أين المحطة؟ मछली पानी में है",
    "🐟🐟 so cute 😍 #fish @home https://example.org/a?b=1&c=2",
    "3.14159 + 2,718 = 2721.14159 (approx.), or 1e-3 of $4,000,000",
    "| Port | Height |\n|---|--:|\n| Oslo | 0.3 |\n\n**Bold** and _slanted_",
    "Pneumonoultramicroscopicsilicovolcanoconiosis and antidisestablishmentarianism",
    "  zero\u200bwidth, soft\u00adhyphen, no\u00a0break, e\u0301 and \ufb01ne  ",
    " ".join(f"On day {day} the boat landed {day * 37 % 100} crates." for day in range(50)),
]


def read_expected():
    """An embedding for each text, and for each query a score for each text."""
    stored = json.loads(EXPECTED.read_text())
    rows = np.array([np.frombuffer(base64.b64decode(row), "<f2") for row in stored["embeddings"]])
    rows = rows.astype(float)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), stored["scores"]


def main():
    import sentence_transformers
    import torch

    embedder = sentence_transformers.SentenceTransformer(EMBEDDER)
    embedder.max_seq_length = 512  # or it would cut the last text
    reranker = sentence_transformers.CrossEncoder(RERANKER, activation_fn=torch.nn.Identity())
    scores = [reranker.predict([(query, text) for text in TEXTS]).tolist() for query in QUERIES]
    stored = {
        "source": f"sentence-transformers {sentence_transformers.__version__}, in F32",
        "embeddings": [
            base64.b64encode(row.astype("<f2")).decode() for row in embedder.encode(TEXTS)
        ],
        "scores": np.round(scores, 4).tolist(),
    }
    EXPECTED.write_text(json.dumps(stored, indent=0) + "\n")


if __name__ == "__main__":
    main()
