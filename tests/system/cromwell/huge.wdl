version 1.0

# The call needs more memory than the node has.
workflow huge {
  call hold
}

task hold {
  command <<<
    python3 -c 'import time; held = b"x" * (900 << 20); time.sleep(5)'
  >>>
}
