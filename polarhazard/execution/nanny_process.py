"""A Dask worker whose nanny runs in a subprocess. This file is also that subprocess's script.

A nanny writes its worker's environment variables into ``os.environ``, so it must not run in the
user's process. Nothing here imports polarhazard, which would slow every nanny's startup.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from importlib.machinery import ModuleSpec
from multiprocessing.spawn import get_preparation_data
from typing import Any

import dask.config
from distributed import Nanny
from distributed.deploy.spec import ProcessInterface

_CLOSE_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.02


class NannyProcess(ProcessInterface):
    """A ``worker_class`` for ``LocalCluster``: a ``Nanny`` that starts in ``environment``."""

    def __init__(self, address: str, environment: dict[str, str], **options: Any) -> None:
        super().__init__()
        self._environment = environment | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        # These two keys refer to objects of this process.
        config = {k: v for k, v in dask.config.config.items() if k not in ("scheduler", "pool")}
        # This raises in a worker that is importing the main script, which prevents recursion.
        preparation = get_preparation_data("nanny")
        main = [preparation.get(k) for k in ("init_main_from_name", "init_main_from_path")]
        self._arguments = pickle.dumps((address, options, config, sys.argv, *main))
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def exit_code(self) -> int | None:
        """The subprocess's exit code, or None if it has not exited."""
        return self._process.poll() if self._process else None

    async def start(self) -> None:
        # In its own session, the worker does not receive the terminal's Ctrl-C.
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,
        )
        assert self._process.stdin
        self._process.stdin.write(self._arguments)
        self._process.stdin.flush()
        await super().start()

    async def close(self) -> None:
        if self._process and self._process.stdin and not self._process.stdin.closed:
            # A byte is sent because a forked child that holds the pipe would delay end-of-file.
            with suppress(OSError), self._process.stdin as pipe:
                pipe.write(b"\n")
            deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
            while self.exit_code is None and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            self._process.kill()
            self._process.wait()
        await super().close()


async def _run_nanny() -> None:
    """Run a nanny until the parent process writes to standard input, or exits."""
    address, options, config, sys.argv, main_name, main_path = pickle.load(sys.stdin.buffer)
    dask.config.update(dask.config.config, config)
    # The worker imports the user's script in place of this one, as LocalCluster's workers do,
    # so that assignments to polarhazard.limits at the top of that script apply to it.
    main = sys.modules["__main__"]
    main.__spec__ = ModuleSpec(main_name, None) if main_name else None
    main.__file__ = main_path
    # A nanny logs its last message after it has undone silence_logs.
    logging.getLogger("distributed.nanny").setLevel(options["silence_logs"])
    async with Nanny(address, **options):
        await asyncio.to_thread(sys.stdin.buffer.read, 1)


if __name__ == "__main__":
    asyncio.run(_run_nanny())
