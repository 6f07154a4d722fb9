# The shape of a sequencing pipeline, with awk in the place of each tool: a sheet of samples, a chain for each
# sample, a scatter over chromosomes, a gather for each sample, and one over all.
#
#   highwater run examples/variants.yaml
#
# No sample waits for another until the gathers. The files go to variants.out/.
defaults:
  env: { LC_ALL: C }

tasks:
  sheet:
    run: printf '%s\t%s\t%s\n' sample group spacing ant control 100 bee treated 50 cat treated 20 >"${outputs[0]}"
    outputs: [variants.out/samples.tsv]

  # A read is a chromosome, a position, a base and a quality. The reference is all A, and a sample has a G
  # at every so many positions. A poor read always says T.
  sequence:
    foreach: { axes: { s: { csv: variants.out/samples.tsv, key: sample } } }
    run: |
      awk -v spacing="$s_spacing" 'BEGIN {
        for (chr = 1; chr <= 3; chr++) for (at = 1; at <= 1000 * chr; at++) {
          print "chr" chr, at, (at % spacing ? "A" : "G"), 40
          if (at % 7 == 0) print "chr" chr, at, "T", 5
        }
      }' | shuf >"${outputs[0]}"
    outputs: ["variants.out/{{ s.sample }}/reads.txt"]

  trim:
    foreach: { each: sequence }
    run: awk '$4 >= 20' "${inputs[0]}" >"${outputs[0]}"
    inputs: ["variants.out/{{ s.sample }}/reads.txt"]
    outputs: ["variants.out/{{ s.sample }}/trimmed.txt"]

  align:
    foreach: { each: trim }
    run: sort -k1,1 -k2,2n "${inputs[0]}" >"${outputs[0]}"
    inputs: ["variants.out/{{ s.sample }}/trimmed.txt"]
    outputs: ["variants.out/{{ s.sample }}/aligned.txt"]

  # call[ant,chr1], call[ant,chr2] and so on.
  call:
    foreach: { each: align, axes: { chr: [chr1, chr2, chr3] } }
    run: awk -v chr="$chr" '$1 == chr && $3 != "A"' "${inputs[0]}" >"${outputs[0]}"
    inputs: ["variants.out/{{ s.sample }}/aligned.txt"]
    outputs: ["variants.out/{{ s.sample }}/{{ chr }}.calls"]
    max_parallel: 4

  merge:
    foreach: { each: align }
    after: call
    run: echo "$s_sample $s_group $(cat "${inputs[@]}" | wc -l)" >"${outputs[0]}"
    inputs: ["variants.out/{{ s.sample }}/*.calls"]
    outputs: ["variants.out/{{ s.sample }}/count.txt"]

  report:
    after: merge
    run: cat "${inputs[@]}" >"${outputs[0]}"
    inputs: ["variants.out/*/count.txt"]
    outputs: [variants.out/report.txt]
