# A task with 18 settings, of which `tune` measures some. Later runs take the fastest that fits.
#
#   highwater run examples/tune.yaml                  # makes the input, which tuning needs
#   highwater tune examples/tune.yaml sort
#   highwater run examples/tune.yaml
#
# The files go to tune.out/.
tasks:
  write:
    run: seq 300000 | shuf >"${outputs[0]}"
    outputs: [tune.out/numbers.txt]

  sort:
    tune:
      buffer: [64K, 256K, 1M, 4M, 16M, 64M]
      threads: [1, 2, 4]
    run: sort --buffer-size "$tune_buffer" --parallel "$tune_threads" "${inputs[0]}" >"${outputs[0]}"
    cpus: "{{ tune.threads }}"
    env: { LC_ALL: C }
    inputs: [tune.out/numbers.txt]
    outputs: [tune.out/sorted.txt]
