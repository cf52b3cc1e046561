"""Offers the same machines to Karpenter's kwok provider, which creates the Node objects."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from .api import CRDS, Api, Object, timestamp
from .machines import INSTANCE_TYPE, NOT_READY_S, POOL, ZONE, Type
from .tasks import spawn

CAPACITY_TYPE = "karpenter.sh/capacity-type"
OVERHEAD_CPU, OVERHEAD_MEMORY = 100, 10  # the provider takes this overhead off every type


class Karpenter:
    def __init__(
        self,
        api: Api,
        source: str,
        types: Mapping[str, Type],
        zones: Sequence[str],
        boot_s: int,
        consolidate_after: str,
    ) -> None:
        self.api, self.source, self.types, self.zones = api, Path(source), types, zones or ["a"]
        self.boot_s, self.consolidate_after = boot_s, consolidate_after
        self.claims: dict[str, Type] = {}  # the NodeClaims that are being paid for
        self.seen: set[str] = set()
        self.resizes: list[float] = []  # when the fleet changed
        self.unmarked = 0  # Karpenter names every machine to remove

    async def install(self) -> None:
        for path in [*self.source.glob("pkg/apis/crds/karpenter.sh*.yaml"), *self.source.glob("kwok/apis/crds/*.yaml")]:
            await self.api.call("POST", CRDS, yaml.safe_load(path.read_text()))
        await asyncio.sleep(3)
        await self.api.call(
            "POST",
            "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses",
            {
                "apiVersion": "karpenter.kwok.sh/v1alpha1",
                "kind": "KWOKNodeClass",
                "metadata": {"name": "arena"},
                "spec": {"nodeRegistrationDelay": f"{self.boot_s + NOT_READY_S}s"},
            },
        )
        await self.api.call(
            "POST",
            "/apis/karpenter.sh/v1/nodepools",
            {
                "apiVersion": "karpenter.sh/v1",
                "kind": "NodePool",
                "metadata": {"name": "arena"},
                "spec": {
                    "disruption": {"consolidateAfter": self.consolidate_after, "budgets": [{"nodes": "100%"}]},
                    "template": {
                        "metadata": {"labels": POOL},
                        "spec": {
                            "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "arena"},
                            "requirements": [{"key": CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]}],
                        },
                    },
                },
            },
        )

    async def reconcile(self) -> None:
        spawn(self.make_nodes_ready())
        async for change, claim in self.api.watch("/apis/karpenter.sh/v1/nodeclaims"):
            name, before = claim["metadata"]["name"], len(self.claims)
            drained = any(
                c["type"] == "Drained" and c["status"] == "True" for c in claim.get("status", {}).get("conditions", [])
            )
            if change == "DELETED" or drained:
                self.claims.pop(name, None)
            elif INSTANCE_TYPE in claim["metadata"]["labels"]:
                self.claims[name] = self.types[claim["metadata"]["labels"][INSTANCE_TYPE]]
                self.seen.add(name)
            if len(self.claims) != before:
                self.resizes.append(time.monotonic())

    async def make_nodes_ready(self) -> None:
        async for change, node in self.api.watch("/api/v1/nodes?labelSelector=karpenter.sh/nodepool"):
            if change == "ADDED":
                size = self.types[node["metadata"]["labels"][INSTANCE_TYPE]].allocatable()
                ready = {
                    "type": "Ready",
                    "status": "True",
                    "lastHeartbeatTime": timestamp(),
                    "lastTransitionTime": timestamp(),
                }
                spawn(
                    self.api.call(
                        "PATCH",
                        f"/api/v1/nodes/{node['metadata']['name']}/status",
                        {"status": {"capacity": size, "allocatable": size, "conditions": [ready]}},
                    )
                )

    @property
    def bought(self) -> int:
        return len(self.seen)

    def count(self) -> int:
        return len(self.claims)

    def price(self) -> float:
        """A machine is paid for from the launch until the node is drained."""
        return sum(size.price for size in self.claims.values())

    def config(self, *_: str) -> list[Object]:
        """The provider's file of instance types."""

        def offering(size: Type, zone: str) -> Object:
            return {
                "Price": size.price,
                "Available": True,
                "Requirements": [
                    {"key": key, "operator": "In", "values": [value]}
                    for key, value in ((CAPACITY_TYPE, "on-demand"), (ZONE, zone))
                ],
            }

        return [
            {
                "name": name,
                "architecture": "amd64",
                "operatingSystems": ["linux"],
                "offerings": [offering(size, zone) for zone in self.zones],
                "resources": {"cpu": f"{size.cpu + OVERHEAD_CPU}m", "memory": f"{size.memory + OVERHEAD_MEMORY}Mi"},
            }
            for name, size in self.types.items()
        ]
