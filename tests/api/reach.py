"""Fails unless the fuzzing got a success from every operation, which shows that it reached the handlers."""

from collections import Counter
from pathlib import Path

from coordinator import call

answers = [line.split(" ", 1) for line in Path("answers").read_text().splitlines()]
successes = Counter(operation for status, operation in answers if status.startswith("2"))
paths = call("GET", "openapi.json")["paths"]
operations = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
# These succeed only with real agents, which would run the fuzzer's commands. tests/highwater/datasets.rs covers them.
needs_agents = {f"{method} /api/v1/datasets/{{name}}" for method in ("GET", "PUT", "DELETE")}
if missed := sorted(operations - needs_agents - successes.keys()):
    raise SystemExit(f"no request succeeded for {', '.join(missed)}. Give them real values in hooks.py")
print(f"{len(answers)} requests to {len(operations)} operations, of which {successes.total()} succeeded")
