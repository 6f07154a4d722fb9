# One task goes over its cap while its neighbour runs.
# The guest has one cpu, and they must run together.
defaults: { cpus: 0.25 }
tasks:
  neighbour:
    run: cat /proc/self/oom_score_adj >oom_score_adj; helper touch 20 mark ready await over
    memory: 64MiB
  hog: { run: helper await ready touch 200, memory: 64MiB }
  end: { run: touch over, after: [hog], when: always, memory: 32MiB }
