"""What one key can learn of another's prompts, and what a stranger can learn of the cluster."""

import random
import signal

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.raw_http import COMPLETIONS
from tests.models import model_path

MODEL = "tiny-qwen35moe"
VICTIM, SPY, MONITOR = ({"Authorization": f"Bearer {key}"} for key in ("victim", "spy", "monitor"))
KEYS = ("--api-key", "victim,spy", "--monitor-key", "monitor")


@pytest.fixture(scope="module")
def server(module_shoal):
    flags = ("--local-workers", 2, "--split", "experts", "-c", 4096)
    return module_shoal.serve("-m", model_path(MODEL), *flags, *KEYS)


def all_that_shows(server, key):
    paths = ["/cluster", "/metrics", "/props", "/v1/models", "/health", "/ready", "/live", "/"]
    return [server.get(path, key).text for path in paths]


def picks(server):
    return [n for layer in server.get("/cluster", MONITOR).json["expert_picks"] for n in layer]


def trace_of(server, prompt, key):
    """Sends it, and returns the picks that it added, once the workers have reported them."""

    def report_after_the_end():
        # A token picks four experts in each of eight layers. The last layer runs only the last.
        now = picks(server)
        return sum(now) >= sum(before) + 4 * (7 * len(prompt) + 1) and now

    before = picks(server)
    body = {"prompt": prompt, "max_tokens": 1, "cache_prompt": False}
    assert server.post(COMPLETIONS, body, key).status == 200
    after = wait_for(report_after_the_end, "the workers' reports")
    return [now - then for now, then in zip(after, before or [0] * len(after), strict=True)]


@pytest.mark.parametrize("lengths", [[24] * 20, range(10, 30)], ids=["equal", "different"])
def test_one_key_cannot_tell_which_of_20_prompts_another_sent(server, lengths):
    """The monitor's success shows that the traces are there to be hidden."""
    draw = random.Random(1)
    prompts = [[draw.randrange(200) for _ in range(length)] for length in lengths]
    traces = [trace_of(server, prompt, SPY) for prompt in prompts]
    view = all_that_shows(server, SPY)
    for secret in draw.sample(range(20), 10):
        trace = trace_of(server, prompts[secret], VICTIM)
        assert all_that_shows(server, SPY) == view
        distances = [sum(abs(a - b) for a, b in zip(t, trace, strict=True)) for t in traces]
        assert distances.index(min(distances)) == secret


def test_every_key_sees_the_state(server, shoal):
    assert "\nshoal_ready 1\n" in server.get("/metrics", SPY).text
    for key, hidden in ("spy", True), ("monitor", False):
        status = shoal.run("status", "--url", server.url, "--api-key", key).stdout
        assert "is ready, split by experts" in status
        assert ("--monitor-key" in status) == hidden


@pytest.mark.parametrize(
    ("keys", "shown"), [("", True), ("spy", True), ("spy,spy", True), ("spy,victim", False)]
)
def test_usage_is_hidden_only_where_there_is_another_party(shoal, keys, shown):
    server = shoal.serve("-m", model_path(MODEL), *(("--api-key", keys) if keys else ()))
    assert ("prompt_tokens" in server.get("/cluster", SPY).json) == shown
    assert ("shoal_prompt_tokens_total" in server.get("/metrics", SPY).text) == shown


def test_a_stranger_is_told_no_address(shoal):
    worker = shoal.worker()
    worker.stop(signal.SIGKILL)
    server = shoal.serve("-m", model_path(MODEL), "--workers", worker.address, *KEYS, ready=False)
    wait_for(lambda: worker.address in server.get("/health", SPY).text, "a key to be told why")
    answers = [server.get(path) for path in ("/health", "/v1/health", "/ready", "/v1/models")]
    assert [answer.status for answer in answers] == [503, 503, 503, 401]
    assert not any("127.0.0.1" in answer.text for answer in answers)


def test_a_keyless_answer_names_no_path(shoal, tmp_path):
    """The only worker comes back needing its weights, and cannot keep them."""
    first = shoal.worker()
    server = shoal.serve(
        "-m", model_path(MODEL), "--workers", first.address, "--recovery-timeout", 0
    )
    server.popen.send_signal(signal.SIGSTOP)
    first.stop(signal.SIGKILL)
    secret = tmp_path / "private folder"
    (tmp_path / "empty").mkdir()
    folders = ("--model-dir", tmp_path / "empty", "--cache-dir", secret / "cache")
    shoal.worker("--listen", first.address, *folders)
    if secret.exists():
        secret.rename(tmp_path / "moved")
    secret.write_text("a file, where the cache's folder should be")
    server.popen.send_signal(signal.SIGCONT)

    def has_given_up():
        cluster = server.cluster()
        return not cluster["accepting"] and secret.name in cluster["detail"]

    wait_for(has_given_up, "the cause to name the folder")
    for answer in [*map(server.get, ("/health", "/ready")), server.post(COMPLETIONS, {})]:
        assert answer.status == 503
        assert "private" not in answer.text and "folder" not in answer.text
