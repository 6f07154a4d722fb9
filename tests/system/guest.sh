#!/usr/bin/env bash
# Controls a throwaway guest under QEMU's emulation, which needs no KVM.
#
#   guest.sh start IMAGE       boot what build-image.sh made, and wait until ssh answers
#   guest.sh ssh [COMMAND]     run a command as root, or as GUEST_USER
#   guest.sh copy FROM... TO   scp -r; write the guest's paths as guest:/path
#   guest.sh reboot            shut down in order, and wait until ssh answers again
#   guest.sh stop
#
# GUEST_DIR names a directory for the running guest: its console.log, and an ssh_config with the
# host `guest`. Writes to the disks survive a reboot, but not a stop. The guest has no way out, and
# the only way in is ssh on loopback. Swap is off until `swapon /dev/vdb`.
set -euo pipefail

readonly memory_mib=2048 boot_seconds=600

die() {
    echo "guest.sh: $*" >&2
    exit 1
}

# A pid may have passed to another process, so it counts only while its command line is QEMU's.
qemu_pid() {
    local pid
    pid=$(cat "$dir/qemu.pid" 2>/dev/null) || return 1
    grep -qzxF -- "$dir/qemu.pid" "/proc/$pid/cmdline" 2>/dev/null && echo "$pid"
}

is_running() { qemu_pid >/dev/null; }

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

write_ssh_config() {
    local image=$1 port=$2
    cat >"$dir/ssh_config" <<END
Host guest
    HostName 127.0.0.1
    Port $port
    User root
    IdentityFile "$image/id"
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias guest
    UserKnownHostsFile "$image/known_hosts"
    StrictHostKeyChecking yes
    KexAlgorithms curve25519-sha256
    BatchMode yes
    ServerAliveInterval 30
    LogLevel ERROR
# A login takes seconds under emulation, so root's commands share one.
Match user root
    ControlMaster auto
    ControlPath "$dir/login"
    ControlPersist yes
END
}

start() {
    local image port
    image=$(realpath -e "$1")
    ! is_running || die "the guest in $dir is already running"
    port=$(free_port)
    write_ssh_config "$image" "$port"
    # QEMU keeps the writes to a snapshot in TMPDIR. It caches translated code by address, so without
    # `norandmaps` it would translate each program afresh at every start. On a busy machine the guest would
    # give up its TSC for a clock that is far slower to read, but for `tsc=reliable`.
    TMPDIR=$dir qemu-system-x86_64 -accel tcg -machine q35 -cpu Nehalem \
        -m "$memory_mib" -nodefaults -display none \
        -kernel "$image/vmlinuz" -initrd "$image/initrd.img" \
        -append "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off norandmaps no_timer_check tsc=reliable quiet systemd.default_timeout_start_sec=$boot_seconds" \
        -drive "file=$image/disk.img,format=raw,if=virtio,snapshot=on" \
        -drive "file=$image/swap.img,format=raw,if=virtio,snapshot=on" \
        -netdev "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:$port-10.0.2.15:22" \
        -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci \
        -serial "file:$dir/console.log" -pidfile "$dir/qemu.pid" -daemonize
    await_boot
}

boot_id() {
    ssh -n -F "$dir/ssh_config" -o ConnectTimeout=30 "$@" guest cat /proc/sys/kernel/random/boot_id
}

# Waits until ssh answers, from another boot than the one given. It leaves no shared login, which could
# be one with a guest that is going down.
await_boot() {
    local id
    until id=$(boot_id -o ControlPath=none 2>"$dir/ssh.log") && [[ $id != "${1:-}" ]]; do
        is_running || die "QEMU exited. See $dir/console.log"
        if ((SECONDS > boot_seconds)); then
            stop
            die "ssh did not answer in $boot_seconds s: $(<"$dir/ssh.log")"
        fi
        sleep 1
    done
}

reboot_guest() {
    local id
    id=$(boot_id)
    # The delay lets this command end before its connection does.
    ssh -n -F "$dir/ssh_config" guest systemd-run --quiet --on-active=2 --timer-property=AccuracySec=1ms \
        systemctl reboot
    ssh -F "$dir/ssh_config" -O exit guest 2>"$dir/ssh.log" || true
    await_boot "$id"
}

stop() {
    local pid
    pid=$(qemu_pid) || return 0
    # Nothing of the guest is kept, so there is nothing to shut down in order.
    kill -KILL "$pid"
    while is_running; do sleep 0.1; done
}

dir=$(realpath -e "${GUEST_DIR:?set it to a directory for the running guest}")
case ${1:-} in
start) start "${2:?name the image}" ;;
ssh) exec ssh -F "$dir/ssh_config" -l "${GUEST_USER:-root}" guest "${@:2}" ;;
copy) exec scp -q -r -p -F "$dir/ssh_config" -- "${@:2}" ;;
reboot) reboot_guest ;;
stop) stop ;;
*) die "give start, ssh, copy, reboot or stop" ;;
esac
