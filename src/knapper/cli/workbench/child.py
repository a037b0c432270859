"""Does one job, and ends with the server, which holds its input open.

It reads the job as a line of JSON, and writes such lines: its progress, and then its outcome.
"""

import json
import os
import signal
import sys
import threading
from typing import Any

from knapper.cli.workbench import work
from knapper.core.errors import KnapperError, RefusalError
from knapper.core.progress import Progress
from knapper.core.results import as_json


def _end_with_the_server() -> None:
    while os.read(0, 1):
        pass
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _main() -> None:
    name, arguments = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    lines = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not get among the lines

    def send(**message: Any) -> None:
        print(json.dumps(as_json(message)), file=lines, flush=True)

    progress = Progress(lambda stage, done, total: send(description=stage, done=done, total=total))
    try:
        send(state="done", result=getattr(work, name)(progress, **arguments))
    except RefusalError as refusal:
        send(state="failed", error=str(refusal), verdict="refused")
    except KnapperError as failure:
        send(state="failed", error=str(failure))
    except MemoryError:
        send(state="failed", error="The memory ran out. Check the model's input shape.")


if __name__ == "__main__":
    _main()
