"""Our tokenizer gives the tokens that Hugging Face's `tokenizers` gives."""

import json
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from ..driver import drive
from .corpus import documents
from .vocabularies import PRE_TOKENIZERS, describe, encode, train, write_gguf

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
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
def test_decomposed_text_is_composed_for_qwen_alone(pre, trained, tmp_path):
    texts = ["회의록 최종본.txt", "Ångström <think>é", "が ệ q\u0307\u0323 \u212b \u0958 \uf900"]
    texts += ["<think>\u0338", "a" + "\u0301\u0323" * 30, *documents(100_000, seed=4)]
    texts += [unicodedata.normalize("NFD", text) for text in texts]
    assert_same_tokens(describe(*trained, pre), pre, texts, tmp_path)


def test_a_real_vocabulary_over_four_megabytes(tmp_path):
    try:
        path = hf_hub_download(REAL_MODEL, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"the hub does not serve {REAL_MODEL}: {error}")
    description = json.loads(Path(path).read_bytes())
    assert_same_tokens(description, "smollm", documents(4_000_000, seed=3), tmp_path)
