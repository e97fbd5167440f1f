"""Build one case in the working directory, time it in Python and print the result as JSON.

    python -m benchmarks.worker [CASE SCALE]

Without arguments, print the module and scales of every case.
"""

import ctypes
import json
import re
import sys
import time
import warnings
from pathlib import Path

from benchmarks.cases import (  # noqa: F401
    CASES,
    calibration,
    diagnosis,
    fairness,
    files,
    joint_tests,
    machine,
    mastery,
    programme,
    serving,
)
from benchmarks.timing import measure_best_time


def read_memory_megabytes(field):
    """Return a memory field of /proc/self/status, such as VmRSS, in megabytes."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure_case(build_job, scales, scale):
    """Return the warm wall time, added peak memory and metadata of a case at ``scale``."""
    if len(scales) > 1 and scale != scales[0]:
        build_job(scales[0]).execute()  # Loads every module and kernel.
    job = build_job(scale)
    if job.is_self_timed:
        seconds, result = job.execute()
        measurements = {"seconds": seconds}
    else:
        if scale == scales[0]:
            (job.warm_up or job.execute)()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident set size.
        baseline_megabytes, start = read_memory_megabytes("VmRSS"), time.perf_counter()
        result = job.execute()
        seconds, added_megabytes = (
            time.perf_counter() - start,
            read_memory_megabytes("VmHWM") - baseline_megabytes,
        )
        if seconds < 2:
            seconds = min(seconds, measure_best_time(job.execute)[0])
        measurements = {"seconds": seconds / job.repeat_count, "megabytes": added_megabytes}
    metadata = {"shape": job.shape, "command": job.command, "job": job.peer_job, "peers": job.peers}
    return measurements | metadata | {"figure": job.format_metric(result)}


def main():
    warnings.simplefilter("ignore")
    if len(sys.argv) == 1:
        output = {
            name: (build_job.__module__.split(".")[-1], scales) for name, (build_job, scales) in CASES.items()
        }
    else:
        output = measure_case(*CASES[sys.argv[1]], int(sys.argv[2]))
    print(json.dumps(output))


if __name__ == "__main__":
    main()
