"""What the nodes offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Nodes:
    total_cpus: int = 0
    most_cpus: int = 0
    """The cpus of the largest node, or 0 if there is no node."""
    resources: frozenset[str] = frozenset()

    @staticmethod
    def from_json(json: Mapping[str, Sequence[Mapping[str, Any]]]) -> "Nodes":
        nodes = [node for node in json["nodes"] if node["state"] != "down" and not node["draining"]]
        cpus = [max(1, int(node["cpus"])) for node in nodes]
        resources = frozenset(name for node in json["nodes"] for name in node["resources"])
        return Nodes(sum(cpus), max(cpus, default=0), resources)
