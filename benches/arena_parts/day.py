"""A day of changing load: the bill, and the harm done to workloads.

The night's load is started first, and the day begins once the fleet has settled. The result has:

bill_over_bound     what was paid, over the cheapest fractional fleet for each second's load
bought              machines bought during the day
waiting_s           the seconds waited by all the pods that the scheduler refused, together
wait_p95_s          the same pods' 95th percentile; a machine takes 7 s
pod_starts          pods started, for any cause, daemons aside
evictions           pods evicted, preempted or lost with their node, daemons aside
jobs_evicted        the evicted pods that belonged to a Job, and lost_work_s the seconds that those pods had run
outage_s            seconds in which a service had no Ready pod, summed over services; a pod is Ready after 3 s
of_lone_replicas_s  the part of outage_s that fell on services with one replica
soft_rules_broken   of the services that prefer to be spread, the mean share with every pod on one host or in one zone
pending             pods that have waited over a minute when the day ends
unmarked_removals   machines that a decrement took without a delete-machine mark
cpu_s               the autoscaler's CPU time since its start, and peak_rss_mib the autoscaler's peak memory
"""

import asyncio
import json
import statistics
import time
from argparse import Namespace
from pathlib import Path

from .api import DEPLOYMENTS, Api
from .autoscaler import autoscaler, check, settle, usage
from .cloud import SCALE_DOWN_AFTER, empty_cloud
from .day_load import DAEMON, DAY_S, ZONES, Load, Service
from .day_pods import Pods, Tally
from .progress import log
from .tasks import each, spawn
from .workloads import deploy, pod_template, resize


async def start_daemon(api: Api) -> None:
    await api.call(
        "POST",
        "/apis/apps/v1/namespaces/default/daemonsets",
        {
            "metadata": {"name": "agent"},
            "spec": {
                "selector": {"matchLabels": {"app": "agent"}},
                "template": pod_template(
                    "agent",
                    "daemon",
                    *DAEMON,
                    tolerations=[{"operator": "Exists"}],
                    priorityClassName="system-node-critical",
                ),
            },
        },
    )


async def start_service(api: Api, service: Service) -> None:
    await deploy(api, service.name, service.replicas[0], service.cpu, service.memory, **service.placement())
    if service.budget:
        await api.call(
            "POST",
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
            {
                "metadata": {"name": service.name},
                "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": service.name}}},
            },
        )


def play(api: Api, load: Load, second: int) -> None:
    """Starts the resizes, Jobs and rollouts of one second."""
    for service in load.services:
        if second and service.replicas[second] != service.replicas[second - 1]:
            spawn(resize(api, service.name, service.replicas[second]))
    for job in load.jobs:
        if job.start == second:
            spawn(
                api.call(
                    "POST",
                    "/apis/batch/v1/namespaces/default/jobs",
                    {
                        "metadata": {"name": job.name},
                        "spec": {"template": pod_template(job.name, "job", job.cpu, job.memory, restartPolicy="Never")},
                    },
                )
            )
    for start, name in load.rollouts:
        if start == second:
            spawn(
                api.call(
                    "PATCH",
                    f"{DEPLOYMENTS}/{name}",
                    {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}},
                )
            )


async def day(api: Api, folder: Path, args: Namespace, command: str) -> None:
    load = Load(args.seed)
    bound, choosy = load.mean_lower_bound(), [service for service in load.services if service.prefers_apart]
    cloud, pods = await empty_cloud(api, args.karpenter, ZONES), Pods(api, load.jobs)
    spawn(pods.follow_nodes())
    spawn(pods.follow_pods())
    await start_daemon(api)
    with autoscaler(command, folder, cloud.config(SCALE_DOWN_AFTER, args.pool)) as process:
        await asyncio.sleep(10)
        await each(load.services, lambda service: start_service(api, service))
        await settle(process, cloud, pods, quiet_s=15, limit_s=90)
        pods.tally, bought_before, start, prices, broken = Tally(), cloud.bought, time.monotonic(), [], []
        for second in range(DAY_S):
            await asyncio.sleep(start + second - time.monotonic())
            check(process)
            play(api, load, second)
            prices.append(cloud.price())
            broken.append(statistics.mean(map(pods.all_in_one_place, choosy)))
            if second % 60 == 0:
                log(
                    f"{second // 30:02}:00  {cloud.count()} nodes, {prices[-1]:.2f} an hour, "
                    f"{sum(1 for _ in pods.live())} pods, {len(pods.waiting)} waiting, {pods.tally.evictions} evicted"
                )
        tally, (cpu_s, memory) = pods.close(), usage(process)
    print(
        json.dumps(
            {
                "seed": args.seed,
                "bill_over_bound": round(statistics.mean(prices) / bound, 3),
                "bought": cloud.bought - bought_before,
                "waiting_s": round(sum(tally.waits)),
                "wait_p95_s": round(sorted(tally.waits or [0])[int(0.95 * len(tally.waits))], 1),
                "pod_starts": tally.starts,
                "evictions": tally.evictions,
                "jobs_evicted": tally.jobs_evicted,
                "lost_work_s": round(tally.lost_work_s),
                "outage_s": round(sum(tally.outage_s.values()), 1),
                "of_lone_replicas_s": round(sum(s for app, s in tally.outage_s.items() if app.startswith("lone-")), 1),
                "soft_rules_broken": round(statistics.mean(broken), 3),
                "pending": sum(time.monotonic() - pod.created > 60 for pod in pods.waiting),
                "unmarked_removals": cloud.unmarked,
                "cpu_s": round(cpu_s, 1),
                "peak_rss_mib": memory,
            }
        ),
        flush=True,
    )
