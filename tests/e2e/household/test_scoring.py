"""Batches of prompts, and the log-probabilities of a prompt's own tokens."""

import pytest

from tests.models import model_path

PROMPTS = [[70, 300, 45], list(range(100, 190)), [9]]


@pytest.fixture(scope="module")
def ask(module_shoal):
    server = module_shoal.serve("-m", model_path("tiny-qwen35"), "-ub", 32)
    return lambda prompt, **fields: server.client.completions.create(
        model="any", prompt=prompt, temperature=0, **fields
    )


def test_a_batch_gives_each_prompts_own_choices_in_order(ask):
    alone = [ask(prompt, max_tokens=5).choices[0].text for prompt in PROMPTS]
    reply = ask(PROMPTS, max_tokens=5, n=2)
    assert len(set(alone)) == 3
    assert [(each.index, each.text) for each in reply.choices] == [
        (index, alone[index // 2]) for index in range(6)
    ]
    assert reply.usage.prompt_tokens == sum(map(len, PROMPTS))

    streamed = [""] * 3
    for chunk in ask(PROMPTS, max_tokens=5, stream=True):
        for choice in chunk.choices:
            streamed[choice.index] += choice.text
    assert streamed == alone


@pytest.mark.parametrize("more", [0, 1])
def test_echo_scores_a_prompt_as_generating_it_would(ask, more):
    generated = ask(PROMPTS[0], max_tokens=50, logprobs=2, extra_body={"ignore_eos": True})
    expected = generated.choices[0].logprobs
    whole = PROMPTS[0] + [each["id"] for each in expected.content]
    # The second time, the prompt is in the cache.
    for _ in range(2):
        reply = ask([whole, PROMPTS[2]], max_tokens=more, echo=True, logprobs=2)
        scored, short = (choice.logprobs for choice in reply.choices)
        assert len(scored.tokens) == len(scored.text_offset) == len(whole) + more
        assert scored.token_logprobs[0] is None and scored.top_logprobs[0] is None
        assert scored.token_logprobs[3:53] == pytest.approx(expected.token_logprobs, abs=1e-5)
        assert scored.top_logprobs[3:53] == expected.top_logprobs
        assert short.token_logprobs[0] is None and len(short.tokens) == 1 + more


def test_a_given_token_need_not_be_a_likely_one(ask):
    first = ask(PROMPTS[0], max_tokens=1, logprobs=100).choices[0].logprobs.content[0]
    unlikely = first["top_logprobs"][-1]
    reply = ask([*PROMPTS[0], unlikely["id"]], max_tokens=0, echo=True, logprobs=1)
    assert reply.choices[0].logprobs.token_logprobs[-1] == pytest.approx(unlikely["logprob"])
    assert reply.usage.completion_tokens == 0
