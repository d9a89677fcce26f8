"""Models that share two workers, and models that take turns on them."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.harness import wait_for
from tests.e2e.talker import talker_path
from tests.models import model_path

from .asking import complete, embed, loaded, states, wait_for_state
from .tiny_bert import TinyBert

RIVALS = ["tiny-llama", "tiny-qwen3"]
PLAN = ("--split", "layers", "-c", 8192, "-np", 4, "-ub", 32)


def on(workers):
    return ("--workers", ",".join(worker.address for worker in workers))


def folder_of(shoal, *paths):
    (models := shoal.folder / "models").mkdir()
    for path in paths:
        (models / path.name).symlink_to(path)
    return ("--models-dir", models)


def test_a_stream_goes_on_while_another_model_loads_and_answers(shoal, folder):
    workers = [shoal.worker(), shoal.worker()]
    models = folder_of(shoal, talker_path(shoal.folder), folder / "mean.gguf")
    server = shoal.serve(*models, *on(workers), "--split", "layers", "--spec-type", "none")
    question = [{"role": "user", "content": "forever"}]
    stream = server.client.chat.completions.create(model="talker", messages=question, stream=True)
    assert len(list(itertools.islice(stream, 20))) == 20 and loaded(server) == {"talker"}

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(embed, server, "mean", "cod")
        while not answer.done():
            assert next(stream).choices[0].finish_reason is None
    assert answer.result()[0] == pytest.approx(TinyBert().embedding("cod"), abs=2e-3)
    assert loaded(server) == {"talker", "mean"}
    # The stream is still on its first plan, and both models are on both workers.
    for name in ("talker", "mean"):
        cluster = server.get(f"/cluster?model={name}").json
        assert (cluster["epoch"], cluster["running_requests"]) == (1, name == "talker")
        assert [worker["state"] for worker in cluster["workers"]] == ["ready", "ready"]


class Rivals:
    """Two models, on two workers that have room for either."""

    def __init__(self, shoal):
        self.shoal = shoal
        models = folder_of(shoal, *map(model_path, RIVALS))
        roomy = shoal.serve(*models, "--local-workers", 2, *PLAN)
        self.answers = {name: complete(roomy, name) for name in RIVALS}
        assert len(set(self.answers.values())) == 2
        needs = [model["planned_bytes"] for model in roomy.cluster()["models"]]
        roomy.stop()
        self.memory = ("--memory", int(0.65 * max(needs)))
        self.workers = [shoal.worker(*self.memory), shoal.worker(*self.memory)]
        self.server = shoal.serve(*models, *on(self.workers), *PLAN)

    def ask(self, name):
        assert complete(self.server, name) == self.answers[name]

    def restart_a_worker(self):
        self.workers[1].stop(signal.SIGKILL)
        self.workers[1] = self.shoal.worker(*self.memory, "--listen", self.workers[1].address)


def test_twenty_clients_take_turns_also_across_a_death(shoal):
    rivals = Rivals(shoal)
    for name in RIVALS * 2:
        rivals.ask(name)
        assert loaded(rivals.server) == {name}

    answered, stop = [0] * 20, threading.Event()

    def client(number):
        # Some never let their model fall idle, and the others change between the two.
        for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            rivals.ask(RIVALS[(number + turn * (number % 3 == 0)) % 2])
            answered[number] += 1

    with ThreadPoolExecutor(20) as pool:
        clients = [pool.submit(client, number) for number in range(20)]

        def wait_for_everyone():
            before = list(answered)
            wait_for(
                lambda: (
                    any(each.done() for each in clients)
                    or all(now > then + 2 for now, then in zip(answered, before, strict=True))
                ),
                "three more answers for every client",
            )

        try:
            wait_for_everyone()
            rivals.restart_a_worker()
            wait_for_everyone()
        finally:
            stop.set()
        for each in clients:
            each.result()


def test_a_model_is_not_unloaded_under_an_open_request(shoal):
    models = folder_of(shoal, talker_path(shoal.folder), model_path("tiny-llama"))
    server = shoal.serve(*models, "--models-max", 1, "--spec-type", "none")
    question = [{"role": "user", "content": "forever"}]
    stream = server.client.chat.completions.create(model="talker", messages=question, stream=True)
    with ThreadPoolExecutor() as pool, stream:
        waiting = pool.submit(complete, server, "tiny-llama")
        wait_for_state(server, "tiny-llama", "loading")
        assert server.post("/models/unload", {"model": "talker"}).status == 200
        assert len(list(itertools.islice(stream, 500))) == 500
        assert not waiting.done() and loaded(server) == {"talker"}
    assert waiting.result() and loaded(server) == {"tiny-llama"}


def test_an_idle_model_sleeps_and_wakes(shoal):
    server = shoal.serve("-m", model_path("tiny-llama"), "--sleep-idle-seconds", 1)
    first = complete(server, "any")
    wait_for_state(server, "tiny-llama", "unloaded")
    assert server.get("/health").status == 200 and server.get("/props").json["is_sleeping"]
    assert complete(server, "any") == first


def test_loading_and_unloading_on_request(shoal, folder):
    (config := shoal.folder / "serve.toml").write_text("[models.cls]\npinned = true\n")
    server = shoal.serve("--models-dir", folder, "--config", config, "--no-models-autoload")
    assert loaded(server) == {"cls"}
    refusal = server.post("/v1/embeddings", {"model": "mean", "input": "a"})
    assert (refusal.status, refusal.json["error"]["code"]) == (400, "model_not_loaded")
    assert server.post("/api/generate", {"model": "puppet"}).status == 400

    assert server.post("/models/load", {"model": "mean"}).json == {"success": True}
    wait_for_state(server, "mean", "loaded")
    assert embed(server, "mean", "a")
    assert server.post("/models/unload", {"model": "mean"}).json == {"success": True}
    wait_for_state(server, "mean", "unloaded")
    assert server.post("/models/unload", {"model": "cls"}).json["error"]["code"] == "model_pinned"


def test_a_model_that_cannot_fit_says_so_and_harms_no_other(shoal, folder):
    (config := shoal.folder / "serve.toml").write_text("[models.puppet]\nctx-size = 60000000\n")
    joinable = ("--local-workers", 1, "--cluster-listen", "127.0.0.1:0")
    server = shoal.serve("--models-dir", folder, "--config", config, "--memory", "200M", *joinable)
    embed(server, "mean", "a")
    for _ in range(2):
        reply = server.post("/v1/completions", {"model": "puppet", "prompt": "a"})
        assert reply.status == 503 and "puppet cannot be loaded" in reply.text
    assert states(server)["mean"] == "loaded" and server.get("/health").status == 200
    assert server.get("/v1/models/puppet").json["status"]["failed"]


def test_an_idle_model_gives_up_the_workers_disk(shoal):
    paths = [model_path(name) for name in RIVALS]
    room = int(1.2 * max(path.stat().st_size for path in paths))
    (empty := shoal.folder / "empty").mkdir()
    worker = shoal.worker("--model-dir", empty, "--cache-size", room)
    server = shoal.serve(*folder_of(shoal, *paths), *on([worker]))
    for name in RIVALS * 2:
        assert complete(server, name) and loaded(server) == {name}


def test_it_is_not_healthy_until_its_first_models_are_loaded(shoal):
    worker = shoal.worker()
    worker.popen.send_signal(signal.SIGSTOP)
    both = [word for name in RIVALS for word in ("-m", model_path(name))]
    server = shoal.serve(*both, *on([worker]), ready=False)
    wait_for(lambda: server.get("/ready").status == 200, "the models to be known")
    assert server.get("/health").status == 503
    assert server.metrics()['shoal_ready{model="tiny-llama"}'] == 0
    worker.popen.send_signal(signal.SIGCONT)
    server.wait_until_ready()
    assert server.get("/health").status == 200


def test_the_status_and_the_metrics_tell_the_models_apart(shoal, folder):
    server = shoal.serve("--models-dir", folder)
    embed(server, "mean", "cod")
    metrics = server.metrics()
    assert metrics['shoal_prompt_tokens_total{model="mean"}'] == 5
    assert metrics['shoal_prompt_tokens_total{model="puppet"}'] == 0
    assert metrics['shoal_model_state{state="loaded",model="mean"}'] == 1
    assert metrics['shoal_model_state{state="unloaded",model="puppet"}'] == 1
    assert 'shoal_ready{model="puppet"}' not in metrics
    rows = [
        line.split()[:3] for line in shoal.run("status", "--url", server.url).stdout.split("\n")
    ]
    assert ["mean", "embeddings", "loaded"] in rows and ["puppet", "text", "unloaded"] in rows
