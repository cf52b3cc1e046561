"""The load of one seeded day, fixed beforehand so that every autoscaler meets the same load."""

import functools
import math
import random
from dataclasses import dataclass

from .api import Object
from .machines import HOST, ZONE, lower_bound

DAY_S = 720
ZONES = ("a", "b", "c")
RESIZE_EVERY_S = 20
DAEMON = (100, 200)  # millicores and MiB on every node


@dataclass
class Service:
    name: str
    cpu: int
    memory: int
    replicas: list[int]  # for each second of the day
    budget: bool = False  # a PodDisruptionBudget with maxUnavailable: 1
    hard_spread: bool = False  # must be even over the three zones
    prefers_apart: str | None = None  # the topology key over which the service prefers to spread

    def placement(self) -> Object:
        """The pod spec's fields for the service's spread."""
        own = {"matchLabels": {"app": self.name}}
        spread = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": own}
        if self.hard_spread:
            return {
                "topologySpreadConstraints": [
                    {**spread, "whenUnsatisfiable": "DoNotSchedule", "minDomains": len(ZONES)}
                ]
            }
        if self.prefers_apart == ZONE:
            return {"topologySpreadConstraints": [{**spread, "whenUnsatisfiable": "ScheduleAnyway"}]}
        if self.prefers_apart == HOST:
            return {
                "affinity": {
                    "podAntiAffinity": {
                        "preferredDuringSchedulingIgnoredDuringExecution": [
                            {"weight": 100, "podAffinityTerm": {"topologyKey": HOST, "labelSelector": own}}
                        ]
                    }
                }
            }
        return {}


@dataclass
class Job:
    name: str
    cpu: int
    memory: int
    start: int
    seconds: int


class Load:
    """The order of the random draws defines each seed's day: a change makes earlier figures incomparable."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)

        def size(millicores: list[int]) -> tuple[int, int]:
            cpu = rng.choice(millicores)
            return cpu, cpu * rng.choice([1, 2, 2, 4, 4, 8])

        def curve(peak: int, least: int) -> list[int]:
            """Low at night and high at about noon, with noise, and resized at intervals as an HPA would."""
            shift, offset = rng.uniform(-0.08, 0.08), rng.randrange(RESIZE_EVERY_S)
            steps = []
            for second in range(0, DAY_S + 2 * RESIZE_EVERY_S, RESIZE_EVERY_S):
                daylight = math.sin(math.pi * (second / DAY_S + shift)) ** 2
                steps.append(max(least, round(peak * (0.25 + 0.75 * daylight) * rng.uniform(0.92, 1.08))))
            return [steps[(second + offset) // RESIZE_EVERY_S] for second in range(DAY_S)]

        scaled = [
            Service(
                f"web-{i}",
                *size([250, 500, 500, 1000, 1000, 1500, 2000]),
                curve(rng.choice([4, 6, 8, 12, 16, 20]), least=3 if i % 4 == 0 else 2),
                budget=i < 12,
                hard_spread=i % 4 == 0,
                prefers_apart=ZONE if i % 4 == 1 else None,
            )
            for i in range(24)
        ]
        lone = [Service(f"lone-{i}", *size([100, 250, 500, 1000]), [1] * DAY_S) for i in range(12)]
        pairs = [
            Service(f"pair-{i}", *size([100, 250, 500]), [2] * DAY_S, prefers_apart=HOST if i % 2 else None)
            for i in range(6)
        ]
        self.services = scaled + lone + pairs
        self.jobs = [
            Job(f"job-{i}", *size([500, 1000, 2000, 3000]), rng.randrange(DAY_S - 120), rng.randrange(15, 120))
            for i in range(30)
        ]
        self.rollouts = [(rng.randrange(DAY_S - 60), service.name) for service in rng.sample(self.services, 8)]

    def mean_lower_bound(self) -> float:
        """The least hourly price of this load, over the day. Rollouts, spread and boot time count as free."""
        bound = functools.cache(lambda cpu, memory: lower_bound(cpu, memory, DAEMON))
        total = 0.0
        for second in range(DAY_S):
            running: list[tuple[int, Service | Job]] = [
                (service.replicas[second], service) for service in self.services
            ]
            running += [(1, job) for job in self.jobs if job.start <= second < job.start + job.seconds]
            total += bound(sum(n * work.cpu for n, work in running), sum(n * work.memory for n, work in running))
        return total / DAY_S
