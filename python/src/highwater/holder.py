"""The `highwater jobs open --hold` process behind an open run.

It keeps the run alive, starts the local server again if that dies, and cancels the run when this process has gone.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from highwater import program
from highwater.connection import Connection
from highwater.errors import HighwaterError
from highwater.packaged import binary


class Holder:
    def __init__(self, pipeline: str, flags: Sequence[str], target: program.Target, env: Mapping[str, str]) -> None:
        """Starts the process, and returns once it has opened the run."""
        self._target = target
        command = [str(binary()), "jobs", "open", "--hold", *flags, *target.flags(), "--", pipeline]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env={**os.environ, **env})
        except OSError as error:
            raise HighwaterError(f"cannot run {command[0]}: {error}") from error
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        assert stdin and stdout and stderr
        self._stdin = stdin
        self._error_lines: list[str] = []
        self._relay = threading.Thread(target=self._relay_notes, args=[stderr], daemon=True)
        self._relay.start()
        try:
            if not (line := stdout.readline()):
                raise self._failure()
            address = json.loads(line)
            self.run: str = address["run"]
            self._connection = Connection(address)
            self.is_local = self._connection.is_local
        except BaseException:
            self.release()
            stdout.close()
            raise
        threading.Thread(target=self._follow_address, args=[stdout], daemon=True).start()

    def connection(self) -> Connection:
        if self.is_local and self._process.poll() is not None:
            # Nothing keeps the local server at its port any longer, so the token must not be sent there.
            return self._target.connect()
        return self._connection

    def _failure(self) -> HighwaterError:
        """Waits for the process to exit, and returns the reason that it gave."""
        exit_status = self._process.wait()
        self._relay.join()
        return program.failure(exit_status, "".join(self._error_lines))

    def release(self) -> None:
        """Has the run cancelled unless it is closed, and waits until its jobs have ended."""
        self._stdin.close()
        # A forked child of this process may still hold the pipe open.
        self._process.terminate()
        self._process.wait()
        self._relay.join()

    def _follow_address(self, stdout: IO[bytes]) -> None:
        with stdout:
            for line in stdout:
                # The token's file is gone if the state directory is, and the next request then reports that.
                with suppress(HighwaterError):
                    self._connection = Connection(json.loads(line))

    def _relay_notes(self, stderr: IO[bytes]) -> None:
        """Shows the process's notes to the user, and keeps its error for an exception."""
        with stderr:
            for raw in stderr:
                line = raw.decode(errors="replace")
                if self._error_lines or program.starts_error(line):
                    self._error_lines.append(line)
                else:
                    with suppress(OSError, ValueError):
                        sys.stderr.write(line)
