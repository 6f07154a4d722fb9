# Finds the variants in a made-up cohort of 20 samples, with 3 lanes each and 24 chromosomes: 642 tasks.
#
#   highwater run examples/cohort/cohort.yaml
#
# It needs micromamba, mamba or conda. To use your own python3 instead, remove `defaults`.
# The table goes to results/cohort.tsv. Then change something, and see with -n what would run:
#
#   highwater run examples/cohort/cohort.yaml -n --set min_depth=5
#   highwater run examples/cohort/cohort.yaml 'gather[s07]' --force 'merge[s07]'
#   highwater why examples/cohort/results/samples/s07.tsv
resume: true
params:
  min_depth: 3 # A variant needs this many reads.
  min_carriers: 2 # The table has the variants that this many samples share.

defaults:
  environment: { conda: envs/tools.yaml }

tasks:
  # These two tasks stand in for a download and a sequencer.
  reference:
    run: python3 scripts/simulate.py reference "$input_names" > "$output_genome"
    inputs: { names: chromosomes.txt }
    outputs: { genome: data/genome.tsv }

  sequence:
    foreach: { axes: { s: { csv: samples.csv, key: [sample, lane] } } }
    run: python3 scripts/simulate.py reads "$input_genome" "$s_sample" "$s_lane" > "$output_reads"
    inputs: { genome: { from: reference } }
    outputs: { reads: "data/{{ s.sample }}.{{ s.lane }}.reads" }

  # align[s01,L1] and so on. A lane's file is removed once it has been merged.
  align:
    foreach: { each: sequence }
    run: python3 scripts/align.py "$input_genome" "$input_reads" > "$output_lane"
    inputs: { genome: { from: reference }, reads: { from: sequence } }
    outputs: { lane: { path: "work/lanes/{{ s.sample }}.{{ s.lane }}.tsv", temp: true } }

  # merge[s01] gets the lanes of s01, and waits only for those.
  merge:
    foreach: { axes: { s: { csv: samples.csv, group_by: sample } } }
    run: LC_ALL=C sort -k1,1 -k2,2n "${input_lanes[@]}" > "$output_aligned"
    inputs: { lanes: { from: align } }
    outputs: { aligned: "results/aligned/{{ s }}.tsv" }

  call:
    foreach: { each: merge, axes: { chr: { lines: chromosomes.txt } } }
    run: python3 scripts/call.py "$input_genome" "$input_aligned" "$chr" "$param_min_depth" > "$output_calls"
    inputs: { genome: { from: reference }, aligned: { from: merge } }
    outputs: { calls: { path: "work/calls/{{ s }}.{{ chr }}.tsv", temp: true } }

  # A sample's chromosomes come in the order of chromosomes.txt.
  gather:
    foreach: { each: merge }
    run: cat "${input_calls[@]}" > "$output_variants"
    inputs: { calls: { from: call } }
    outputs: { variants: "results/samples/{{ s }}.tsv" }

  cohort:
    run: python3 scripts/tabulate.py "$param_min_carriers" "${input_samples[@]}" > "$output_table"
    inputs: { samples: { from: gather } }
    outputs: { table: results/cohort.tsv }
