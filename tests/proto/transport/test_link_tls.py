"""Mutual TLS between nodes: members are served, and strangers get nothing."""

import socket
import ssl
import struct

import pytest

from tests.e2e.certificates import authority, mount, node
from tests.e2e.harness import PATIENCE, wait_for
from tests.models import model_path

SMALL = ("-m", model_path("tiny-qwen35moe"), "-c", 512, "-np", 1)
JOINABLE = ("--cluster-listen", "127.0.0.1:0")
CA = authority()
MEMBER = node(CA).files()
# They all trust the cluster, so that it is always the member that has to refuse.
OUTSIDER = node(authority("Another CA")).files()
STRANGERS = {
    "another CA": {**OUTSIDER, "ca.crt": OUTSIDER["ca.crt"] + CA.pem},
    "another name": node(CA, "web.test").files(),
    "expired": node(CA, days=(-3, -1)).files(),
    "no certificate": {"ca.crt": CA.pem},
    "plain text": None,
}


def answer(server):
    request = {"prompt": list(range(300, 320)), "seed": 3, "max_tokens": 4, "ignore_eos": True}
    return server.post("/v1/completions", request).json["choices"][0]["text"]


def door_of(server):
    return server.wait_for_log(r"workers may join at (\S+)\n")[1]


def wait_for_detail(server, words):
    def details():
        return [worker["detail"] for worker in server.cluster()["workers"]]

    wait_for(lambda: any(words in detail for detail in details()), f"{words!r} in /cluster")


@pytest.fixture(scope="module")
def tls(module_shoal):
    return ("--tls-dir", mount(module_shoal.folder / "member", MEMBER))


@pytest.fixture(scope="module")
def worker(module_shoal, tls):
    return module_shoal.worker(*tls)


@pytest.fixture(scope="module")
def coordinator(module_shoal, tls):
    return module_shoal.serve(*SMALL, *tls, *JOINABLE, ready=False)


@pytest.fixture(scope="module")
def expected(module_shoal):
    return answer(module_shoal.serve(*SMALL))


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def grpc_call(method, message):
    """The bytes of one call in HTTP/2 (RFC 9113), and then of a ping."""
    fields = {":method": "POST", ":scheme": "https", ":path": f"/shoal.v1.{method}"}
    fields |= {":authority": "shoal", "content-type": "application/grpc", "te": "trailers"}
    block = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items()).encode()
    return b"".join(
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            frame(4, 0, 0),
            frame(1, 4, 1, block),
            frame(0, 0, 1, struct.pack(">BI", 0, len(message)) + message),
            frame(6, 0, 0, b"ping-ack"),
        ]
    )


def heard(address, folder, request, enough):
    """What the node sends until it hangs up or has said `enough`. No folder means plain text."""
    host, port = address.split(":")
    link, said = socket.create_connection((host, int(port)), PATIENCE), b""
    try:
        if folder:
            context = ssl.create_default_context(cafile=folder / "ca.crt")
            context.set_alpn_protocols(["h2"])
            if (folder / "tls.crt").exists():
                context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
            link = context.wrap_socket(link, server_hostname="shoal")
        link.sendall(request)
        while enough not in said and (more := link.recv(4096)):
            said += more
    except (ssl.SSLError, ConnectionError):
        pass
    finally:
        link.close()
    return said


@pytest.mark.parametrize(
    ("method", "message", "reply"),
    [
        ("Worker/Control", b"\x12\x00", b"protocol version"),  # an empty Hello
        ("Weights/Deliver", b"\x0a\x00", b"parts"),  # an empty offer
        ("Worker/Link", b"", b"ping-ack"),
        ("Coordinator/Join", b"", b"ping-ack"),
    ],
)
def test_only_a_member_hears_a_byte(worker, coordinator, tls, tmp_path, method, message, reply):
    address = door_of(coordinator) if method == "Coordinator/Join" else worker.address
    request = grpc_call(method, message)
    for name, files in STRANGERS.items():
        folder = files and mount(tmp_path / name, files)
        assert heard(address, folder, request, reply) == b"", name
    assert reply in heard(address, tls[1], request, reply)


def stranger_flags(folder, kind):
    name = "web.test" if kind == "another name" else "shoal"
    files = STRANGERS[kind]
    return ("--tls-dir", mount(folder / "stranger", files), "--tls-name", name) if files else ()


# What the stranger is told to check when it dials a member.
TURNED_AWAY = [
    ("plain text", "if it has --tls-dir, this node needs it too"),
    ("another CA", "with this node's CA"),
    ("another name", "compare --tls-name"),
]


@pytest.mark.parametrize(("kind", "advice"), TURNED_AWAY)
def test_a_stranger_cannot_coordinate(shoal, worker, kind, advice):
    flags = stranger_flags(shoal.folder, kind)
    server = shoal.serve(*SMALL, "--workers", worker.address, *flags, ready=False)
    wait_for_detail(server, advice)
    server.wait_for_log(advice)
    assert "serving the coordinator" not in worker.log


@pytest.mark.parametrize(("kind", "advice"), TURNED_AWAY)
def test_a_stranger_cannot_join(shoal, coordinator, kind, advice):
    joiner = shoal.worker("--join", door_of(coordinator), *stranger_flags(shoal.folder, kind))
    joiner.wait_for_log(f"waiting to join .*{advice}")
    assert coordinator.cluster()["workers"] == []


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("plain text", "give it --tls-dir too"),
        ("another CA", "from another CA"),
        ("another name", "lacks the name 'shoal'"),
    ],
)
def test_a_stranger_gets_no_work(shoal, tls, kind, advice):
    stranger = shoal.worker(*stranger_flags(shoal.folder, kind))
    server = shoal.serve(*SMALL, "--workers", stranger.address, *tls, ready=False)
    wait_for_detail(server, advice)
    assert advice in shoal.run("status", "--url", server.url).stdout
    assert "serving the coordinator" not in stranger.log


def test_a_listener_warns_once_of_a_repeated_failure(shoal, tls):
    worker = shoal.worker(*tls)
    for _ in range(3):
        heard(worker.address, None, grpc_call("Worker/Control", b""), b"anything")
    worker.wait_for_log("a TLS handshake failed.*without --tls-dir")
    assert worker.log.lower().count("handshake failed") == 1


@pytest.mark.parametrize(
    "workers", [(), *(("--local-workers", 2, "--split", split) for split in ("experts", "tensor"))]
)
def test_the_servers_own_workers_use_the_files_of_shoal_certs(shoal, expected, workers):
    folder = shoal.folder / "certs"
    assert shoal.run("certs", "--out", folder, "--tls-name", "lab.test").returncode == 0
    server = shoal.serve(*SMALL, *workers, "--tls-dir", folder, "--tls-name", "lab.test")
    assert answer(server) == expected


def test_every_link_works_with_cert_managers_kinds_of_files(shoal, tmp_path, expected):
    issuer = authority("An intermediate", CA)
    rsa_node = node(issuer, use_rsa=True)
    first, second, third = (
        ("--tls-dir", mount(tmp_path / name, files))
        for name, files in {
            "pkcs1": rsa_node.files(pkcs8=False),
            "pkcs8": rsa_node.files(),
            "sec1": node(issuer).files(pkcs8=False),
        }.items()
    )
    sent_weights = ("--model-dir", tmp_path / "sec1")  # which holds no model
    listed = shoal.worker(*first, *sent_weights)
    server = shoal.serve(*SMALL, *second, *JOINABLE, "--workers", listed.address, "--split=layers")
    shoal.worker(*third, *sent_weights, "--join", door_of(server))

    def both_ready():
        return [worker["state"] for worker in server.cluster()["workers"]] == ["ready", "ready"]

    wait_for(both_ready, "the second worker")
    assert answer(server) == expected
    assert server.cluster()["workers"][0]["received_weight_bytes"] > 0


def test_new_files_are_used_without_a_restart(shoal, tmp_path, expected):
    listening, dialling = mount(tmp_path / "a", MEMBER), mount(tmp_path / "b", OUTSIDER)
    worker = shoal.worker("--tls-dir", listening)
    server = shoal.serve(*SMALL, "--workers", worker.address, "--tls-dir", dialling, ready=False)
    wait_for_detail(server, "from another CA")
    mount(dialling, STRANGERS["expired"])
    wait_for_detail(server, "tls.crt expired on")

    successor = authority("The next CA")
    for folder in (listening, dialling):
        mount(folder, node(successor).files())
    server.wait_until_ready()
    assert answer(server) == expected
