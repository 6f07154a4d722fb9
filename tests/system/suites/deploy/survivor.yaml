# Waits to be told to end, and then notes its cap and exits with a status that is its own.
name: survivor
tasks:
  wait:
    memory: 64MiB
    run: |
      echo "$$" >>starts
      until test -e end; do sleep 1; done
      cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max" >cap
      exit 42
