"""A small Kubernetes client."""

import asyncio
import json
import ssl
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import yaml

Object = dict[str, Any]

PODS = "/api/v1/namespaces/default/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def timestamp() -> str:
    return time.strftime("%FT%TZ", time.gmtime())


def owner(obj: Object) -> list[Object]:
    """The `ownerReferences` of an object that `obj` controls."""
    return [
        {
            "apiVersion": obj["apiVersion"],
            "kind": obj["kind"],
            "name": obj["metadata"]["name"],
            "uid": obj["metadata"]["uid"],
            "controller": True,
        }
    ]


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.http = aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=tls, limit=24),
            headers={"Authorization": "Bearer " + config["users"][0]["user"]["token"]},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=1 << 22,
        )

    async def call(self, method: str, path: str, body: Object | None = None, patch: str = "merge-patch") -> Object:
        """Objects come and go during a run, so 404 and 409 are errors only for a POST."""
        kind = f"application/{patch}+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body)
        async with self.http.request(method, path, data=data, headers={"Content-Type": kind}) as reply:
            text = await reply.text()
            if reply.status >= 400 and (method == "POST" or reply.status not in (404, 409)):
                raise RuntimeError(f"{method} {path}: {text[:300]}")
            answer: Object = json.loads(text)
            return answer

    async def watch(self, path: str) -> AsyncIterator[tuple[str, Object]]:
        while True:
            async with self.http.get(path + ("&" if "?" in path else "?") + "watch=1") as reply:
                if reply.status == 429:  # a new kind's watch cache is still starting
                    await asyncio.sleep(1)
                    continue
                reply.raise_for_status()
                async for line in reply.content:
                    event = json.loads(line)
                    if event["type"] != "ERROR":
                        yield event["type"], event["object"]
