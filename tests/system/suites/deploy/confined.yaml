# The script fails at the first thing that is not as it should be, and its log shows which.
name: confined
tasks:
  probe:
    memory: 64MiB
    inputs: [/etc/hostname]
    outputs: [made/here]
    run: |
      set -eux
      refused() { if "$@" 2>refusal; then exit 1; fi; cat refusal; grep -qE 'Permission denied|not permitted' refusal; }
      cgroup=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
      service=/sys/fs/cgroup/system.slice/highwater-agent.service

      test "$(id -un) $(id -Gn)" = 'highwater-task highwater-task'
      test "$(grep -cE '^Cap(Inh|Prm|Eff|Amb):.0{16}$' /proc/self/status)" = 4
      test "$(cat /proc/self/oom_score_adj)" = 0
      test "$(cat "$cgroup/memory.max")" = $((64 << 20))
      refused cat /etc/highwater/agent.token
      refused cat /var/lib/highwater-coordinator/admin.token
      refused ls /var/lib/highwater-agent
      refused sh -c "echo max >$cgroup/memory.max"
      refused sh -c "echo 0 >$service/highwater-agent/cgroup.procs"
      refused /bin/kill -0 "$(head -n 1 $service/highwater-agent/cgroup.procs)"

      # What the sandbox must leave to tasks: files, a shell, a JIT's pages, containers and setuid helpers.
      touch made/here "$HOME/file" "$TMPDIR/file" /dev/shm/confined
      rm /dev/shm/confined
      "$SHELL" -c true
      python3 -S -c 'import mmap; mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)'
      unshare --map-root-user --mount --pid --net --fork --mount-proc true
      grep -x 'NoNewPrivs:.0' /proc/self/status
