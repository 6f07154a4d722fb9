# Word statistics of three generated texts, with awk, sort and gzip. No task says how much memory it needs.
#
#   highwater run examples/words.yaml --memory 400MiB
#
# Together the tasks need far more than 400 MiB, so they cannot all run at once. The first run measures
# them, and the second reserves about what each one needs. The files go to words.out/.
name: words

defaults:
  env: { LC_ALL: C }

x-write: &write |
  awk -v words="$WORDS" 'BEGIN { srand(words); for (n = 0; n < words; n++) printf "w%d\n", words ^ rand() }' >"${outputs[0]}"
x-count: &count |
  sort --parallel=1 "${inputs[0]}" | uniq -c | sort --parallel=1 -rn >"${outputs[0]}"
x-pairs: &pairs |
  awk '{ print last, $0; last = $0 }' "${inputs[0]}" >"$TMPDIR/pairs"
  echo "${inputs[0]} has $(sort --parallel=1 -u "$TMPDIR/pairs" | wc -l) distinct pairs" >"${outputs[0]}"

tasks:
  write-small:  { run: *write, env: { WORDS: 800000 },  outputs: [words.out/small.txt] }
  write-medium: { run: *write, env: { WORDS: 1600000 }, outputs: [words.out/medium.txt] }
  write-large:  { run: *write, env: { WORDS: 3200000 }, outputs: [words.out/large.txt] }

  count-small:  { run: *count, inputs: [words.out/small.txt],  outputs: [words.out/small.counts] }
  count-medium: { run: *count, inputs: [words.out/medium.txt], outputs: [words.out/medium.counts] }
  count-large:  { run: *count, inputs: [words.out/large.txt],  outputs: [words.out/large.counts] }

  pairs-small:  { run: *pairs, inputs: [words.out/small.txt],  outputs: [words.out/small.pairs] }
  pairs-medium: { run: *pairs, inputs: [words.out/medium.txt], outputs: [words.out/medium.pairs] }
  pairs-large:  { run: *pairs, inputs: [words.out/large.txt],  outputs: [words.out/large.pairs] }

  archive:
    run: awk '{ print $2 }' "${inputs[@]}" | sort --parallel=1 -u | gzip >"${outputs[0]}"
    inputs: [words.out/small.counts, words.out/medium.counts, words.out/large.counts]
    outputs: [words.out/vocabulary.gz]

  report:
    run: cd words.out; { cat ./*.pairs; echo "The commonest words:"; head -n 10 large.counts; } >report.txt
    after: [count-large, pairs-small, pairs-medium, pairs-large]
    outputs: [words.out/report.txt]
