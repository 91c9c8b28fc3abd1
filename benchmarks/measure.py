"""Timers for functions and for swm commands, shared by the benchmarks."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# A process inherits the peak memory of its parent. This small launcher therefore starts the command, and
# prints its resource usage as the last line of the output.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
exit_code = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(exit_code)
"""
_WARMUP_CALL_COUNT = 2


class CommandResult(NamedTuple):
    """The cost of one swm command, including its start-up."""

    wall_s: float
    cpu_s: float
    peak_bytes: float  # The peak resident memory of the command's largest process.
    report: Any  # The output of --json.


def run_swm(*arguments: object, **environment: str) -> CommandResult:
    """Run `swm` with `arguments` and the additional `environment` variables. Exit if the command fails."""
    swm_arguments = list(map(str, arguments))
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "swm_cli", *swm_arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if result.returncode:
        sys.exit(f"swm {' '.join(swm_arguments)} failed: {result.stderr}")
    report, usage = result.stdout.rstrip().rsplit("\n", 1)
    wall_s, cpu_s, peak_bytes = map(float, usage.split())
    return CommandResult(wall_s=wall_s, cpu_s=cpu_s, peak_bytes=peak_bytes, report=json.loads(report))


def time_call(function: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the seconds by which `clock` advances during one call of `function`."""
    start = clock()
    function()
    return clock() - start


def time_warm_call(function: Callable[[], object], clock: Callable[[], float]) -> float:
    """Like `time_call`, after one untimed call that loads libraries and compiles kernels."""
    function()
    return time_call(function, clock)


def measure_median_ms(function: Callable[[], object], repeat_count: int = 10) -> float:
    """Return the median wall time of `repeat_count` calls of `function`, after two warm-up calls."""
    times_s = [time_call(function) for _ in range(_WARMUP_CALL_COUNT + repeat_count)]
    return 1000 * statistics.median(times_s[_WARMUP_CALL_COUNT:])
