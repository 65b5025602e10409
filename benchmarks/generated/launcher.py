"""Runs under the null GPU: imports torch once, then forks a child for each job that arrives on stdin.

CUDA never starts in this process, so each child meets a fresh allocator and a card of its own.
"""

import gc
import importlib
import json
import os
import signal
import sys
import traceback

from benchmarks.generated import child

TIMEOUT_SECONDS = 900


def serve() -> None:
    for line in sys.stdin:
        job = json.loads(line)
        for statement in job["imports"]:
            exec(statement, {})
        gc.freeze()  # Or each child's collector would copy the parent's every page.
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            signal.alarm(TIMEOUT_SECONDS)
            silence = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(silence, descriptor)
            try:
                result = child.run(job)
            except BaseException:
                result = {"ending": "crashed", "error": traceback.format_exc()}
            with open(writer, "w") as pipe:
                json.dump(result, pipe)
            os._exit(result["ending"] != "finished")
        os.close(writer)
        with open(reader) as pipe:
            answer = pipe.read()
        _, status, usage = os.wait4(pid, 0)
        result = json.loads(answer) if answer else {"ending": "crashed", "error": f"wait status {status}"}
        print(json.dumps({**result, "cpu_seconds": usage.ru_utime + usage.ru_stime}), flush=True)


if __name__ == "__main__":
    # What the first optimizer and the first meta tensor would import in every child.
    for module in ("torch._dynamo", "torch._meta_registrations", "torch.profiler._cupti_monitor"):
        try:
            importlib.import_module(module)
        except ImportError:
            continue
    serve()
