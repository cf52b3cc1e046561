"""Starts and watches the autoscaler under measurement."""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .cloud import Cloud
from .day_pods import Pods
from .kubelets import Kubelets
from .tasks import failures

Process = subprocess.Popen[bytes]


@contextlib.contextmanager
def autoscaler(command: str, folder: Path, config: object) -> Iterator[Process]:
    (folder / "config.yaml").write_text(json.dumps(config, indent=1))
    words = shlex.split(command.format(config=folder / "config.yaml", kubeconfig=folder / "kubeconfig"))
    with open(folder / "autoscaler.log", "a") as out:
        process = subprocess.Popen(words, stdout=out, stderr=out)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def check(process: Process) -> None:
    """Ends a measurement that can no longer be trusted."""
    if process.poll() is not None:
        raise SystemExit(f"the autoscaler exited with {process.returncode}")
    if failures:
        raise SystemExit(f"the arena itself failed: {failures[0]}")


def usage(process: Process) -> tuple[float, int]:
    """CPU seconds so far, and peak memory in MiB."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(status["VmHWM"].split()[0]) // 1024


async def settle(process: Process, cloud: Cloud, kubelets: Kubelets | Pods, quiet_s: int, limit_s: int) -> float:
    """Waits until no pod is waiting and nothing was bought or removed for `quiet_s`, or until `limit_s`.

    Returns the seconds until the quiet began.
    """
    start = busy = time.monotonic()
    while time.monotonic() - start < limit_s:
        await asyncio.sleep(0.2)
        check(process)
        busy = time.monotonic() if kubelets.waiting else max([busy, *cloud.resizes[-1:]])
        if time.monotonic() - busy > quiet_s:
            break
    return round(busy - start, 1)
