#!/usr/bin/env bash
# Reloads a service unless it runs the installed program and has read its files since they last changed.
# Prints `reloaded` once the same process is ready again with that program.
#
#   reload-if-stale.sh UNIT SECONDS PROGRAM STAMP FILE...
#
# STAMP is a file that the daemon writes anew at each start and reload. Unlike a handler, this also catches
# up on what an interrupted play has left.
set -euo pipefail

readonly unit=$1 seconds=$2 program=$3 stamp=$4 files=("${@:5}")

die() {
    echo "$unit $*" >&2
    journalctl --unit "$unit" --lines 10 --no-pager --output cat >&2
    exit 1
}

main_pid() { systemctl show --value --property MainPID "$unit"; }

runs_program() { [[ /proc/$pid/exe -ef $program ]]; }

# A coordinator has no stamp while it reloads.
last_start() { stat --format '%i %y' "$stamp" 2>/dev/null; }

is_current() {
    local file
    for file in "${files[@]}"; do
        [[ ! $file -nt $stamp ]] || return 1
    done
    runs_program
}

has_reloaded() {
    local start
    start=$(last_start) && [[ $start != "$before" ]] && runs_program &&
        [[ $(systemctl is-active "$unit") == active ]]
}

pid=$(main_pid)
((pid > 0)) || die "is not running"
if is_current; then
    exit
fi

before=$(last_start) || true
systemctl reload "$unit" || die "refused the new program or settings, and runs on as it was"
until has_reloaded; do
    [[ $(main_pid) == "$pid" ]] || die "exited when it was reloaded"
    ((SECONDS < seconds)) || die "is not ready with the new program and settings after $seconds s"
    sleep 0.5
done
echo reloaded
