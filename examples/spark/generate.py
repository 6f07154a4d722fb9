"""Writes the data of mllib.yaml: `generate.py points|baskets ROWS FILE`."""

import sys

import numpy as np

CLASSES = 4
COLUMNS = 64
BATCH = 10_000


def points(random: np.random.Generator, rows: int) -> bytes:
    """A class and its values, as big-endian floats. Each class is higher in a quarter of the columns."""
    labels = random.integers(CLASSES, size=(rows, 1))
    values = random.random((rows, COLUMNS)) + 0.8 * (np.arange(COLUMNS) % CLASSES == labels)
    return np.hstack([labels, values]).astype(">f4").tobytes()


def baskets(random: np.random.Generator, rows: int) -> bytes:
    """A line of items for each. Each of 12 breads always comes with its own butter."""
    picks = random.integers(12, size=(rows, 3)).tolist()
    return "".join(" ".join(f"bread{n} butter{n}" for n in sorted(set(row))) + "\n" for row in picks).encode()


def main(kind: str, rows: str, path: str) -> None:
    make, random = {"points": points, "baskets": baskets}[kind], np.random.default_rng(1)
    with open(path, "wb") as file:
        file.writelines(make(random, min(BATCH, int(rows) - done)) for done in range(0, int(rows), BATCH))


if __name__ == "__main__":
    main(*sys.argv[1:])
