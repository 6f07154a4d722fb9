# shellcheck shell=bash
# Runs each case of cases.sh under Slurm and under the shims, and compares what they print and the files that they
# leave. `run --shims` starts this as nobody, inside its namespaces and its temporary folder.
set -euo pipefail

readonly work=$PWD
export SLURM_CONF=$work/slurm.conf USER=nobody
export HIGHWATER_CONFIG=/dev/null HIGHWATER_STATE_DIR HIGHWATER_NODE_NAME=n1
export HIGHWATER_NODE_CPUS=8 HIGHWATER_NODE_MEMORY=2GiB HIGHWATER_NODE_RESOURCES=gpu=2

eventually() {
    local end=$((SECONDS + 150))
    until "$@" &>"$work/last"; do
        ((SECONDS < end)) || { echo "waited in vain for: $*. It said: $(<"$work/last")" && exit 1; }
        sleep 0.2
    done
}

# The cluster and its partition get the names that the shims show. `sacct` needs the accounting daemon.
start_slurm() {
    sed -i 's/^ClusterName=.*/ClusterName=highwater/; /^PartitionName/d' slurm.conf
    cat >>slurm.conf <<CONF
PartitionName=highwater Nodes=n1 Default=YES State=UP
PartitionName=other Nodes=n1 State=UP
DefMemPerCPU=100
DependencyParameters=kill_invalid_depend
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$work/munge.sock
CONF
    install -m 600 /dev/stdin slurmdbd.conf <<CONF
AuthType=auth/munge
AuthInfo=socket=$work/munge.sock
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=nobody
PidFile=$work/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
CONF
    mkdir slurmctld slurmd database
    echo 'Name=gpu File=/dev/null,/dev/zero' >gres.conf
    (umask 077 && head -c 128 /dev/urandom >munge.key)
    munged --foreground --key-file="$work/munge.key" --socket="$work/munge.sock" --pid-file="$work/munge.pid" \
        --seed-file="$work/munge.seed" &>munge.log &
    mariadbd --no-defaults --datadir="$work/database" --socket="$work/database.sock" --bind-address=127.0.0.1 \
        --skip-grant-tables &>database.log &
    eventually test -S munge.sock -a -S database.sock
    slurmdbd -D &>slurmdbd.log &
    eventually sacctmgr --immediate add cluster highwater
    slurmctld -D &>slurmctld.log &
    slurmd -D -N n1 &>slurmd.log &
    eventually node_is_idle
}

node_is_idle() { [[ $(sinfo --noheader --partition highwater --format %t) == idle ]]; }

# Prints a command, its output and its exit status.
show() {
    echo "\$ $*"
    "$@" 2>&1
    echo "[status $?]"
}

prints() { [[ $("${@:2}" | xargs) == "$1" ]]; }

# Waits until the jobs that squeue lists with these options are in these states, such as "PD R".
await_states() { eventually prints "$1" squeue --noheader --array --format %t "${@:2}"; }

has_no_running_step() { ! sacct --noheader --format state | grep RUNNING; }

# Waits until all jobs have ended, and the accounting daemon has heard of that.
await_all() {
    await_states ""
    eventually has_no_running_step
}

# Only times may differ, and the wording of the line that says that a job was cancelled. Slurm also
# complains now and then that a script has exited while it was being signalled.
without_times() {
    sed -E 's/[0-9]{4}-[0-9-]{5}T[0-9:]{8}/yyyy-mm-ddThh:mm:ss/g; s/^[A-Z][a-z]{2} [A-Z][a-z]{2} [0-9: ]{16}$/date/
        s/( (R|CD|F|RUNNING) +)0:[0-9]{2} /\10:ss /
        s/^(slurmstepd-n1|highwater): error: \*\*\* JOB .*CANCELLED.*/the job was cancelled/
        /^slurmstepd-n1: error: _handle_signal_container/d'
}

# Runs a case in the same folder under both, and prints its output and then its files.
transcript() (
    mkdir "$work/case" && cd "$work/case"
    set +e
    "$1" </dev/null 2>&1
    await_states ""
    find . -type f | sort | while read -r file; do echo "--- $file" && cat "$file"; done
    rm -r "$work/case"
)

# shellcheck source=tests/system/slurm/cases.sh
source cases.sh
(($#)) || set -- "${cases[@]}"
start_slurm
highwater shims slurm shims &>/dev/null
differing=0 lines=0
for case; do
    began=$SECONDS
    HIGHWATER_STATE_DIR=$work/state-$case
    mkdir -p "$HIGHWATER_STATE_DIR/shims"
    # Both then give the case's first job the same id.
    sbatch --parsable --hold --wrap true | tee "$HIGHWATER_STATE_DIR/shims/last-id" | xargs scancel
    transcript "$case" | without_times >slurm.txt
    PATH=$work/shims:$PATH transcript "$case" | without_times >shims.txt
    if diff --unified=2 slurm.txt shims.txt && ! grep 'waited in vain' slurm.txt; then
        echo "same in $((SECONDS - began)) s, $(wc -l <slurm.txt) lines: $case"
    else
        echo "DIFFERENT: $case"
        differing=$((differing + 1))
    fi
    lines=$((lines + $(wc -l <slurm.txt)))
done
echo "$(sbatch --version): $differing of $# cases differ, in $lines lines"
((differing == 0))
