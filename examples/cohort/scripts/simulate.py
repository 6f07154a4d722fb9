"""Makes up a small genome, or the reads of one lane of a sample. The same arguments always give the same data.

simulate.py reference NAMES
simulate.py reads GENOME SAMPLE LANE
"""

import random
import sys
from pathlib import Path

BASES = "ACGT"
CHROMOSOME_LENGTH = 200
READ_LENGTH = 40
READS_PER_CHROMOSOME = 15
# Samples can differ from the genome at every 25th base.
SITE_SPACING = 25


def print_reference(names: str) -> None:
    for name in Path(names).read_text().split():
        print(name, "".join(random.Random(name).choices(BASES, k=CHROMOSOME_LENGTH)), sep="\t")


def with_variants(bases: str, chance: random.Random) -> str:
    changed = list(bases)
    for site in range(SITE_SPACING, len(bases), SITE_SPACING):
        if chance.random() < 0.4:
            changed[site] = BASES[BASES.index(bases[site]) - 1]
    return "".join(changed)


def print_reads(genome: str, sample: str, lane: str) -> None:
    for line in Path(genome).read_text().splitlines():
        name, bases = line.split("\t")
        own = with_variants(bases, random.Random(f"{sample} {name}"))
        chance = random.Random(f"{sample} {name} {lane}")
        for _ in range(READS_PER_CHROMOSOME):
            start = chance.randint(0, len(own) - READ_LENGTH)
            print(own[start : start + READ_LENGTH])


if sys.argv[1] == "reference":
    print_reference(*sys.argv[2:])
else:
    print_reads(*sys.argv[2:])
