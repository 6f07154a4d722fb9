# Serial programs on segments of one file, side by side. Each reads a segment on stdin, and writes to stdout.
#
#   highwater run examples/split.yaml
#
# The files go to split.out/.
defaults:
  env: { LC_ALL: C }

tasks:
  write:
    run: seq 500000 | shuf >"${outputs[0]}"
    outputs: [split.out/numbers.txt]

  # gzip files that are put end to end are one gzip file, so these parts need only be joined in order.
  compress:
    split: { input: split.out/numbers.txt, output: split.out/numbers.txt.gz, parts: auto, by: bytes }
    run: gzip

  # Sorted parts have to be merged.
  sort:
    split:
      input: split.out/numbers.txt
      output: split.out/sorted.txt
      parts: 4
      by: lines
      join: sort -n --merge "${inputs[@]}"
    run: sort -n --parallel=1
