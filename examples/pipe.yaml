# Steps that are joined by pipes, with no files between them. Each is measured and capped alone, so that
# `sort` learns to reserve much, and the others little.
#
#   highwater run examples/pipe.yaml
#
# The files go to pipe.out/.
tasks:
  write:
    run: seq 600000 | awk '{ print "page" $1 % 3 }' | gzip -1 >"${outputs[0]}"
    outputs: [pipe.out/visits.gz]

  count:
    pipe:
      - { run: gzip -dc pipe.out/visits.gz, memory: 32MiB }
      - { run: sort --parallel=1, env: { LC_ALL: C } }
      - { run: uniq -c >pipe.out/counts.txt }
    inputs: [pipe.out/visits.gz]
    outputs: [pipe.out/counts.txt]
