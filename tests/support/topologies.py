"""Redis as it is run in production: with TLS, with Sentinel, and as a cluster."""

import contextlib
import functools
import subprocess
import time

import redis
from redis.crc import key_slot

from tests.support.redis_server import RedisServer, free_port

QUICK = "--appendfsync", "no", "--repl-diskless-sync-delay", "0"


def wait_for(probe):
    deadline = time.monotonic() + 30
    while not (value := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def admin(server):
    return redis.Redis("127.0.0.1", server.port, protocol=2, decode_responses=True)


@contextlib.contextmanager
def tls(folder):
    key, certificate, port = folder / "key.pem", folder / "cert.pem", free_port()
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    extra = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*command.split(), *extra], check=True, capture_output=True)
    options = "--tls-port", str(port), "--tls-auth-clients", "no", "--tls-key-file", key
    with RedisServer(folder / "redis", *QUICK, *options, "--tls-cert-file", certificate):
        yield f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}"


def replica_of(primary, folder, *options):
    return RedisServer(folder, *QUICK, "--replicaof", "127.0.0.1", str(primary.port), *options)


def wait_in_step(primary, replica):
    """A primary streams writes to a replica only once that has acknowledged its sync."""
    wait_for(lambda: admin(replica).info()["master_link_status"] == "up")
    with admin(primary) as client:
        client.publish("in-step", "")
        wait_for(lambda: client.wait(1, 100))


class Pair(contextlib.ExitStack):
    """A primary and its replica."""

    def __init__(self, folder, *options):
        super().__init__()
        self.primary = self.enter_context(RedisServer(folder / "primary", *QUICK, *options))
        self.replica = self.enter_context(replica_of(self.primary, folder / "replica", *options))
        wait_in_step(self.primary, self.replica)


class Sentinels(Pair):
    """A primary, its replica, and a sentinel that comes second in the URL."""

    def __init__(self, folder):
        super().__init__(folder)
        (config := folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 1000\n"
            "sentinel failover-timeout main 3000\n"
        )
        self.sentinel = sentinel = RedisServer(folder / "sentinel", "--sentinel", config=config)
        self.enter_context(sentinel)
        replicas = functools.partial(admin(sentinel).sentinel_slaves, "main")
        wait_for(lambda: [each for each in replicas() if each["master-link-status"] == "ok"])
        self.url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/main"


class Cluster(contextlib.ExitStack):
    """Three nodes, with one shard on each."""

    TAGS = "{stele}", "{stele.1}", "{stele.2}"

    def __init__(self, folder):
        super().__init__()
        ports = [free_port() for _ in self.TAGS]
        options = [
            (*QUICK, "--cluster-enabled", "yes", "--cluster-port", str(each)) for each in ports
        ]
        servers = [RedisServer(folder / f"node{n}", *each) for n, each in enumerate(options)]
        self.nodes = [admin(self.enter_context(server)) for server in servers]
        self.ports = [server.port for server in servers]
        slots = [key_slot(tag.encode()) for tag in self.TAGS]
        owned = [set(range(16384)) - set(slots[1:]), *({slot} for slot in slots[1:])]
        for number, node in enumerate(self.nodes):
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            node.execute_command("CLUSTER", "ADDSLOTS", *owned[number])
        for number, node in enumerate(self.nodes):
            for port, bus in zip(self.ports[:number], ports, strict=False):
                node.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
        for node in self.nodes:
            wait_for(lambda n=node: n.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        self.url = f"redis://127.0.0.1:{self.ports[1]}?shards=3"

    def move(self, tag, source, target):
        """A few keys at a time, as `redis-cli --cluster reshard` does."""
        slot, giver, taker = key_slot(tag.encode()), self.nodes[source], self.nodes[target]
        ids = [node.execute_command("CLUSTER", "MYID") for node in (giver, taker)]
        taker.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[0])
        giver.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[1])
        while keys := giver.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 5):
            giver.migrate("127.0.0.1", self.ports[target], keys, 0, 5000)
        for node in taker, *self.nodes:
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[1])
