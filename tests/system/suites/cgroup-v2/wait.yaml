# Runs until it is told to end.
tasks:
  wait: { run: helper mark waiting await end, memory: 32MiB }
