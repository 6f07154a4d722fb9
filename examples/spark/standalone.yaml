# The decision tree of mllib.yaml, on a standalone master whose workers share this file system.
#
#   highwater run examples/spark/standalone.yaml --set master=spark://HOST:7077
params:
  master:

tasks:
  compile:
    run: [./compile.sh, ../spark.out/jobs.jar]
    outputs: [../spark.out/jobs.jar]
  generate:
    run: [python3, generate.py, points, 100000, ../spark.out/points]
    outputs: [../spark.out/points]
  tree:
    spark:
      master: "{{ params.master }}"
      executors: 1
      executor_memory: { max: 2GiB }
      app: ../spark.out/jobs.jar
      class: Jobs
      args: [tree, ../spark.out/points, ../spark.out/tree.txt]
    inputs: [../spark.out/jobs.jar, ../spark.out/points]
    outputs: [../spark.out/tree.txt]
