"""Several hosts on one machine: network namespaces joined by slow or long links. Needs root."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    """By default, this machine's loopback."""

    namespace: str = ""
    address: str = "127.0.0.1"

    @property
    def prefix(self):
        return ["ip", "netns", "exec", self.namespace] if self.namespace else []

    def plug_in(self):
        """Brings up its loopback, and its end of a cable that is called `wire`."""
        run(f"ip -n {self.namespace} address add {self.address}/24 dev wire")
        run(f"ip -n {self.namespace} link set lo up")
        run(f"ip -n {self.namespace} link set wire up")

    def limit_sending(self, rate):
        shaper = f"tbf rate {rate} burst 128kb latency 50ms"
        run(f"tc -n {self.namespace} qdisc add dev wire root {shaper}")


LOOPBACK = Host()


def run(command):
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def namespaces(count):
    network = os.urandom(3).hex()
    hosts = [Host(f"shoal-{network}-{i}", f"10.213.0.{i}") for i in range(1, count + 1)]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            run(f"ip netns add {host.namespace}")
            stack.callback(run, f"ip netns delete {host.namespace}")
        yield hosts


@contextlib.contextmanager
def gigabit_pair():
    with namespaces(2) as hosts:
        first, second = (host.namespace for host in hosts)
        run(f"ip link add wire netns {first} type veth peer name wire netns {second}")
        for host in hosts:
            host.plug_in()
            host.limit_sending("1gbit")
        yield hosts


@contextlib.contextmanager
def switched_hosts(count, rate):
    """Each has a cable to one switch, and sends at `rate`, as tc spells it."""
    with namespaces(count + 1) as (*hosts, switch):
        in_switch = f"ip -n {switch.namespace} link"
        run(f"{in_switch} add name switch up type bridge")
        for port, host in enumerate(hosts):
            run(f"{in_switch} add name port{port} type veth peer name wire netns {host.namespace}")
            run(f"{in_switch} set port{port} master switch up")
            host.plug_in()
            host.limit_sending(rate)
        yield hosts


def open_tunnel(host):
    """Gives the host a `wire` whose packets pass through the descriptor that is returned."""
    tunsetiff, tun_without_headers = 0x400454CA, 0x1001
    name = host.namespace.removeprefix("shoal-") + "-tun"
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, tunsetiff, struct.pack("16sH22x", name.encode(), tun_without_headers))
    run(f"ip link set {name} netns {host.namespace} name wire mtu 65000 txqueuelen 10000")
    host.plug_in()
    return tunnel


def relay(ends, delay, stop):
    under_way = collections.deque()
    while not stop.is_set():
        wait = max(0, under_way[0][0] - time.monotonic()) if under_way else 0.1
        for end in select.select(ends, [], [], wait)[0]:
            other = ends[1 - ends.index(end)]
            under_way.append((time.monotonic() + delay, other, os.read(end, 65536)))
        while under_way and under_way[0][0] <= time.monotonic():
            os.write(*under_way.popleft()[1:])


@contextlib.contextmanager
def distant_pair(round_trip):
    """A thread holds each packet back, since not every kernel has netem."""
    with namespaces(2) as hosts, contextlib.ExitStack() as stack:
        ends = [open_tunnel(host) for host in hosts]
        for end in ends:
            stack.callback(os.close, end)
        stop = threading.Event()
        thread = threading.Thread(target=relay, args=(ends, round_trip / 2, stop))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield hosts
