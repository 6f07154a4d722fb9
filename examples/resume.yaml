# With --resume, a task is skipped if nothing that it depends on has changed. The others say why they run.
#
#   highwater run examples/resume.yaml
#   highwater run examples/resume.yaml --resume                       # runs nothing
#   rm examples/resume.out/odd.sum
#   highwater run examples/resume.yaml --resume                       # runs sum[odd] and total
#
# The files go to resume.out/.
tasks:
  write:
    run: seq 1 2 1000 >"${outputs[0]}"; seq 2 2 1000 >"${outputs[1]}"
    outputs: [resume.out/odd.txt, resume.out/even.txt]

  sum:
    after: write
    foreach: [odd, even]
    run: &add awk '{ sum += $1 } END { print sum }' "${inputs[@]}" >"${outputs[0]}"
    inputs: ["resume.out/{{ item }}.txt"]
    outputs: ["resume.out/{{ item }}.sum"]

  total:
    after: sum
    run: *add
    inputs: [resume.out/odd.sum, resume.out/even.sum]
    outputs: [resume.out/total.txt]
