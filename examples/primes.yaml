# A workflow with params, which use.yaml runs as a step. It also runs alone:
#
#   highwater run examples/primes.yaml --set limit=5000
#
# The files go to primes.out/.
params: { limit: 100, folder: primes.out }

tasks:
  find:
    run: seq 2 "$param_limit" | factor | awk 'NF == 2 { print $2 }' >"${outputs[0]}"
    outputs: ["{{ params.folder }}/primes.txt"]

  count:
    run: echo "$(wc -l <"${inputs[0]}") primes up to $param_limit" >"${outputs[0]}"
    inputs: ["{{ params.folder }}/primes.txt"]
    outputs: ["{{ params.folder }}/count.txt"]
