"""Plays the kubelets for `cost` and `scale`."""

import time

from .api import PODS, Api
from .tasks import spawn


class Kubelets:
    """Starts every bound pod at once, and notes which pods are waiting."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.waiting: set[str] = set()
        self.bound: set[str] = set()
        self.refused: dict[str, float] = {}  # when the scheduler first refused each pod

    async def run(self) -> None:
        async for change, pod in self.api.watch(f"{PODS}?labelSelector=role=load"):
            name = pod["metadata"]["name"]
            if change == "DELETED" or pod["spec"].get("nodeName"):
                self.waiting.discard(name)
            else:
                self.waiting.add(name)
                if pod["status"].get("conditions"):
                    self.refused.setdefault(name, time.monotonic())
            if change != "DELETED" and pod["spec"].get("nodeName") and name not in self.bound:
                self.bound.add(name)
                spawn(
                    self.api.call(
                        "PATCH",
                        f"{PODS}/{name}/status",
                        {
                            "status": {
                                "phase": "Running",
                                "conditions": [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")],
                            }
                        },
                    )
                )
