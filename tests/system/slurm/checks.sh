# shellcheck shell=bash
# The checks of `run`, which starts this as nobody, inside its namespaces and its temporary folder.
set -euo pipefail
shopt -s inherit_errexit

readonly work=$PWD
export SLURM_CONF=$work/slurm.conf HIGHWATER_CONFIG=/dev/null HIGHWATER_COORDINATOR=https://127.0.0.1:7420

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

show_logs() {
    squeue --states=all || true
    tail -n 25 "$work"/slurmctld.log coordinator.log shared*/*/output.log || true
}

eventually() {
    local end=$((SECONDS + 60))
    until "$@" &>"$work/last"; do
        ((SECONDS < end)) || fail "waited in vain for: $*. It said: $(<"$work/last")"
        sleep 0.2
    done
}

# Asserts that the JSON from a Highwater command meets a jq condition.
holds() {
    local json
    json=$(highwater "${@:2}" --json) || true
    [[ $(jq "$1" <<<"$json") == true ]] || { echo "not $1 in: $json" >&2 && return 1; }
}

start_slurm() {
    mkdir slurmctld slurmd
    echo 'Name=gpu File=/dev/null,/dev/zero' >gres.conf
    (umask 077 && head -c 128 /dev/urandom >munge.key)
    munged --foreground --key-file="$work/munge.key" --socket="$work/munge.sock" --pid-file="$work/munge.pid" \
        --seed-file="$work/munge.seed" &>munge.log &
    eventually test -S munge.sock
    slurmctld -D &>slurmctld.log &
    slurmd -D -N n1 &>slurmd.log &
    eventually node_is_idle
}

node_is_idle() { [[ $(sinfo --noheader --partition main --format %t) == idle ]]; }

# The folder's name and the variables would trip a careless script or query.
start_coordinator() {
    SQUEUE_PARTITION=closed SCANCEL_PARTITION=closed SBATCH_WAIT=1 \
        highwater coordinator --state-dir state --tls --slurm --slurm-dir "shared 'by' \$all %j" --slurm-idle 2s \
        --slurm-max-cpus 4 --slurm-max-memory 1GiB --slurm-max-gpus 2 --slurm-max-time "${time:-30m}" "$@" \
        2>>coordinator.log &
    coordinator=$!
    eventually highwater nodes
}

stop_coordinator() {
    kill "$coordinator"
    wait "$coordinator"
}

submit() {
    cat >flow.yaml
    highwater submit flow.yaml &>submitted || fail "$(<submitted)"
}

succeeds() {
    eventually holds '.ended_at != null' status last
    holds '.state == "succeeded"' status last
}

queue_is() { [[ $(squeue --noheader --format %i) == "$1" ]]; }

all_is_given_back() {
    eventually queue_is "${1:-}"
    eventually holds 'all(.allocations[]; .state == "ended" or .state == "failed")' allocations
    eventually holds '.nodes == []' nodes
}

running_job() { highwater allocations --json | jq -er '.allocations[] | select(.state == "up") | .job'; }

# Prints the status with which the coordinator answers an agent's token.
answer_to() {
    curl --silent --noproxy '*' --cacert state/ca.crt --output /dev/null --write-out '%{http_code}' \
        --header @- "$HIGHWATER_COORDINATOR/api/v1/nodes" <<<"Authorization: Bearer $1"
}

a_workflow_gets_an_allocation_finishes_and_releases_it() {
    start_coordinator --slurm-arg=--comment='for a test'
    submit <<'END'
tasks:
  first: { run: "seq 10000; touch began; until [ -e go ]; do sleep 0.1; done", memory: 200MiB, cpus: 2, duration: 1m }
  second: { run: "true", after: [first], memory: 50MiB, duration: 1m }
END
    eventually test -e began
    eventually running_job
    local job token
    job=$(running_job)
    [[ $(squeue --noheader --format '%m %C %l %k') == '328M 2 9:00 for a test' ]] || fail "the job is not sized by its work"
    holds ".nodes[0] | .name == \"slurm-$job\" and .memory_bytes == 200 * 1048576 and .cpus == 2
        and (.ends_at | sub(\"[.].*\"; \"Z\") | fromdate - now | . > 400 and . <= 540)" nodes

    token=$(cat shared*/*/token)
    [[ $token == hw_* && $(stat --format %a shared*/*/token) == 600 ]] || fail "the token is not in a private file"
    {
        squeue --format %all
        scontrol show job --details "$job"
        scontrol write batch_script "$job" -
        cat /proc/[0-9]*/{cmdline,environ} 2>/dev/null || true
        cat coordinator.log state/allocations.json shared*/*/output.log
    } >seen
    grep --quiet --text --null-data --line-regexp -e --token-file seen || fail "the agent's command line was not seen"
    ! grep --quiet --recursive --text hw_ seen "$work/slurmctld" || fail "a token is on show"
    [[ $(answer_to "$token") == 403 ]] || fail "the allocation's token is not an agent's"
    cp shared*/*/{token,ca.crt} .
    poses_in_vain token other
    poses_in_vain state/agent.token "slurm-$job"

    touch go
    succeeds
    all_is_given_back
    holds '[.allocations[] | [.state, .reason]] == [["ended", "was idle"]]' allocations
    [[ $(answer_to "$token") == 401 ]] || fail "the token outlives its allocation"
    cmp <(highwater logs last first) <(seq 10000)
    stop_coordinator
    start_coordinator
    holds '.nodes == []' nodes
}

poses_in_vain() {
    ! timeout 30 highwater agent --token-file "$1" --name "$2" --state-dir poser --listen 127.0.0.1:0 2>refusal ||
        fail "$1 was taken for $2"
    grep --quiet "is not for the node $2" refusal || fail "$(<refusal)"
}

scancel_in_mid_run_loses_nothing_and_uses_no_retry() {
    start_coordinator
    submit <<'END'
defaults: { memory: 50MiB, retries: 0 }
tasks:
  early: { run: "echo once >>early" }
  dies: &long
    run: 'touch "began.$HIGHWATER_TASK_NAME"; until [ -e go ]; do sleep 0.1; done; echo whole >"$HIGHWATER_TASK_NAME"'
  dies-too: *long
  seems-to-succeed:
    run: 'trap "exit 0" TERM; touch began.trap; until [ -e go ]; do sleep 0.1 || true; done; echo whole >trap'
  last: { run: "cat early dies dies-too trap >all", after: [early, dies, dies-too, seems-to-succeed] }
END
    eventually test -e began.dies -a -e began.dies-too -a -e began.trap
    eventually holds '.counts.succeeded == 1' status last
    eventually running_job
    scancel "$(running_job)"
    eventually holds '.allocations[0] | .state == "ended" and .reason == "ended as CANCELLED"' allocations
    touch go
    succeeds
    [[ $(xargs <all) == 'once whole whole whole' ]] || fail "the results are: $(<all)"
    holds '[.tasks["dies", "dies-too", "seems-to-succeed"] | [.attempts[].outcome]] | unique == [["lost", "succeeded"]]' \
        status last
    all_is_given_back
}

a_restarted_coordinator_finds_its_jobs_and_touches_no_others() {
    local other job
    other=$(sbatch --parsable --job-name highwater-0123456789ab --mem 10M --time 10 --wrap 'sleep 600')
    start_coordinator
    submit <<<'tasks: { long: { run: "echo began >>starts; until [ -e go ]; do sleep 0.1; done", memory: 50MiB } }'
    eventually test -e starts
    eventually running_job
    job=$(running_job)
    kill -KILL "$coordinator"
    wait "$coordinator" 2>/dev/null || true
    start_coordinator
    eventually holds '.nodes[0] | .state == "up" and .running == 1' nodes
    touch go
    succeeds
    all_is_given_back "$other"
    holds "[.allocations[].job] == [\"$job\"]" allocations
    [[ $(<starts) == began ]] || fail "the task was started again"
    scancel "$other"
}

a_task_that_outgrows_its_allocation_gets_a_larger_one() {
    start_coordinator --slurm-max-allocations 1
    submit <<'END'
tasks:
  grows: { run: [python3, -c, "import time; held = b'x' * (150 << 20); time.sleep(1)"], memory: { start: 100MiB } }
END
    succeeds
    holds '.tasks.grows.attempts | first.outcome == "out_of_memory" and first.node != last.node' status last
    holds '[.allocations[].size.memory_bytes] | first < last' allocations
    all_is_given_back
}

a_task_gets_the_gpu_of_its_allocation() {
    local other
    other=$(sbatch --parsable --gres gpu:1 --mem 10M --time 10 --wrap 'touch taken; sleep 600')
    eventually test -e taken
    start_coordinator
    submit <<<'tasks: { train: { run: "printenv CUDA_VISIBLE_DEVICES >seen", resources: { gpu: 1 } } }'
    succeeds
    [[ $(<seen) == 1 ]] || fail "the task saw the GPUs $(<seen)"
    scancel "$other"
    all_is_given_back
}

says() {
    eventually holds ".notices | join(\" \") | test(\"$1\")" status last
    holds ".notice | test(\"$1\")" allocations
    stop_coordinator
}

what_slurm_refuses_or_holds_back_is_explained_and_the_run_waits() {
    start_coordinator --slurm-partition nowhere
    submit <<<'tasks: { patient: { run: "true", memory: 50MiB } }'
    says 'could not be submitted.*Invalid partition name.*The next try is at'
    time=2h start_coordinator
    says 'could never start .PartitionTimeLimit.. Lower --slurm-max-time'
    start_coordinator --slurm-agent-arg=--no-such-flag
    says 'ended as FAILED.* before it ran a task.*--no-such-flag'
    start_coordinator --slurm-partition closed
    says 'is pending: its partition starts no jobs'
    scontrol update PartitionName=closed State=UP
    start_coordinator
    succeeds
    all_is_given_back
    holds '[.allocations[].state] | last == "ended" and (.[:-1] | unique == ["failed"])' allocations
}

checks=("$@")
(($#)) || checks=(
    a_workflow_gets_an_allocation_finishes_and_releases_it
    scancel_in_mid_run_loses_nothing_and_uses_no_retry
    a_restarted_coordinator_finds_its_jobs_and_touches_no_others
    a_task_that_outgrows_its_allocation_gets_a_larger_one
    a_task_gets_the_gpu_of_its_allocation
    what_slurm_refuses_or_holds_back_is_explained_and_the_run_waits
)
trap '(($? == 0)) || show_logs >&2' EXIT
start_slurm
for check in "${checks[@]}"; do
    began=$SECONDS
    echo "check $check"
    mkdir "$work/$check"
    cd "$work/$check"
    export HIGHWATER_TOKEN_FILE=$PWD/state/admin.token
    "$check"
    stop_coordinator
    echo "   ok in $((SECONDS - began)) s"
done
echo "$(sbatch --version): all passed in $SECONDS s"
