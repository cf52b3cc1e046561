"""Predicts the result of `day` with ebbtide-sim.

The keys are those of `day` that the simulator can supply. Only bill_over_bound, bought and pod_starts leave the night
out, and pending counts every pod that is waiting when the day ends.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from .api import Object
from .day_load import Load
from .day_scenario import NIGHT_S, scenario


def simulate(sim: str, seed: int) -> Object:
    """The simulator's report on the seed's day."""
    with tempfile.TemporaryDirectory(prefix="arena-") as folder:
        file = Path(folder) / f"day-{seed}.yaml"
        file.write_text(json.dumps(scenario(seed)))
        try:
            run = subprocess.run([sim, "run", file, "-o", "json"], check=False, stdout=subprocess.PIPE)
        except OSError as error:
            raise SystemExit(f"cannot run {sim}: {error.strerror}") from error
    if run.returncode:
        raise SystemExit(f"{sim} exited with {run.returncode}")
    try:
        report: Object = json.loads(run.stdout)
    except ValueError as error:
        raise SystemExit(f"{sim} did not print JSON: {error}") from error
    return report


def mean_by_day(series: list[float], step_s: float) -> float:
    """The mean after the night. The step in which the day begins counts for the share that is day."""
    weights = [min(1, max(0, step + 1 - NIGHT_S / step_s)) for step in range(len(series))]
    return sum(weight * value for weight, value in zip(weights, series, strict=True)) / sum(weights)


def predict(sim: str, seed: int) -> Object:
    load, report = Load(seed), simulate(sim, seed)
    price = mean_by_day(report["timeline"]["price"], report["timeline"]["step_seconds"])
    purchases = [decision for decision in report["decisions"] if decision["step"] == "buy"]
    return {
        "seed": seed,
        "bill_over_bound": round(price / load.mean_lower_bound(), 3),
        "bought": sum(purchase["count"] for purchase in purchases if purchase["seconds"] >= NIGHT_S),
        "pod_starts": report["pods"]["started"] - sum(service.replicas[0] for service in load.services),
        "evictions": report["pods"]["evicted"],
        "jobs_evicted": report["lost_work"]["pods"],
        "outage_s": round(report["outage"]["seconds"], 1),
        "soft_rules_broken": round(report["soft_rules_broken"], 3),
        "pending": report["wait"]["still_waiting"],
    }
