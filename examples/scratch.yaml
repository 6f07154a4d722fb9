# Tasks that hand files on through a folder in memory. They run on one node, the folder has a reservation of
# its own, and it is removed afterwards.
#
#   highwater run examples/scratch.yaml
#
# Only the result goes to the disk, in scratch.out/.
defaults:
  scratch: 32MiB

tasks:
  write:
    run: seq 1000000 >"$HIGHWATER_TASK_SCRATCH/numbers"

  count:
    after: write
    foreach: [0, 7]
    run: cd "$HIGHWATER_TASK_SCRATCH"; echo "$(grep -c "$item" numbers) hold a $item" >"$item.count"

  report:
    after: count
    run: cat "$HIGHWATER_TASK_SCRATCH"/*.count >"${outputs[0]}"
    outputs: [scratch.out/report.txt]
