"""Plays the kubelets through a day, and keeps count of what happens to the pods."""

import asyncio
import collections
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .api import PODS, Api, timestamp
from .day_load import Job, Service
from .machines import HOST, ZONE
from .tasks import spawn

READY_AFTER_S = 3


@dataclass
class Pod:
    app: str
    role: str
    created: float
    refused: bool = False
    node: str | None = None
    started: float = 0
    ready: bool = False
    ended: bool = False


@dataclass
class Tally:
    starts: int = 0
    evictions: int = 0
    jobs_evicted: int = 0
    lost_work_s: float = 0
    waits: list[float] = field(default_factory=list)
    outage_s: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))  # by service


class Pods:
    """A pod belongs to a service by the `app` label alone, as with a Service's selector, whatever the pod's owner."""

    def __init__(self, api: Api, jobs: Iterable[Job]) -> None:
        self.api, self.job_seconds = api, {job.name: job.seconds for job in jobs}
        self.pods: dict[str, Pod] = {}
        self.zones: dict[str, str | None] = {}  # by node
        self.tally = Tally()
        self.serving: collections.Counter[str] = collections.Counter()  # each service's Ready pods
        self.down_since: dict[str, float] = {}

    def live(self) -> Iterator[Pod]:
        return (pod for pod in self.pods.values() if not pod.ended and pod.role != "daemon")

    @property
    def waiting(self) -> list[Pod]:
        return [pod for pod in self.live() if not pod.node]

    async def follow_nodes(self) -> None:
        async for change, node in self.api.watch("/api/v1/nodes"):
            self.zones[node["metadata"]["name"]] = node["metadata"].get("labels", {}).get(ZONE)
            if change == "DELETED":
                for name, pod in list(self.pods.items()):
                    if pod.node == node["metadata"]["name"]:
                        self.end(pod, evicted=True)
                        spawn(self.api.call("DELETE", f"{PODS}/{name}"))

    async def follow_pods(self) -> None:
        async for change, seen in self.api.watch(PODS):
            meta, status = seen["metadata"], seen["status"]
            pod = self.pods.setdefault(
                meta["name"], Pod(meta["labels"]["app"], meta["labels"]["role"], time.monotonic())
            )
            conditions = {c["type"]: c["status"] == "True" for c in status.get("conditions", [])}
            pod.refused |= conditions.get("PodScheduled") is False
            if change == "DELETED" or "deletionTimestamp" in meta:
                self.end(pod, evicted=conditions.get("DisruptionTarget", False))
                if change == "DELETED":
                    del self.pods[meta["name"]]
            elif seen["spec"].get("nodeName") and not pod.node:
                pod.node, pod.started = seen["spec"]["nodeName"], time.monotonic()
                self.tally.starts += pod.role != "daemon"
                self.count_wait(pod)
                spawn(self.run(meta["name"], pod))

    async def run(self, name: str, pod: Pod) -> None:
        async def report(phase: str, ready: bool, **more: str) -> None:
            condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp()}
            await self.api.call(
                "PATCH",
                f"{PODS}/{name}/status",
                {"status": {"phase": phase, "conditions": [condition], **more}},
                patch="strategic-merge-patch",
            )

        await report("Running", pod.role == "job", startTime=timestamp())
        await asyncio.sleep(self.job_seconds.get(pod.app, READY_AFTER_S))
        if pod.ended:
            return
        if pod.role == "job":
            self.end(pod, evicted=False)
            await report("Succeeded", False)
        else:
            pod.ready = True
            self.serving[pod.app] += 1
            self.count_outage(pod.app)
            await report("Running", True)

    def end(self, pod: Pod, evicted: bool) -> None:
        if pod.ended:
            return
        pod.ended = True
        if pod.role == "daemon":
            return
        if not pod.node:
            self.count_wait(pod)
        elif evicted:
            self.tally.evictions += 1
            if pod.role == "job":
                self.tally.jobs_evicted += 1
                self.tally.lost_work_s += time.monotonic() - pod.started
        if pod.ready:
            self.serving[pod.app] -= 1
            if not self.serving[pod.app]:
                self.down_since[pod.app] = time.monotonic()

    def count_wait(self, pod: Pod) -> None:
        if pod.refused and pod.role != "daemon":
            self.tally.waits.append(time.monotonic() - pod.created)

    def count_outage(self, app: str) -> None:
        if app in self.down_since:
            self.tally.outage_s[app] += time.monotonic() - self.down_since.pop(app)

    def close(self) -> Tally:
        """Counts the waits and outages that are still under way."""
        for pod in self.waiting:
            self.count_wait(pod)
        for app in list(self.down_since):
            self.count_outage(app)
        return self.tally

    def all_in_one_place(self, service: Service) -> bool:
        nodes = [pod.node for pod in self.live() if pod.app == service.name and pod.node]
        places = {node if service.prefers_apart == HOST else self.zones.get(node) for node in nodes}
        return len(nodes) > 1 and len(places) == 1
