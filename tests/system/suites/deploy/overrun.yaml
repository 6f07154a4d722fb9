name: overrun
tasks:
  hog: { run: helper touch 200, memory: 64MiB }
