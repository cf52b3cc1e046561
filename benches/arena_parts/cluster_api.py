"""Plays the Cluster API controllers, with one MachineDeployment for each machine type and zone."""

import asyncio
import itertools
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import yaml

from .api import CRDS, Api, Object, owner, timestamp
from .machines import HOST, MAX_PODS, NOT_READY_S, POOL, ZONE, Type
from .tasks import each, spawn

CAPI = "/apis/cluster.x-k8s.io/v1beta1/namespaces/default"
NOT_READY = "node.kubernetes.io/not-ready"
REVISION = {"machinedeployment.clusters.x-k8s.io/revision": "1"}


class ClusterApi:
    def __init__(self, api: Api, types: Mapping[str, Type], zones: Sequence[str], max_nodes: int, boot_s: int) -> None:
        self.api, self.max_nodes, self.boot_s = api, max_nodes, boot_s
        self.types: dict[str, Type] = {}  # by group, as are the labels, machines and MachineSets
        self.labels: dict[str, dict[str, str]] = {}
        for (name, size), zone in itertools.product(types.items(), zones or [""]):
            group = f"{name}-{zone}" if zone else name
            self.types[group], self.labels[group] = size, {ZONE: zone} if zone else {}
        self.machines: dict[str, list[str]] = {group: [] for group in self.types}
        self.sets: dict[str, Object] = {}
        self.resizes: list[float] = []  # when the fleet changed
        self.serial = itertools.count()
        self.bought = 0
        self.unmarked = 0  # machines that a decrement took without a delete-machine mark

    async def install(self, initial: int = 0) -> None:
        """Creates the CRDs, and each group with `initial` machines that are Ready at once."""
        for kind in ("Machine", "MachineSet", "MachineDeployment"):
            plural = kind.lower() + "s"
            subresources: Object = {"status": {}}
            if kind != "Machine":
                subresources["scale"] = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
            await self.api.call(
                "POST",
                CRDS,
                {
                    "metadata": {"name": plural + ".cluster.x-k8s.io"},
                    "spec": {
                        "group": "cluster.x-k8s.io",
                        "scope": "Namespaced",
                        "names": {"kind": kind, "plural": plural},
                        "versions": [
                            {
                                "name": "v1beta1",
                                "served": True,
                                "storage": True,
                                "subresources": subresources,
                                "schema": {
                                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                                },
                            }
                        ],
                    },
                },
            )
        await asyncio.sleep(3)
        for group, size in self.types.items():
            labels = {"cluster.x-k8s.io/cluster-name": "arena", "cluster.x-k8s.io/deployment-name": group}
            spec = {
                "clusterName": "arena",
                "replicas": initial,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"clusterName": "arena"}},
            }
            capacity = "capacity.cluster-autoscaler.kubernetes.io/"
            deployment = await self.create(
                "MachineDeployment",
                spec,
                name=group,
                labels=labels,
                annotations={
                    **REVISION,
                    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "0",
                    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": str(self.max_nodes),
                    capacity + "cpu": f"{size.cpu}m",
                    capacity + "memory": f"{size.memory}Mi",
                    capacity + "maxPods": str(MAX_PODS),
                    capacity + "labels": ",".join(map("=".join, self.node_labels(group).items())),
                },
            )
            self.sets[group] = await self.create(
                "MachineSet", spec, name=group, labels=labels, annotations=REVISION, ownerReferences=owner(deployment)
            )
            await each([self.name(group) for _ in range(initial)], partial(self.boot, group, delay=0))

    def node_labels(self, group: str) -> dict[str, str]:
        return {**POOL, "ebbtide.dev/group": group, **self.labels[group]}

    async def create(self, kind: str, spec: Object, **metadata: Any) -> Object:
        return await self.api.call(
            "POST",
            f"{CAPI}/{kind.lower()}s",
            {"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec},
        )

    def name(self, group: str) -> str:
        """Adds a machine to the group, and returns the new name."""
        self.bought += 1
        self.machines[group].append(f"{group}-{next(self.serial)}")
        return self.machines[group][-1]

    async def boot(self, group: str, name: str, delay: int) -> None:
        await self.create(
            "Machine",
            {"clusterName": "arena", "providerID": "arena://" + name},
            name=name,
            finalizers=["cluster.x-k8s.io/machine"],
            labels=self.sets[group]["metadata"]["labels"],
            ownerReferences=owner(self.sets[group]),
        )
        await asyncio.sleep(delay)
        if name not in self.machines[group]:
            return
        size = self.types[group].allocatable()
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
        await self.api.call(
            "POST",
            "/api/v1/nodes",
            {
                "metadata": {
                    "name": name,
                    "annotations": {"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": "default"},
                    "labels": {
                        **self.node_labels(group),
                        HOST: name,
                        "kubernetes.io/os": "linux",
                        "kubernetes.io/arch": "amd64",
                    },
                },
                "spec": {
                    "providerID": "arena://" + name,
                    "taints": [{"key": NOT_READY, "effect": "NoSchedule"}] if delay else [],
                },
                "status": {"capacity": size, "allocatable": size, "conditions": [{**ready, "status": str(not delay)}]},
            },
        )
        await self.api.call(
            "PATCH",
            f"{CAPI}/machines/{name}/status",
            {"status": {"phase": "Running", "nodeRef": {"kind": "Node", "name": name}}},
        )
        if delay:
            await asyncio.sleep(NOT_READY_S)
            node = await self.api.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [ready]}})
            while any(taint["key"] == NOT_READY for taint in node.get("spec", {}).get("taints", [])):
                await self.api.call(
                    "PATCH",
                    f"/api/v1/nodes/{name}",
                    {
                        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                        "spec": {"taints": [taint for taint in node["spec"]["taints"] if taint["key"] != NOT_READY]},
                    },
                )
                node = await self.api.call("GET", f"/api/v1/nodes/{name}")

    async def destroy(self, name: str) -> None:
        await self.api.call("DELETE", f"{CAPI}/machines/{name}")
        await asyncio.sleep(1)
        await self.api.call("DELETE", f"/api/v1/nodes/{name}")
        await self.api.call("PATCH", f"{CAPI}/machines/{name}", {"metadata": {"finalizers": None}})

    async def reconcile(self) -> None:
        async for _, deployment in self.api.watch(CAPI + "/machinedeployments"):
            group, wanted = deployment["metadata"]["name"], deployment["spec"]["replicas"]
            names = self.machines[group]
            if wanted != len(names):
                self.resizes.append(time.monotonic())
            while len(names) < wanted:
                spawn(self.boot(group, self.name(group), self.boot_s))
            if len(names) > wanted:
                listed = await self.api.call(
                    "GET", f"{CAPI}/machines?labelSelector=cluster.x-k8s.io/deployment-name={group}"
                )
                marked = {
                    m["metadata"]["name"]
                    for m in listed["items"]
                    if "cluster.x-k8s.io/delete-machine" in m["metadata"].get("annotations", {})
                }
                for name in sorted(names, key=lambda n: n not in marked)[: len(names) - wanted]:
                    names.remove(name)
                    self.unmarked += name not in marked
                    spawn(self.destroy(name))
            generation = deployment["metadata"]["generation"]
            if deployment.get("status", {}).get("observedGeneration") != generation:
                await self.api.call("PATCH", f"{CAPI}/machinesets/{group}", {"spec": {"replicas": wanted}})
                await self.api.call("PATCH", f"{CAPI}/machinesets/{group}/status", {"status": {"replicas": wanted}})
                await self.api.call(
                    "PATCH",
                    f"{CAPI}/machinedeployments/{group}/status",
                    {"status": {"replicas": wanted, "updatedReplicas": wanted, "observedGeneration": generation}},
                )

    def count(self) -> int:
        return sum(map(len, self.machines.values()))

    def price(self) -> float:
        """A machine is paid for from the order to buy until the order to remove."""
        return sum(self.types[group].price * len(names) for group, names in self.machines.items())

    def config(self, scale_down_after: str, pool_yaml: str) -> Object:
        """ebbtide's config: the defaults, but for the wait before a removal and the keys in `pool_yaml`."""
        more = yaml.safe_load(pool_yaml)
        groups = [
            {
                "name": group,
                "provider": "capi",
                "price": size.price,
                "node": {"allocatable": size.allocatable(), "labels": self.labels[group]},
            }
            for group, size in self.types.items()
        ]
        pool = {
            "name": "arena",
            "max_nodes": self.max_nodes,
            "groups": groups,
            **more,
            "scale_down": {"after": scale_down_after, **more.get("scale_down", {})},
        }
        return {
            "listen": "127.0.0.1:0",
            "providers": {"capi": {"kind": "cluster-api", "namespace": "default"}},
            "pools": [pool],
        }
