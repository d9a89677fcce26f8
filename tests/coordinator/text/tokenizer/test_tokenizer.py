"""Our tokenizer gives the tokens that Hugging Face's `tokenizers` gives."""

import json
import unicodedata

import pytest

from ..driver import drive
from ..hub import published_file
from .corpus import documents
from .vocabularies import PRE_TOKENIZERS, describe, encode, train, write_gguf

RUNS = [unit * count for unit in ("a", " ", "\n", " \n", "7", "=", "中") for count in (2, 7, 5000)]


def assert_same_tokens(description, pre, texts, folder):
    texts = ["", *RUNS, *texts]
    ours = drive("encode", write_gguf(folder / "vocabulary.gguf", description, pre), jobs=texts)
    for text, found, expected in zip(texts, ours, encode(description, texts), strict=True):
        assert found == expected, ascii(text)


@pytest.fixture(scope="module")
def trained():
    return train(documents(300_000, seed=1), rounds=8, merges_per_round=1500)


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_each_pre_tokenizer_on_a_trained_vocabulary(pre, trained, tmp_path):
    texts = documents(300_000, seed=1) + documents(300_000, seed=2)
    assert_same_tokens(describe(*trained, pre), pre, texts, tmp_path)


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_decomposed_text_is_composed_where_the_vocabulary_says_so(pre, trained, tmp_path):
    texts = ["회의록 최종본.txt", "Ångström <think>é", "が ệ q\u0307\u0323 \u212b \u0958 \uf900"]
    texts += ["<think>\u0338", "a" + "\u0301\u0323" * 30, *documents(100_000, seed=4)]
    texts += [unicodedata.normalize("NFD", text) for text in texts]
    assert_same_tokens(describe(*trained, pre), pre, texts, tmp_path)


@pytest.mark.parametrize(
    ("model", "pre", "size"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm", 4_000_000),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "gpt-2", 500_000),
        ("ibm-granite/granite-4.0-350m", "dbrx", 500_000),
    ],
)
def test_a_real_vocabulary(model, pre, size, tmp_path):
    description = json.loads(published_file(model, "tokenizer.json"))
    assert_same_tokens(description, pre, documents(size, seed=3), tmp_path)
