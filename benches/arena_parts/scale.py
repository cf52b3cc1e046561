"""Reaction time, memory and CPU in a large, busy cluster."""

import asyncio
import itertools
import json
import random
import shlex
import statistics
from argparse import Namespace
from pathlib import Path

from .api import PODS, Api, owner
from .autoscaler import autoscaler, settle, usage
from .cluster_api import ClusterApi
from .kubelets import Kubelets
from .machines import TYPES
from .progress import log
from .tasks import each, spawn
from .workloads import deploy, pod_template


async def scale(api: Api, folder: Path, args: Namespace) -> None:
    cloud, kubelets = ClusterApi(api, {"m-16": TYPES["m-16"]}, (), 2 * args.nodes + 5000, boot_s=15), Kubelets(api)
    await cloud.install(args.nodes)
    # A real ReplicaSet would resize the resident pods' sets, so the controlling owner is a kind that has no controller.
    owners = [
        await api.call("POST", "/api/v1/namespaces/default/configmaps", {"metadata": {"name": f"base-{i}"}})
        for i in range(200)
    ]

    async def resident(index: int) -> None:
        pod = pod_template(f"base-{index % 200}", "base", 500, 1500, nodeName=cloud.machines["m-16"][index // 30])
        pod["metadata"].update(name=f"base-{index}", ownerReferences=owner(owners[index % 200]))
        await api.call("POST", PODS, pod)

    await each(range(args.nodes * 30), resident)
    log(f"{args.nodes} nodes and {args.nodes * 30} pods are in place")
    spawn(cloud.reconcile())
    spawn(kubelets.run())
    serial = itertools.count()
    for command in args.run:
        with autoscaler(command, folder, cloud.config("1h", args.pool)) as process:
            await asyncio.sleep(args.warmup)
            start_cpu, _ = usage(process)
            await asyncio.sleep(30)
            idle_cpu = (usage(process)[0] - start_cpu) / 30
            first, last, bought = [], [], []
            for _ in range(args.rounds):
                await asyncio.sleep(random.uniform(0, 10))
                before = cloud.count()
                kubelets.refused.clear()
                cloud.resizes.clear()
                await deploy(api, f"burst-{next(serial)}", args.burst, 1500, 2000)
                await settle(process, cloud, kubelets, quiet_s=5, limit_s=300)
                if kubelets.waiting or not cloud.resizes:
                    raise SystemExit(f"{len(kubelets.waiting)} pods still wait after {len(cloud.resizes)} purchases")
                first.append(cloud.resizes[0] - min(kubelets.refused.values()))
                last.append(cloud.resizes[-1] - max(kubelets.refused.values()))
                bought.append(cloud.count() - before)
                log(f"first purchase {first[-1]:.2f} s, last {last[-1]:.2f} s, {bought[-1]} nodes")
            print(
                json.dumps(
                    {
                        "run": Path(shlex.split(command)[0]).name,
                        "nodes": args.nodes,
                        "burst": args.burst,
                        "first_purchase_s": round(statistics.median(first), 2),
                        "last_purchase_s": round(statistics.median(last), 2),
                        "bought": bought,
                        "peak_rss_mib": usage(process)[1],
                        "start_cpu_s": round(start_cpu, 1),
                        "idle_cores": round(idle_cpu, 4),
                    }
                ),
                flush=True,
            )
