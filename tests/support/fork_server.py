"""A server that runs `swm` commands in forks of one process, and injects a fault at a chosen fault point.

A fault point is an operation that changes the working directory or one of its SQLite files. The disk does not
change between two of them, so they represent every instant of a run. Requests and responses are JSON lines.
"""

import gc
import json
import os
import resource
import signal
import sqlite3
import sys
import tempfile
import traceback
from functools import cache
from multiprocessing import RawValue

from stages.store.database import Database
from stages.synth import stage as synth
from swm_cli.app import main

_WRITE_EVENTS = "os.rename", "os.remove", "os.mkdir", "os.rmdir"
_WRITE_STATEMENTS = "BEGIN", "CREATE", "COMMIT"
_TIMEOUT_S = 120


def register_write_hook(directory, on_write):
    """Call `on_write` before each operation that changes `directory` or an SQLite file."""
    original_connect = sqlite3.connect

    def on_event(event, arguments):
        is_write = event in _WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            if path.startswith(directory) and not (event == "os.mkdir" and os.path.exists(path)):  # noqa: PTH110
                on_write()

    def connect_with_trace(*arguments, **options):
        connection = original_connect(*arguments, **options)
        connection.set_trace_callback(
            lambda statement: statement.startswith(_WRITE_STATEMENTS) and on_write()
        )
        return connection

    sys.addaudithook(on_event)
    sqlite3.connect = connect_with_trace


def run_command(arguments):
    """Run `swm` with `arguments` in this process, and return its exit code."""
    sys.argv = ["swm", *arguments]
    try:
        main()
    except SystemExit as system_exit:
        return system_exit.code or 0
    except BaseException:
        traceback.print_exc()
    return os.EX_SOFTWARE


def inject_fault(request):
    if request["fault"] == "disk_full":  # From now on, the kernel rejects every write beyond this size.
        resource.setrlimit(resource.RLIMIT_FSIZE, (request["max_file_bytes"],) * 2)
    elif request["fault"] == "concurrent_write":
        Database("city").stages.save_record("depth", {})
    else:
        os.kill(os.getpid(), signal.Signals[request["fault"]])


def run_with_fault(request, fault_point_count):
    def on_write():
        fault_point_count.value += 1
        if fault_point_count.value == request["fault_point"]:
            inject_fault(request)

    register_write_hook(request["directory"], on_write)
    return run_command(request["arguments"])


def run_in_fork(request):
    fault_point_count = RawValue("i")
    read_descriptor, write_descriptor = os.pipe()
    if not (pid := os.fork()):
        os.dup2(write_descriptor, 1)
        os.dup2(write_descriptor, 2)
        signal.alarm(_TIMEOUT_S)
        exit_code = run_with_fault(request, fault_point_count)
        sys.stdout.flush()
        os._exit(exit_code)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        output = pipe.read()  # It returns only when every process that the command started has exited too.
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return {"exit_code": exit_code, "output": output, "fault_point_count": fault_point_count.value}


def run_in_server(request):
    """Run the command in this process, so that later forks inherit its imports and its compiled kernels."""
    with tempfile.TemporaryFile("w+") as output_file:
        os.dup2(output_file.fileno(), 1)
        os.dup2(output_file.fileno(), 2)
        exit_code = run_command(request["arguments"])
        sys.stdout.flush()
        output_file.seek(0)
        gc.freeze()
        return {"exit_code": exit_code, "output": output_file.read(), "fault_point_count": 0}


def serve_requests():
    synth.City = cache(synth.City)  # Generating a city takes longer than rendering it.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with SIGINT ignored.
    responses = os.fdopen(os.dup(1), "w")
    for line in sys.stdin:
        request = json.loads(line)
        os.chdir(request["directory"])
        response = run_in_server(request) if request["is_warmup"] else run_in_fork(request)
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    serve_requests()
