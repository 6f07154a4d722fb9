# Five MLlib jobs on generated data, which together need well over twice the memory that the run has. No task says how much
# it needs. It takes a JDK of 17 or later, and `pip install pyspark numpy`.
#
#   highwater run examples/spark/mllib.yaml --memory 3GiB
#
# At first the larger jobs spill. Run it again, and then with --policy c-idm and --policy full-parallel.
defaults:
  spark:
    app: ../spark.out/jobs.jar
    class: Jobs
    conf:
      spark.ui.enabled: false
      # These jobs end before Java's optimising compiler has paid for itself.
      spark.driver.extraJavaOptions: -XX:TieredStopAtLevel=1

tasks:
  compile:
    run: [./compile.sh, ../spark.out/jobs.jar]
    inputs: [Jobs.java]
    outputs: [../spark.out/jobs.jar]
  generate:
    foreach:
      - { name: large, kind: points, rows: 700000 }
      - { name: medium, kind: points, rows: 450000 }
      - { name: small, kind: points, rows: 150000 }
      - { name: baskets, kind: baskets, rows: 400000 }
    run: [python3, generate.py, "{{ item.kind }}", "{{ item.rows }}", "../spark.out/data/{{ item.name }}"]
    outputs: ["../spark.out/data/{{ item.name }}"]
    features: { rows: "{{ item.rows }}" }

  kmeans:
    spark: { args: [kmeans, ../spark.out/data/large, ../spark.out/found/kmeans] }
    inputs: [../spark.out/jobs.jar, ../spark.out/data/large]
    outputs: [../spark.out/found/kmeans]
  mixture:
    spark: { args: [mixture, ../spark.out/data/small, ../spark.out/found/mixture] }
    inputs: [../spark.out/jobs.jar, ../spark.out/data/small]
    outputs: [../spark.out/found/mixture]
  tree:
    spark: { args: [tree, ../spark.out/data/medium, ../spark.out/found/tree] }
    inputs: [../spark.out/jobs.jar, ../spark.out/data/medium]
    outputs: [../spark.out/found/tree]
  bayes:
    spark: { args: [bayes, ../spark.out/data/large, ../spark.out/found/bayes] }
    inputs: [../spark.out/jobs.jar, ../spark.out/data/large]
    outputs: [../spark.out/found/bayes]
  patterns:
    spark: { args: [patterns, ../spark.out/data/baskets, ../spark.out/found/patterns] }
    inputs: [../spark.out/jobs.jar, ../spark.out/data/baskets]
    outputs: [../spark.out/found/patterns]

  report:
    run: cat "${inputs[@]}" > "${outputs[0]}"
    inputs: ["../spark.out/found/*"]
    outputs: [../spark.out/report.txt]
