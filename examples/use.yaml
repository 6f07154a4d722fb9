# Another workflow, primes.yaml, as one step, and as a step for each item of a list.
#
#   highwater run examples/use.yaml
#
# The files go to use.out/.
tasks:
  small:
    use: primes.yaml
    params: { folder: use.out/100 }

  large:
    foreach: [1000, 10000]
    use: primes.yaml
    params: { limit: "{{ item }}", folder: "use.out/{{ item }}" }

  report:
    after: [small, large]
    run: sort -n "${inputs[@]}" >"${outputs[0]}"
    inputs: ["use.out/*/count.txt"]
    outputs: [use.out/report.txt]
