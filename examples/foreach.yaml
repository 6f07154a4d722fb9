# One task for each number of a range, for each file that a glob finds, and for each value of a sweep.
#
#   highwater run examples/foreach.yaml
#
# The files go to foreach.out/.
tasks:
  write:
    foreach: { range: [1, 4] }
    run: seq "$((item * 1000))" >"${outputs[0]}"
    outputs: ["foreach.out/logs/day {{ item }}.txt"]

  # The glob is expanded once `write` has ended, so it sees those files.
  pack:
    after: write
    foreach: { glob: "foreach.out/logs/*.txt" }
    run: gzip --keep --force "$item"
    inputs: ["{{ item }}"]
    outputs: ["{{ item }}.gz"]
    max_parallel: 2

  # Each starts as soon as its own `pack` has ended.
  verify:
    foreach: { each: pack }
    run: [gzip, --test, "{{ item }}.gz"]

  # gzip has no level 0. That item fails, and the run goes on.
  sweep:
    foreach: [0, 1, 9]
    run: |
      size=$(seq 100000 | gzip "-$item" | wc -c)
      echo "level $item: $size bytes" >"${outputs[0]}"
    outputs: ["foreach.out/sweep/{{ item }}.txt"]
    allow_failure: true

  report:
    after: [verify, sweep]
    run: '{ gzip -dc foreach.out/logs/*.gz | wc -l; cat "${inputs[@]}"; } >"${outputs[0]}"'
    inputs: ["foreach.out/sweep/*.txt"]
    outputs: [foreach.out/report.txt]
