#!/usr/bin/env python3
"""Measures the daemon through a relist, pod churn and a storm of pending pods, against a stand-in.

It plays the API server and a webhook provider on loopback, and keeps next to no state, so that it can send hours of
changes in minutes.
"""

import argparse
import collections
import functools
import itertools
import json
import queue
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import dump

CONFIG = """
listen: 127.0.0.1:{port}
providers:
  stand-in: {{kind: webhook, url: "http://127.0.0.1:{api}", token: {{env: TOKEN}}}}
pools:
  - name: bench
    selector: worker-type=burst
    mode: grow-only
    max_nodes: 100000
    groups: [{{name: m-16, provider: stand-in, price: 0.77, selector: node.kubernetes.io/instance-type=m-16}}]
"""
KUBECONFIG = """
clusters: [{{name: bench, cluster: {{server: "http://127.0.0.1:{port}"}}}}]
contexts: [{{name: bench, context: {{cluster: bench}}}}]
current-context: bench
"""
REFUSED = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
GONE = json.dumps({"kind": "Status", "status": "Failure", "code": 410, "message": "too old resource version"})


@functools.lru_cache(maxsize=10_000)
def template(app: int, is_bound: bool) -> str:
    pod = dump.pod("@name", app, "@node" if is_bound else "")
    if not is_bound:
        pod["status"] = REFUSED
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = f"{1000 + 7 * (app % 2300)}m"
    return json.dumps(pod)


class Cluster:
    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self.pods = range(nodes * dump.PODS_A_NODE)
        self.changes: queue.Queue[str] = queue.Queue(maxsize=1000)
        self.machines = {f"node-{at}": "running" for at in range(nodes)}
        self.stored: dict[str, bytes] = {}
        self.writes: collections.Counter[str] = collections.Counter()
        self.listed = threading.Semaphore(0)

    def pod(self, serial: int) -> str:
        """Each workload has 60 pods, so churn keeps bringing new workloads."""
        text = template(serial // 60, True)
        return text.replace("@name", f"pod-{serial}").replace("@node", f"node-{serial % self.nodes}")

    def page(self, plural: str, start: int, limit: int) -> str:
        serials = {"nodes": range(self.nodes), "pods": self.pods}.get(plural, range(0))
        part = serials[start : start + limit]
        items = (self.pod(at) if plural == "pods" else json.dumps(dump.node(f"node-{at}", "a")) for at in part)
        more = str(start + limit) if start + limit < len(serials) else ""
        if plural == "pods" and not more:
            self.listed.release()
        return f'{{"metadata": {{"resourceVersion": "1", "continue": "{more}"}}, "items": [{",".join(items)}]}}'

    def send(self, change: str, text: str) -> None:
        self.changes.put(f'{{"type": "{change}", "object": {text}}}\n')

    def replace_oldest_pod(self) -> None:
        self.send("DELETED", self.pod(self.pods.start))
        self.send("ADDED", self.pod(self.pods.stop))
        self.pods = range(self.pods.start + 1, self.pods.stop + 1)


class Api(BaseHTTPRequestHandler):
    cluster: Cluster
    protocol_version = "HTTP/1.1"

    def log_message(self, format: str, *args: object) -> None:
        pass

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query, (*_, parent, last) = dict(parse_qsl(url.query)), url.path.split("/")
        if "watch" in query:
            self.watch(self.cluster.changes if last == "pods" else queue.Queue())
        elif last == "machines":
            listed = self.cluster.machines.copy().items()
            machines = [{"name": name, "owner": "ebbtide", "state": state} for name, state in listed]
            self.reply(200, json.dumps({"machines": machines}).encode())
        elif url.path in self.cluster.stored:
            self.reply(200, self.cluster.stored[url.path])
        elif parent in ("configmaps", "leases"):
            self.reply(404, b'{"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}')
        else:
            self.reply(
                200, self.cluster.page(last, int(query.get("continue", 0)), int(query.get("limit", 500))).encode()
            )

    def watch(self, changes: queue.Queue[str]) -> None:
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.close_connection = True
        line = ""
        while GONE not in line:
            try:
                line = changes.get(timeout=5)
            except queue.Empty:
                line = '{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}\n'
            self.wfile.write(line.encode())

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        metadata = body.setdefault("metadata", {})
        path = urlsplit(self.path).path + (f"/{metadata.get('name')}" if self.command == "POST" else "")
        *_, plural, name = path.split("/")
        self.cluster.writes[plural] += 1
        if plural == "machines":
            self.cluster.machines[name] = "starting"
        metadata["resourceVersion"] = str(time.monotonic_ns())
        self.cluster.stored[path] = json.dumps(body).encode()
        self.reply(200, self.cluster.stored[path])

    do_PUT = do_PATCH = do_POST


def mib(daemon: subprocess.Popen[bytes], field: str) -> int:
    lines = Path(f"/proc/{daemon.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def measure(cluster: Cluster, daemon: subprocess.Popen[bytes], port: int, churn: int, storm: int) -> None:
    def report(phase: str) -> None:
        time.sleep(12)
        print(f"{phase}: {mib(daemon, 'VmRSS')} MiB, peak {mib(daemon, 'VmHWM')} MiB", flush=True)

    def await_list() -> None:
        if not cluster.listed.acquire(timeout=300):
            raise SystemExit("the daemon did not list the pods")

    await_list()
    report("loaded")
    cluster.send("ERROR", GONE)
    await_list()
    report("after a relist")
    for done in range(1, churn + 1):
        cluster.replace_oldest_pod()
        if done % max(churn // 10, 1) == 0:
            report(f"after {done} pods were replaced")

    cluster.writes.clear()
    for serial in range(storm):
        cluster.send("ADDED", template(serial // 5, False).replace("@name", f"waiting-{serial}"))
    slowest, end = 0.0, time.monotonic() + 30
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for began in itertools.takewhile(lambda now: now < end, iter(time.monotonic, None)):
        direct.open(f"http://127.0.0.1:{port}/healthz").close()
        slowest = max(slowest, time.monotonic() - began)
        time.sleep(0.02)
    print(f"in 30 s with {storm} pending pods: writes {dict(cluster.writes)}, slowest /healthz {slowest * 1000:.0f} ms")
    report("after the storm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ebbtide", help="the program")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--churn", type=int, default=1_000_000, help="pods to replace")
    parser.add_argument("--storm", type=int, default=10_000, help="pending pods")
    args = parser.parse_args()
    Api.cluster = Cluster(args.nodes)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        config, kubeconfig = Path(folder, "ebbtide.yaml"), Path(folder, "kubeconfig")
        config.write_text(CONFIG.format(port=port, api=server.server_port))
        kubeconfig.write_text(KUBECONFIG.format(port=server.server_port))
        command = [args.ebbtide, "run", "--config", config, "--kubeconfig", kubeconfig]
        with subprocess.Popen(command, env={"TOKEN": "bench", "EBBTIDE_LOG_LEVEL": "warn"}) as daemon:
            try:
                measure(Api.cluster, daemon, port, args.churn, args.storm)
            finally:
                daemon.kill()


if __name__ == "__main__":
    main()
