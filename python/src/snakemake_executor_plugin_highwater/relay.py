"""Copies what jobs print to Snakemake's own stdout and stderr, where it would go under the local executor."""

import os
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import highwater

_STDOUT, _STDERR = 1, 2
_CHUNK_BYTES = 1 << 16
# Each log that is followed takes a connection. Others are printed when their turn comes, or their job ends.
_followers = threading.Semaphore(32)
_FOLLOW_AGAIN_AFTER_S = 0.5
_printing = threading.Lock()


def streams_are_one() -> bool:
    """Returns true if stdout and stderr go to the same place, so that one log can serve for both."""
    try:
        return os.path.sameopenfile(_STDOUT, _STDERR)
    except OSError:
        return True


def print_stdout(file: Path) -> None:
    """Prints a file that has taken a job's stdout, and removes it."""
    with suppress(FileNotFoundError), file.open("rb") as output, _printing:
        while chunk := output.read(_CHUNK_BYTES):
            _write(_STDOUT, chunk)
        file.unlink()


class LogRelay:
    """Prints the logs of one job's attempts to stderr, each byte once."""

    def __init__(self, run: highwater.OpenRun, name: str, end: Future[highwater.JobStatus]) -> None:
        self._run, self._name, self._end = run, name, end
        self._lock = threading.Lock()
        self._attempt = 1
        self._printed_bytes = 0
        self._is_finished = False

    def follow(self) -> None:
        """Starts to print the log while the job runs."""
        threading.Thread(target=self._follow, daemon=True).start()

    def finish(self, attempts: int) -> None:
        """Prints the rest, once the job has ended."""
        with self._lock:
            self._is_finished = True
        for attempt in range(self._attempt, attempts + 1):
            _print_log(self._run.log(self._name, attempt)[self._printed_bytes :])
            self._printed_bytes = 0

    def _follow(self) -> None:
        with _followers:
            while not self._end.done():
                # The attempt may not have started yet, or the coordinator may be restarting.
                with suppress(highwater.HighwaterError):
                    self._follow_attempt()
                wait([self._end], _FOLLOW_AGAIN_AFTER_S)

    def _follow_attempt(self) -> None:
        position = 0
        for chunk in self._run.follow_log(self._name, self._attempt):
            with self._lock:
                if self._is_finished:
                    return
                _print_log(chunk[max(0, self._printed_bytes - position) :])
                position += len(chunk)
                self._printed_bytes = max(self._printed_bytes, position)
        has_next = not self._end.done() and self._run.job(self._name).attempts > self._attempt
        with self._lock:
            if has_next and not self._is_finished:
                self._attempt, self._printed_bytes = self._attempt + 1, 0


def _print_log(data: bytes) -> None:
    with _printing:
        _write(_STDERR, data)


def _write(descriptor: int, data: bytes) -> None:
    # The job has done its work even if nobody reads Snakemake's output any longer.
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]
