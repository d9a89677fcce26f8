"""Processes that die, freeze, hang, are cut off or are told to stop, under open streams."""

import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path

import pytest

from tests.models import model_path

from .disruption import EXACT, Fleet, Stream
from .harness import PATIENCE, SANITIZED, Shoal, is_running, wait_for
from .partition import partition, skip_unless_possible, switched_hosts

BEATING = ("--heartbeat-timeout", 5 if SANITIZED else 0.9)
QUICK = (*BEATING, "--grace-period", 0, "--fault-backoff", 0)
# A cached prompt would leave no prefill to interrupt.
GREEDY = {
    "prompt": list(range(300, 500)),
    "max_tokens": 120,
    "temperature": 0,
    "cache_prompt": False,
}
SEEDED = {**GREEDY, "temperature": 1, "top_k": 5, "seed": 3, "presence_penalty": 0.5}
ATTEMPTS = 20


@pytest.fixture(scope="module")
def model():
    """The flags that every server here shares."""
    return ("-m", model_path("tiny-qwen35moe"), *EXACT, "-c", 1024, "-np", 2, "-ub", 32)


@pytest.fixture(scope="module")
def expected(module_shoal, model):
    """From one worker, undisturbed."""
    answers = texts(start_streams(module_shoal.serve(*model)))
    assert answers[0] != answers[1]
    return answers


def start_streams(server):
    return [Stream(server, request) for request in (GREEDY, SEEDED)]


def texts(streams):
    return [stream.text() for stream in streams]


def watch_for(condition, what):
    """For a moment that passes quickly."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.001)


def freeze_in(phase, server, worker):
    """Two open streams, and `worker` stopped in their "prefill" or "decode"."""
    for _ in range(ATTEMPTS):
        before = server.metrics()["shoal_generated_tokens_total"]
        streams = start_streams(server)
        if phase == "prefill":
            watch_for(lambda s=streams: server.live_requests() == 2 or s[0].pieces, "the requests")
        else:
            watch_for(lambda s=streams: all(len(each.pieces) > 2 for each in s), "some tokens")
        worker.popen.send_signal(signal.SIGSTOP)
        generated = server.metrics()["shoal_generated_tokens_total"] - before
        if server.live_requests() == 2 and (generated == 0) == (phase == "prefill"):
            return streams
        worker.popen.send_signal(signal.SIGCONT)
        texts(streams)
    raise AssertionError(f"never caught it in {phase}")


def revive_and_freeze_in_load(fleet, victim):
    given_a_share = f"worker {fleet.addresses[victim]} gets"
    for _ in range(ATTEMPTS):
        plans = fleet.server.log.count(given_a_share)
        fleet.revive(victim)
        watch_for(lambda n=plans: fleet.server.log.count(given_a_share) > n, "a plan with it")
        fleet.signal(victim, signal.SIGSTOP)
        if fleet.states()[victim] == "loading":
            streams = start_streams(fleet.server)
            watch_for(
                lambda s=streams: fleet.server.live_requests() == 2 or s[0].pieces, "the requests"
            )
            return streams
        wait_for(lambda: fleet.states()[victim] == "lost", "its loss")
    raise AssertionError("never caught it loading")


@pytest.fixture(scope="module")
def fleets(module_shoal, model):
    """One for each split, started when first asked for."""
    started = {}

    def fleet_of(split):
        if split not in started:
            started[split] = Fleet(module_shoal, 3, *model, *QUICK, "--split", split)
        started[split].wait_until_whole()
        return started[split]

    return fleet_of


def expert_host(fleet):
    def hosts_for_another(worker):
        own = range(worker["first_layer"], worker["end_layer"])
        return any(held and int(layer) not in own for layer, held in worker["experts"].items())

    return [hosts_for_another(each) for each in fleet.server.cluster()["workers"]].index(True)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("role", ["first", "last", "expert host", "partner"])
def test_streams_are_unchanged_by_a_loss_in_prefill_load_or_decode(fleets, expected, role, how):
    fleet = fleets({"expert host": "experts", "partner": "tensor"}.get(role, "layers"))
    places = {"first": 0, "partner": 1, "last": 2}
    victim = expert_host(fleet) if role == "expert host" else places[role]
    server = fleet.server

    def lose_it_under(streams):
        fleet.signal(victim, how)
        assert texts(streams) == expected
        assert fleet.states()[victim] == "lost"
        assert server.get("/health").status == 200

    lose_it_under(freeze_in("prefill", server, fleet.workers[victim]))
    lose_it_under(revive_and_freeze_in_load(fleet, victim))
    fleet.revive(victim)
    fleet.wait_until_whole()
    if role == "expert host":
        victim = expert_host(fleet)
    lose_it_under(freeze_in("decode", server, fleet.workers[victim]))
    fleet.revive(victim)


@pytest.mark.parametrize(("drafter", "victim"), [("ngram-mod", 0), ("draft-mtp", 1)])
def test_streams_with_drafts_in_flight_are_unchanged_by_a_loss(
    shoal, model, expected, drafter, victim
):
    drafts = ("--spec-type", drafter, "--spec-ngram-size-n", 1, "--draft-min", 3)
    fleet = Fleet(shoal, 2, *model, *drafts, "--grace-period", 0, "--split", "layers")
    streams = freeze_in("decode", fleet.server, fleet.workers[victim])
    drafted = fleet.server.metrics()["shoal_draft_tokens_total"]
    fleet.signal(victim, signal.SIGKILL)
    assert texts(streams) == expected
    assert fleet.server.metrics()["shoal_draft_tokens_total"] > drafted


def test_a_frozen_newcomer_holds_streams_up_only_until_it_is_missed(shoal, model, expected):
    server = shoal.serve(*model, *QUICK, "--local-workers", 1, "--cluster-listen", "127.0.0.1:0")
    newcomer = shoal.worker("--join", server.wait_for_log(r"workers may join at (\S+)\n")[1])
    watch_for(lambda: f"{newcomer.address} is here" in server.log, "the newcomer")
    newcomer.popen.send_signal(signal.SIGSTOP)
    assert texts(start_streams(server)) == expected
    server.wait_for_log(f"lost worker {newcomer.address}: no heartbeat")


@contextlib.contextmanager
def stuck(process):
    """Stops only the thread that has worked most, as a hung device or an endless layer would."""
    resume, detach, seize, interrupt, any_thread = 7, 17, 0x4206, 0x4207, 0x40000000
    epoll_calls = {"x86_64": ("232", "281"), "aarch64": ("22",)}[os.uname().machine]
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    busiest = max(threads, key=lambda each: int((each / "schedstat").read_text().split()[0]))
    thread = int(busiest.name)
    if ptrace(seize, thread, 0, 0) != 0:
        pytest.skip(f"cannot trace a child here: {os.strerror(ctypes.get_errno())}")

    # Asleep in epoll it holds none of gRPC's locks, as it holds none in a layer.
    def stop_if_asleep():
        ptrace(interrupt, thread, 0, 0)
        os.waitpid(thread, any_thread)
        if (busiest / "syscall").read_text().split()[0] in epoll_calls:
            return True
        ptrace(resume, thread, 0, 0)
        return False

    wait_for(stop_if_asleep, "the compute thread to sleep")
    try:
        yield
    finally:
        ptrace(detach, thread, 0, 0)


def test_a_long_step_is_no_death_but_a_hung_device_is(shoal, model, expected):
    fleet = Fleet(shoal, 2, *model, *QUICK, "--hang-timeout", 4, "--split", "layers")
    with stuck(fleet.workers[1]):
        began = time.monotonic()
        assert texts(start_streams(fleet.server)) == expected
        # More than twice the heartbeat timeout, though a hang shows in two thirds of its own.
        assert time.monotonic() - began > 2
        assert f"lost worker {fleet.addresses[1]}: it makes no progress" in fleet.server.log
    assert "no heartbeat" not in fleet.server.log
    fleet.wait_until_whole()


def test_a_silent_coordinator_keeps_its_workers_until_another_calls(shoal, model, expected):
    fleet = Fleet(shoal, 1, *model, *QUICK)
    first, worker = fleet.server, fleet.workers[0]
    first.popen.send_signal(signal.SIGSTOP)
    worker.wait_for_log("the coordinator is silent")
    first.popen.send_signal(signal.SIGCONT)
    assert texts(start_streams(first)) == expected
    assert first.cluster()["epoch"] == 1

    first.popen.send_signal(signal.SIGSTOP)
    second = shoal.serve(*model, "--heartbeat-timeout", 60, "--workers", worker.address)
    first.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: "serving another coordinator" in first.get("/health").text, "the refusal")
    assert texts(start_streams(second)) == expected


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_local_worker_is_restarted(shoal, model, expected, how):
    flags = ("--local-workers", 2, "--split", "layers", "--grace-period", 60)
    server = shoal.serve(*model, *BEATING, *flags)
    victim = server.children()[0]
    with contextlib.closing(server.connect()) as idle:
        idle.request("GET", "/live")
        idle.getresponse().read()
        os.kill(victim, how)
        assert texts(start_streams(server)) == expected
    cluster = server.cluster()
    assert [worker["state"] for worker in cluster["workers"]] == ["ready", "ready"]
    # The newcomer is measured afresh, so the cut may move, but the survivor never takes over.
    assert sorted(worker["loads"] for worker in cluster["workers"]) in ([1, 2], [2, 2])
    assert "gets layers 0 to 7" not in server.log

    def sockets(pid):
        links = set()
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                links.add(os.readlink(descriptor))
        return {link for link in links if link.startswith("socket:")}

    children = server.children()
    assert len(children) == 2 and victim not in children
    assert not any(sockets(child) & sockets(server.pid) for child in children)
    server.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, children)), "the workers to end")


def test_a_worker_drains_on_sigterm(shoal, model, expected):
    fleet = Fleet(shoal, 1, *model, "--split", "layers", "--cluster-listen", "127.0.0.1:0")
    door = fleet.server.wait_for_log(r"workers may join at (\S+)\n")[1]
    leaver = shoal.worker("--join", door, "--drain-timeout", 60)
    wait_for(lambda: fleet.states() == ["ready", "ready"], "the join")
    streams = freeze_in("decode", fleet.server, fleet.workers[0])
    leaver.popen.send_signal(signal.SIGTERM)
    fleet.server.wait_for_log("is stopping")
    fleet.revive(0)
    assert leaver.popen.wait(PATIENCE) == 0
    assert texts(streams) == expected
    assert fleet.server.cluster()["recoveries"] == 0


@pytest.mark.parametrize("ending", ["in time", "too late", "second signal"])
def test_a_coordinator_drains_on_sigterm(shoal, model, expected, ending):
    fleet = Fleet(shoal, 1, *model, "--drain-timeout", 0.3 if ending == "too late" else 60)
    server = fleet.server
    streams = freeze_in("decode", server, fleet.workers[0])
    server.popen.send_signal(signal.SIGTERM)
    if ending == "too late":
        assert all("the server is stopping" in stream.wait().error for stream in streams)
        assert server.popen.wait(PATIENCE) == 0
        return

    wait_for(lambda: server.get("/health").status == 503, "/health to turn")
    assert server.get("/live").status == 200
    refused = server.post("/v1/completions", GREEDY)
    assert refused.status == 503 and "the server is stopping" in refused.text
    if ending == "second signal":
        assert server.stop(signal.SIGINT) == 128 + signal.SIGINT
    else:
        fleet.revive(0)
        assert texts(streams) == expected
        assert server.popen.wait(30) == 0


@pytest.fixture(scope="module")
def network(tmp_path_factory, model, expected):
    """A coordinator on the first host, and a worker on each of the other two.

    The tests that use it come last, since the tests' thread stays on that host until the file ends.
    """
    skip_unless_possible()
    folder = tmp_path_factory.mktemp("network")
    with switched_hosts(3) as hosts, contextlib.contextmanager(Shoal(folder).session)() as shoal:
        flags = ("--insecure", "--model-dir", model[1].parent)
        workers = [
            shoal.worker("--listen", f"{host.address}:0", *flags, prefix=host.prefix)
            for host in hosts[1:]
        ]
        server = shoal.serve(
            *(*model, *QUICK, "--fault-backoff", 2, "--split", "layers", "--insecure"),
            *("--workers", ",".join(worker.address for worker in workers)),
        )
        yield hosts, server, workers


def survive(network, expected, *cut):
    """The states of the workers while the cut lasts."""
    _, server, workers = network

    def states():
        return [worker["state"] for worker in server.cluster()["workers"]]

    streams = freeze_in("decode", server, workers[0])
    with partition(*cut):
        workers[0].popen.send_signal(signal.SIGCONT)
        assert texts(streams) == expected
        during = states()
    wait_for(lambda: states() == ["ready", "ready"], "the plan to be restored")
    assert texts(start_streams(server)) == expected
    return during


def test_partition_of_a_worker_from_all(network, expected):
    hosts, _, workers = network
    assert survive(network, expected, hosts[2], *hosts[:2]) == ["ready", "lost"]
    assert "the coordinator is silent" in workers[1].log


def test_partition_of_a_worker_from_the_coordinator_alone(network, expected):
    hosts = network[0]
    assert survive(network, expected, hosts[1], hosts[0]) == ["lost", "ready"]


def test_partition_of_workers_from_each_other(network, expected):
    hosts, server, workers = network
    assert survive(network, expected, hosts[1], hosts[2]).count("ready") == 1
    assert f"it cannot reach worker {workers[1].address}" in server.log
