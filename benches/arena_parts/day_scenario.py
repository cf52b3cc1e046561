"""The day of one seed, as a scenario for ebbtide-sim."""

import itertools

from .api import Object
from .cloud import SCALE_DOWN_AFTER
from .day_load import DAEMON, DAY_S, ZONES, Load, Service
from .day_pods import READY_AFTER_S
from .machines import BOOT_S, HOST, MAX_NODES, NOT_READY_S, TYPES, ZONE

NIGHT_S = 40  # the night's load runs for this long before the day begins


def pod(cpu: int, memory: int) -> Object:
    return {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}, "grace": "0s"}


def service(load: Load, own: Service) -> Object:
    rules: Object = {}
    if own.hard_spread:
        rules = {"spread_over": [ZONE], "min_domains": len(ZONES)}
    elif own.prefers_apart:
        rules = {"prefers_one_per" if own.prefers_apart == HOST else "prefers_spread_over": [own.prefers_apart]}
    sizes = own.replicas
    steps = {f"{NIGHT_S + at}s": sizes[at] for at in range(1, DAY_S) if sizes[at] != sizes[at - 1]}
    return {
        "name": own.name,
        "pod": {**pod(own.cpu, own.memory), **rules},
        "steps": {"0s": sizes[0], **steps},
        "rollouts": [f"{NIGHT_S + at}s" for at, name in load.rollouts if name == own.name],
        **({"max_unavailable": 1} if own.budget else {}),
    }


def scenario(seed: int) -> Object:
    load = Load(seed)
    groups = [
        {
            "name": f"{name}-{zone}",
            "price": size.price,
            "node": {"allocatable": size.allocatable(), "labels": {ZONE: zone}},
        }
        for (name, size), zone in itertools.product(TYPES.items(), ZONES)
    ]
    return {
        "version": 1,
        "name": f"arena-day-{seed}",
        "seed": seed,
        "duration": f"{NIGHT_S + DAY_S}s",
        "config": {
            "pools": [
                {"name": "arena", "max_nodes": MAX_NODES, "groups": groups, "scale_down": {"after": SCALE_DOWN_AFTER}}
            ]
        },
        "world": {
            "pod_start": "0s",
            "pod_ready": f"{READY_AFTER_S}s",
            "machines": {"boot": f"{BOOT_S}s", "not_ready": f"{NOT_READY_S}s", "shutdown": "0s"},
        },
        "daemon_sets": [{"name": "agent", "pod": pod(*DAEMON)}],
        "services": [service(load, own) for own in load.services],
        "jobs": [
            {
                "name": job.name,
                "pod": pod(job.cpu, job.memory),
                "at": [f"{NIGHT_S + job.start}s"],
                "runs_for": f"{job.seconds}s",
            }
            for job in load.jobs
        ],
    }
