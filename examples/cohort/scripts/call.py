"""call.py GENOME ALIGNED CHROMOSOME MIN_DEPTH: prints the bases in which enough reads differ from the genome."""

import sys
from collections import Counter
from pathlib import Path

genome, aligned, chromosome, min_depth = sys.argv[1:]
expected = dict(line.split("\t") for line in Path(genome).read_text().splitlines())[chromosome]

depths: Counter[tuple[int, str]] = Counter()
for line in Path(aligned).read_text().splitlines():
    name, start, read = line.split("\t")
    if name == chromosome:
        depths.update(enumerate(read, int(start)))

for (position, base), depth in sorted(depths.items()):
    if depth >= int(min_depth) and 0 <= position < len(expected) and base != expected[position]:
        print(chromosome, position + 1, expected[position], base, depth, sep="\t")
