"""tabulate.py MIN_CARRIERS VARIANTS…: prints a row for each shared variant, with its depth in each sample."""

import sys
from pathlib import Path

min_carriers, files = int(sys.argv[1]), [Path(path) for path in sys.argv[2:]]
depths: dict[str, dict[Path, str]] = {}
for file in files:
    for line in file.read_text().splitlines():
        variant, depth = line.rsplit("\t", 1)
        depths.setdefault(variant, {})[file] = depth

print("chromosome", "position", "genome", "variant", *(file.stem for file in files), sep="\t")
for variant, carriers in depths.items():
    if len(carriers) >= min_carriers:
        print(variant, *(carriers.get(file, "0") for file in files), sep="\t")
