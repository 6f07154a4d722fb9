"""align.py GENOME READS: prints the chromosome and the position of each read that has a piece in the genome."""

import sys
from pathlib import Path

PIECE = 12

genome, reads = (Path(path).read_text().splitlines() for path in sys.argv[1:])
places = {}
for line in genome:
    name, bases = line.split("\t")
    for start in range(len(bases) - PIECE + 1):
        places[bases[start : start + PIECE]] = (name, start)

for read in reads:
    for offset in range(0, len(read) - PIECE + 1, PIECE):
        if place := places.get(read[offset : offset + PIECE]):
            print(place[0], place[1] - offset, read, sep="\t")
            break
