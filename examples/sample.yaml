# A task with no history first runs on small samples of its input, so that even its first reservation is
# about right. Later runs have a history, and take no samples.
#
#   highwater run examples/sample.yaml
#
# The files go to sample.out/.
tasks:
  write:
    run: seq 2000000 >"${outputs[0]}"
    outputs: [sample.out/numbers.txt]

  sort:
    sample: true
    run: sort --parallel=1 --reverse "${inputs[0]}" >"${outputs[0]}"
    env: { LC_ALL: C }
    inputs: [sample.out/numbers.txt]
    outputs: [sample.out/sorted.txt]
