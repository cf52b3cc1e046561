#!/usr/bin/env python3
"""An example server for ebbtide's webhook provider.

It keeps one JSON file for each machine, and leaves the real work to a program of yours:
`HOOK create GROUP NAME` gets the request on standard input, and `HOOK delete GROUP NAME` gets nothing.
Both must be safe to repeat, and should return within a few seconds.

For groups with `requirements`, it serves a file as the catalogue, and the request names the offering to make.
"""

import argparse
import hmac
import json
import re
import ssl
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ROUTE = re.compile(r"/groups/(\w[\w.-]*)/machines(?:/([a-z0-9][a-z0-9-]*))?", re.ASCII)
LARGEST_REQUEST = 4 << 20
Answer = tuple[int, dict[str, Any]]


class Machines:
    def __init__(self, folder: Path, capacity: int, hook: str | None) -> None:
        self.folder, self.capacity, self.hook = folder, capacity, hook
        self.lock = threading.Lock()

    def of(self, group: str) -> list[dict[str, Any]]:
        with self.lock:
            return [json.loads(path.read_text()) for path in sorted(self.folder.glob(f"{group}/*.json"))]

    def create(self, group: str, name: str, request: dict[str, Any]) -> Answer:
        path = self.folder / group / f"{name}.json"
        with self.lock:
            if path.exists():
                machine = json.loads(path.read_text())
            elif len(list(path.parent.glob("*.json"))) >= self.capacity:
                return 507, {"message": f"{group} is full"}
            else:
                created = datetime.now(UTC).isoformat()
                machine = {"name": name, "owner": request["owner"], "state": "starting", "created": created}
                if "offering" in request:
                    machine["offering"] = request["offering"]
                # The record comes first, so that no crash leaves a machine that is not listed.
                save(path, machine)
        if machine["owner"] != request["owner"]:
            return 409, {"message": f"{name} belongs to someone else"}
        if machine["state"] == "starting":
            machine["state"] = "running" if self.run("create", group, name, json.dumps(request)) else "failed"
            with self.lock:
                save(path, machine)
        return 200, machine

    def delete(self, group: str, name: str) -> Answer:
        path = self.folder / group / f"{name}.json"
        if path.exists() and not self.run("delete", group, name, ""):
            return 503, {"message": "the hook failed"}
        with self.lock:
            path.unlink(missing_ok=True)
        return 200, {}

    def run(self, verb: str, group: str, name: str, request: str) -> bool:
        if self.hook is None:
            return True
        return subprocess.run([self.hook, verb, group, name], input=request, text=True, check=False).returncode == 0


def save(path: Path, machine: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".tmp").write_text(json.dumps(machine))
    path.with_suffix(".tmp").replace(path)


class Handler(BaseHTTPRequestHandler):
    machines: Machines
    token_file: Path | None
    catalogue: Path | None
    timeout = 30

    def answer(self) -> Answer:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= LARGEST_REQUEST:
            return 413, {"message": "the request is too large"}
        body = self.rfile.read(length)
        if self.token_file is not None:
            expected = b"Bearer " + self.token_file.read_bytes().strip()
            if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected):
                return 401, {"message": "wrong token"}
        if (self.command, self.path) == ("GET", "/catalogue") and self.catalogue is not None:
            try:
                return 200, json.loads(self.catalogue.read_text())
            except (OSError, ValueError):
                return 503, {"message": "the catalogue's file is missing, or is not JSON"}
        route = ROUTE.fullmatch(self.path)
        match self.command, route.groups() if route else None:
            case "GET", (group, None):
                return 200, {"machines": self.machines.of(group)}
            case "PUT", (group, str(name)):
                return self.machines.create(group, name, json.loads(body))
            case "DELETE", (group, str(name)):
                return self.machines.delete(group, name)
        return 404, {"message": "no such call"}

    def respond(self) -> None:
        try:
            status, answer = self.answer()
        except (ValueError, KeyError, TypeError):
            status, answer = 400, {"message": "the request does not follow webhook-openapi.yaml"}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = respond


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, required=True, help="the folder for the records")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8443)
    parser.add_argument("--hook", help="the program that makes and deletes machines; without it none is made")
    parser.add_argument("--capacity", type=int, default=100, help="the most machines of a group")
    parser.add_argument("--catalogue", type=Path, help="serve this JSON file as the catalogue; it may change")
    parser.add_argument("--token-file", type=Path, help="require this bearer token")
    parser.add_argument("--certificate", help="serve HTTPS with this PEM file of a key and its certificate")
    parser.add_argument("--client-ca", help="require a client certificate from this CA")
    args = parser.parse_args()
    if not (args.token_file or args.client_ca and args.certificate):
        parser.error("pass --token-file, or --client-ca with --certificate")

    Handler.machines, Handler.token_file = Machines(args.state, args.capacity, args.hook), args.token_file
    Handler.catalogue = args.catalogue
    server = Server((args.host, args.port), Handler)
    if args.certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(args.certificate)
        if args.client_ca:
            tls.load_verify_locations(args.client_ca)
            tls.verify_mode = ssl.CERT_REQUIRED
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print(f"listening on {args.host}:{args.port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
