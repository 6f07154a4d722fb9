# app.py, as the checks run it.
params: { master: local, job: cache, mebibytes: 0 }
tasks:
  app:
    spark:
      app: app.py
      args: ["{{ params.job }}", "{{ params.mebibytes }}"]
      master: "{{ params.master }}"
      executors: 1
      executor_memory: { start: 512MiB }
      wait: 1m
      event_logs: logs
      conf:
        spark.ui.enabled: false
        spark.task.maxFailures: 1
        spark.hadoop.validateOutputSpecs: false
        spark.driver.extraJavaOptions: -XX:TieredStopAtLevel=1
        spark.executor.extraJavaOptions: -XX:TieredStopAtLevel=1
    kind: "{{ params.job }}"
    memory: { start: 1GiB }
