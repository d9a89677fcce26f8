"""Each family under every split, with drafts, a reused prompt and a worker's death.

The other files take Qwen3.5 through the finer cases of each.
"""

import json
import signal
from functools import cache

import pytest

from tests.models import model_path
from tests.models.oracle.expected import Expected

from .disruption import EXACT, Fleet, Stream
from .harness import wait_for
from .real_models import GRANITE_MOE, pull_or_skip

SPLITS = ("layers", "experts", "tensor")
# A preset, where its drafts come from, and the splits to try.
FAMILIES = [
    ("tiny-granite", "ngram-mod", ["tensor"]),
    ("tiny-granitemoe-shared", "ngram-mod", SPLITS),
    ("tiny-qwen3next", "ngram-mod", SPLITS),
    ("tiny-qwen3next-ssm-in", "ngram-mod", ["tensor"]),
    ("tiny-glm4moe-mtp", "draft-mtp", SPLITS),
    ("tiny-minimax-m2", "ngram-mod", SPLITS),
    ("tiny-qwen4exp-mtp", "draft-mtp", SPLITS),
    ("tiny-glm5-next-mtp", "draft-mtp", SPLITS),
    ("tiny-glm5-next-borrowing", "ngram-mod", ["layers"]),
    ("tiny-gpt-oss", "ngram-mod", SPLITS),
    ("tiny-deepseek4-mtp", "draft-mtp", SPLITS),
]
SMALL = (*EXACT, "-c", 512, "-np", 1, "-ub", 32)
DRAFTS = ("--spec-ngram-size-n", 1, "--draft-min", 2, "--draft-max", 2)
TOLERANCE = 1e-4

# The bias and the penalty leave a choice of two tokens at each step, so some drafts are right and
# some are wrong, whatever the model. The answer passes the end of one of DeepSeek's pools of 128.
NARROW = {
    "prompt": [*range(300, 410), 600, 7, 601, 7, 602, 7, 600, 601],
    "max_tokens": 24,
    "logit_bias": [[token, 100] for token in range(600, 604)],
    "frequency_penalty": 40,
    "repeat_last_n": 2,
}
# Long enough for a worker to die in the middle of it.
LONG = NARROW | {"max_tokens": 160, "temperature": 0}


def complete(server, request):
    """The entry of each token's log-probability, and the timings."""
    body = {"temperature": 0, "ignore_eos": True, "logprobs": 2} | request
    response = server.post("/v1/completions", body)
    assert response.status == 200, response.text
    return response.json["choices"][0]["logprobs"]["content"], response.json["timings"]


def assert_agrees_with_transformers(server, name):
    # A model with a head has the same trunk, and so the same answers, as the one without.
    expected = Expected.read(name if name == "tiny-glm4moe-mtp" else name.removesuffix("-mtp"))
    request = {"prompt": expected.tokens, "max_tokens": 1, "cache_prompt": False}
    [entry], _ = complete(server, request)
    likeliest = zip(expected.candidates[-1, :2].tolist(), expected.log_probabilities[-1])
    found = {each["id"]: each["logprob"] for each in entry["top_logprobs"]}
    assert found == pytest.approx(dict(likeliest), abs=TOLERANCE)


def answer(server):
    """The log-probability of each token by its place and id, and the timings."""
    entries, timings = complete(server, NARROW)
    return {(place, each["id"]): each["logprob"] for place, each in enumerate(entries)}, timings


def answer_held_open(fleet):
    """A stream that has begun and that the second worker, now frozen, holds up; or else None."""

    def freeze(count):
        if count == 5:
            fleet.signal(1, signal.SIGSTOP)

    wait_for(lambda: fleet.server.live_requests() == 0, "the last request to end")
    stream = Stream(fleet.server, LONG, on_piece=freeze)
    wait_for(lambda: len(stream.pieces) >= 5, "the answer to begin")
    if fleet.server.live_requests() == 1:
        return stream
    fleet.revive(1)
    return None


@pytest.fixture(scope="module")
def undisturbed(module_shoal):
    """What one worker answers, with no drafts: to NARROW, and the text for LONG."""

    @cache
    def of(preset):
        server = module_shoal.serve("-m", model_path(preset), *SMALL)
        logprobs, _ = answer(server)
        text = Stream(server, LONG).text()
        server.stop()
        return pytest.approx(logprobs, abs=TOLERANCE), text

    return of


@pytest.mark.parametrize(
    ("preset", "drafter", "split"),
    [(preset, drafter, split) for preset, drafter, splits in FAMILIES for split in splits],
)
def test_three_workers_answer_as_one_does(shoal, undisturbed, preset, drafter, split):
    flags = ("-m", model_path(preset), *SMALL, "--spec-type", drafter, *DRAFTS)
    fleet = Fleet(shoal, 3, *flags, "--split", split, "--grace-period", 0)
    server = fleet.server
    assert fleet.is_whole() and server.cluster()["split"] == split
    assert_agrees_with_transformers(server, preset)

    expected, long_text = undisturbed(preset)
    for is_reused in False, True:
        logprobs, timings = answer(server)
        assert logprobs == expected
        assert (timings["cache_n"] > 0) == is_reused
        assert 0 < timings["draft_n_accepted"] < timings["draft_n"]

    stream = wait_for(lambda: answer_held_open(fleet), "an answer to be caught midway")
    fleet.signal(1, signal.SIGKILL)
    assert stream.text() == long_text
    wait_for(lambda: server.cluster()["recoveries"] == 1, "a new plan")
    assert answer(server)[0] == expected


@pytest.mark.parametrize(
    ("preset", "flags", "answers_as"),
    [
        ("tiny-yarn", "", "tiny-yarn"),
        ("tiny-yarn", "--rope-scaling none", "tiny-yarn-unscaled"),
        (
            "tiny-yarn-unscaled",
            "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 256",
            "tiny-yarn",
        ),
        ("tiny-yarn-unscaled", "--rope-freq-scale 0.25", "tiny-linear-rope"),
        # llama.cpp's values for "as the file says".
        (
            "tiny-yarn",
            "--rope-freq-base 0 --rope-freq-scale 0 --yarn-orig-ctx 0 --yarn-ext-factor -1"
            " --yarn-attn-factor -1 --yarn-beta-fast -1 --yarn-beta-slow -1",
            "tiny-yarn",
        ),
    ],
)
def test_rope_scaling_reaches_every_worker(shoal, preset, flags, answers_as):
    fleet = Fleet(shoal, 2, "-m", model_path(preset), *SMALL, "--split", "layers", *flags.split())
    assert_agrees_with_transformers(fleet.server, answers_as)


WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def ask(server, question, **options):
    messages = [{"role": "user", "content": question}]
    reply = server.client.chat.completions.create(
        model=GRANITE_MOE, messages=messages, temperature=0, **options
    )
    return reply.choices[0].message


def test_a_real_moe_answers_under_every_split_and_calls_a_tool(shoal):
    pull_or_skip(shoal, GRANITE_MOE)
    for split in SPLITS:
        server = shoal.serve("-hf", GRANITE_MOE, "-c", 1024, "--local-workers", 2, "--split", split)
        cluster = server.cluster()
        assert cluster["split"] == split
        assert [worker["state"] for worker in cluster["workers"]] == ["ready", "ready"]
        assert "Paris" in ask(server, "What is the capital of France?", max_tokens=12).content
        if split != SPLITS[-1]:
            server.stop()

    tools = [{"type": "function", "function": WEATHER}]
    [call] = ask(server, "What is the weather in Paris?", tools=tools, max_tokens=48).tool_calls
    assert call.function.name == "get_weather"
    assert json.loads(call.function.arguments) == {"city": "Paris"}
