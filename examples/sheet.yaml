# A task for each row of a sheet and each value of a second axis: grow[Ada,10], grow[Ada,30] and so on.
#
#   highwater run examples/sheet.yaml
#
# The files go to sheet.out/.
tasks:
  sheet:
    run: |
      cat >"${outputs[0]}" <<END
      saver,deposit,percent
      Ada,1000,5
      "Lin, Bo",2500,2
      END
    outputs: [sheet.out/savers.csv]

  # A row's cells are variables in shell text, and {{ … }} in paths.
  grow:
    foreach:
      axes:
        row: { csv: sheet.out/savers.csv, key: saver }
        years: [10, 30]
    run: |
      sum=$(awk 'BEGIN { printf "%d", ARGV[1] * (1 + ARGV[2] / 100) ^ ARGV[3] }' "$row_deposit" "$row_percent" "$years")
      echo "$row_saver has $sum after $years years" >"${outputs[0]}"
    outputs: ["sheet.out/sums/{{ row.saver }}.{{ years }}.txt"]

  report:
    after: grow
    run: cat "${inputs[@]}" >"${outputs[0]}"
    inputs: ["sheet.out/sums/*.txt"]
    outputs: [sheet.out/report.txt]
