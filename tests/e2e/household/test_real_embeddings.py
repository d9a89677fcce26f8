"""Pretrained BERTs give what sentence-transformers and `tokenizers` give."""

import json

import numpy as np
import pytest

from tests.coordinator.text.hub import published_file
from tests.coordinator.text.tokenizer.corpus import documents
from tests.coordinator.text.tokenizer.vocabularies import encode
from tests.e2e.real_models import pull_or_skip
from tests.models.oracle.sentences import EMBEDDER, QUERIES, RERANKER, TEXTS, read_expected

from .asking import embed


def serve(shoal, repository):
    pull_or_skip(shoal, f"{repository}:F16")
    return shoal.serve("-hf", f"{repository}:F16")


@pytest.fixture(scope="module")
def embedder(module_shoal):
    return serve(module_shoal, EMBEDDER)


def test_embeddings(embedder):
    expected, _ = read_expected()
    cosines = (np.array(embed(embedder, "any", TEXTS)) * expected).sum(axis=1)
    print("least cosine", cosines.min())
    assert cosines.min() > 0.9999


def test_scores(shoal):
    server = serve(shoal, RERANKER)
    for query, expected in zip(QUERIES, read_expected()[1], strict=True):
        results = server.post("/v1/rerank", {"query": query, "documents": TEXTS}).json["results"]
        errors = [abs(each["relevance_score"] - expected[each["index"]]) for each in results]
        print("largest error", max(errors))
        assert len(errors) == len(TEXTS) and max(errors) < 0.01


def test_word_pieces(embedder):
    description = json.loads(published_file(EMBEDDER, "tokenizer.json"))
    description.update(truncation=None, padding=None, post_processor=None)
    texts = [*TEXTS, "a" * 100, "a" * 101, *documents(300_000, seed=5)]
    for text, expected in zip(texts, encode(description, texts), strict=True):
        assert embedder.post("/tokenize", {"content": text}).json["tokens"] == expected, ascii(text)
