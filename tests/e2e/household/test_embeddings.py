"""/v1/embeddings and /v1/rerank, on models with made-up weights."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

from tests.e2e.harness import wait_for
from tests.models import checkpoint_path

from .asking import embed
from .tiny_bert import FIRST, LAST, PIECES, POSITIONS, TinyBert, tokens_of

TEXTS = ["a", "fish swim in shoals", "", "x " * (POSITIONS - 2), "the tide " * 5]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("model", ["mean", "cls"])
@pytest.mark.parametrize("encoding", ["float", "base64"])
def test_embeds_as_the_equations_do(server, model, encoding):
    # The client asks for base64, and decodes it, if it is not told an encoding.
    fields = {"encoding_format": "float"} if encoding == "float" else {}
    found = embed(server, model, TEXTS, **fields)
    assert_close(found, [TinyBert(model).embedding(text) for text in TEXTS])


def test_a_text_has_the_same_bits_alone_in_a_crowd_and_as_tokens(server):
    crowd = embed(server, "mean", TEXTS * 200)
    assert crowd == crowd[: len(TEXTS)] * 200
    assert embed(server, "mean", TEXTS[1]) == [crowd[1]]
    tokens = [FIRST, *tokens_of(TEXTS[1]), LAST]
    assert embed(server, "mean", tokens) == embed(server, "mean", [tokens]) == [crowd[1]]
    usage = server.client.embeddings.create(model="mean", input=[TEXTS[1]] * 2).usage
    assert usage.prompt_tokens == usage.total_tokens == 2 * len(tokens)


def test_fewer_dimensions_have_a_length_of_one(server):
    first = TinyBert().embedding("cod")[:10]
    assert_close(embed(server, "mean", "cod", dimensions=10), [first / np.linalg.norm(first)])


def test_the_name_of_a_special_token_stays_text(server):
    unknown = PIECES.index("[UNK]")
    spelt = [FIRST, unknown, *tokens_of("sep"), unknown, LAST]
    assert embed(server, "mean", "[SEP]") == embed(server, "mean", spelt)


def test_reranks_as_the_equations_do(server):
    documents = ["cod", "oak trees", "", "a shoal of herring"]
    expected = [TinyBert("rank").score("a fish", document) for document in documents]
    order = np.argsort(expected)[::-1].tolist()
    ask = {"model": "rank", "query": "a fish"}
    given = [{"text": documents[0]}, *documents[1:]]
    results = server.post("/v1/rerank", ask | {"documents": given, "top_n": 3}).json["results"]
    assert [each["index"] for each in results] == order[:3]
    assert [each["document"]["text"] for each in results] == [documents[i] for i in order[:3]]
    assert_close([each["relevance_score"] for each in results], sorted(expected)[:0:-1])
    results = server.post("/rerank", ask | {"texts": documents}).json
    assert_close([each["score"] for each in results], sorted(expected)[::-1])


LONG = "x " * (POSITIONS - 1)
TOO_LONG = f"{POSITIONS + 1} tokens, and the model reads at most {POSITIONS}"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("embeddings", {"model": "mean", "input": ["a", LONG]}, "'input[1]' is too long"),
        ("embeddings", {"model": "mean", "input": LONG}, TOO_LONG),
        ("rerank", {"model": "rank", "query": "a", "documents": [LONG[4:]]}, TOO_LONG),
        ("embeddings", {"model": "mean", "input": []}, "is empty"),
        ("embeddings", {"model": "mean", "input": [len(PIECES)]}, "'input'"),
        ("embeddings", {"model": "mean", "input": ["a", None]}, "'input'"),
        ("embeddings", {"model": "mean", "input": "a", "dimensions": 65}, "from 1 to 64"),
        ("embeddings", {"model": "puppet", "input": "a"}, "is a model for text"),
        ("rerank", {"model": "mean", "query": "a", "documents": []}, "one for reranking"),
        ("completions", {"model": "mean", "prompt": "a"}, "is a model for embeddings"),
    ],
)
def test_a_bad_request_is_told_why(server, path, body, cause):
    reply = server.post(f"/v1/{path}", body)
    assert reply.status == 400 and cause in reply.json["error"]["message"], reply.text


def test_a_batch_is_split_by_layers_and_outlives_a_worker(shoal, folder):
    workers = [shoal.worker() for _ in range(3)]
    addresses = ",".join(worker.address for worker in workers)
    server = shoal.serve("-m", folder / "mean.gguf", "--workers", addresses, "--split", "layers")
    assert [worker["state"] for worker in server.cluster()["workers"]] == ["ready"] * 3
    workers[1].popen.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(embed, server, "any", TEXTS * 20)
        wait_for(server.live_requests, "the request")
        workers[1].stop(signal.SIGKILL)
        assert_close(answer.result(), [TinyBert().embedding(text) for text in TEXTS] * 20)


@pytest.mark.parametrize("key", ["hidden_act", "position_embedding_type"])
def test_a_variant_of_bert_is_refused(shoal, key):
    source = TinyBert().write_checkpoint(shoal.folder / "variant", **{key: "other"})
    result = shoal.run("convert", source, "-o", shoal.folder / "variant.gguf")
    assert result.returncode == 1 and key in result.stderr


def test_a_decoder_is_pooled_by_its_last_token(shoal):
    source = shutil.copytree(checkpoint_path("qwen3"), shoal.folder / "source")
    plain, pooled = shoal.folder / "plain.gguf", shoal.folder / "pooled.gguf"
    shoal.run("convert", source, "--outtype", "f32", "-o", plain).check_returncode()
    (source / "modules.json").write_text(json.dumps([{"type": "models.Pooling"}]))
    (source / "1_Pooling").mkdir()
    (source / "1_Pooling/config.json").write_text('{"pooling_mode_lasttoken": true}')
    shoal.run("convert", source, "--outtype", "f32", "-o", pooled).check_returncode()
    server = shoal.serve("-m", plain, "-m", pooled, "-ub", 32)

    # The state that the output matrix is given yields the logits, which other tests check.
    prompt = list(range(40, 140))
    ask = {"model": "pooled", "input": prompt, "embd_normalize": -1}
    state = server.post("/v1/embeddings", ask).json["data"][0]["embedding"]
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(plain).tensors}
    logits = tensors.get("output.weight", tensors["token_embd.weight"]) @ np.array(state)
    ask = {"model": "plain", "prompt": prompt, "max_tokens": 1, "logprobs": 50}
    top = server.post("/v1/completions", ask).json["choices"][0]["logprobs"]["content"][0]
    expected = {each["id"]: each["logprob"] for each in top["top_logprobs"]}
    assert_close((logits - np.logaddexp.reduce(logits))[list(expected)], list(expected.values()))
