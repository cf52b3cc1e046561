"""The price of the settled fleet after one rise and one fall."""

import asyncio
import json
import random
from argparse import Namespace
from pathlib import Path

from .api import Api, Object
from .autoscaler import autoscaler, settle
from .cloud import SCALE_DOWN_AFTER, empty_cloud
from .kubelets import Kubelets
from .machines import lower_bound
from .progress import log
from .tasks import each, spawn
from .workloads import deploy, resize


async def cost(api: Api, folder: Path, args: Namespace, command: str) -> None:
    rng = random.Random(args.seed)
    cloud, kubelets = await empty_cloud(api, args.karpenter), Kubelets(api)
    spawn(kubelets.run())
    apps: list[tuple[int, int, int]] = []  # replicas, millicores and MiB
    for _ in range(50):
        cpu = rng.choice([100, 250, 250, 500, 500, 1000, 1000, 1500, 2000, 3000, 6000])
        apps.append((rng.choice([2, 3, 3, 5, 8, 12, 20]), cpu, int(cpu * rng.choice([0.5, 1, 2, 2, 4, 4, 8, 12]))))
    result: Object = {"seed": args.seed}
    with autoscaler(command, folder, cloud.config(SCALE_DOWN_AFTER, args.pool)) as process:
        await asyncio.sleep(15)
        for phase in ("peak", "trough"):
            started_before = len(kubelets.bound)
            if phase == "peak":
                await each(enumerate(apps), lambda item: deploy(api, f"app-{item[0]}", *item[1]))
            else:
                apps = [(int(n * rng.uniform(0.1, 0.8)), cpu, memory) for n, cpu, memory in apps]
                await each(enumerate(apps), lambda item: resize(api, f"app-{item[0]}", item[1][0]))
            seconds = await settle(process, cloud, kubelets, quiet_s=45, limit_s=420)
            pods = sum(n for n, _, _ in apps)
            bound = lower_bound(sum(n * cpu for n, cpu, _ in apps), sum(n * memory for n, _, memory in apps))
            result[phase] = {
                "pods": pods,
                "nodes": cloud.count(),
                "usd_per_hour": round(cloud.price(), 2),
                "over_bound": round(cloud.price() / bound, 3),
                "pending": len(kubelets.waiting),
                "evictions": len(kubelets.bound) - started_before - (pods if phase == "peak" else 0),
                "settled_s": seconds,
            }
            log(f"{phase}: {result[phase]}")
    print(json.dumps({**result, "unmarked_removals": cloud.unmarked}), flush=True)
