# shellcheck shell=bash
# The agent on cgroup v2 and systemd: as root, with swap, as a service, and in an ordinary login.

readonly workflows=/usr/local/share/cgroup-v2

suite() {
    guest copy "$(dirname "${BASH_SOURCE[0]}")/cgroup-v2" "guest:$workflows"
    check tasks_are_measured_capped_and_ended

    guest ssh swapon /dev/vdb
    check a_task_cannot_escape_its_cap_into_swap
    check caps_hold_with_swap_on
    guest ssh swapoff /dev/vdb

    check a_delegated_service_survives_an_overrun_and_keeps_its_protection_to_itself
    check a_login_gets_real_caps_and_is_told_of_lingering
    check a_detached_run_with_lingering_has_real_caps_and_outlives_the_login
    check a_detached_run_without_lingering_has_the_watchdog_and_outlives_the_login
    check no_process_or_cgroup_is_left
}

as_alice() { GUEST_USER=alice guest ssh "$@"; }

# Runs these integration tests under a cgroup. The program takes one filter, so the others are skipped.
integration_tests() {
    local skips
    skips=$(guest ssh highwater-tests --list | sed -n 's/: test$//p' |
        grep -vxFf <(printf '%s::cgroup\n' "$@") | sed 's/^/--skip=/' | xargs)
    guest ssh env CI=1 HIGHWATER_TEST_BINARY=/usr/local/bin/highwater \
        highwater-tests --test-threads 2 --exact "$skips" | tee "$GUEST_DIR/tests.log"
    grep -q "^test result: ok\. $# passed" "$GUEST_DIR/tests.log" || fail "not all of these tests exist: $*"
}

expect_only_the_hog_died() {
    expect "$1" '.tasks | map_values([.attempts[].outcome]) ==
        {neighbour: ["succeeded"], hog: ["out_of_memory"], end: ["succeeded"]}'
    expect "$1" '[.tasks[].attempts[].enforcement] | unique == ["cgroup-v2"]'
}

# Shell text that makes a folder in the user's home with the workflows in it, and moves there.
in_new_folder() { echo "cp -r $workflows $1 && cd $1"; }

# Emulation is slow, so these are the tests whose subject differs between v1 and v2. The suite `cgroup-v2-heavy` has
# those of them that move much memory.
tasks_are_measured_capped_and_ended() {
    local tests=(
        caps::the_enforcement_is_stated_for_the_node_and_the_attempt
        caps::a_parent_that_waits_for_a_killed_worker_is_ended
        caps::status_137_and_sigkill_are_not_out_of_memory
        caps::a_task_just_under_its_cap_never_stalls
        caps::a_lone_borrower_that_needs_nine_times_its_estimate_takes_one_attempt
        caps::capacity_is_the_smallest_limit_up_the_tree_less_a_reserve
        measuring::forked_pages_count_once_and_kill_nobody
        measuring::a_spike_between_samples_is_caught
        pausing::a_task_that_outgrows_a_full_node_waits_whole_and_goes_on
        pipes::a_step_is_held_to_its_own_cap_though_the_pipe_has_room
        scratch::the_task_that_overfills_it_fails_and_another_user_does_not
        processes::cancel_ends_a_descendant_that_left_the_session_and_ignores_term
        processes::a_task_has_no_input_and_ends_with_its_leader
        processes::a_late_writer_is_still_held_to_the_cap
    )
    integration_tests "${tests[@]}"
}

a_task_cannot_escape_its_cap_into_swap() {
    guest ssh systemd-run --quiet --scope -p MemoryMax=64M helper touch 100 ||
        fail "swap does not let a program pass a plain cap, so this would prove nothing"
    expect_only_the_hog_died "$(guest ssh "$(in_new_folder swap) && highwater run overrun.yaml --json")"
}

caps_hold_with_swap_on() {
    integration_tests caps::a_killed_child_fails_the_task_though_the_shell_exits_zero \
        caps::a_learned_task_is_held_to_its_max measuring::files_in_tmpfs_are_need
}

a_delegated_service_survives_an_overrun_and_keeps_its_protection_to_itself() {
    local state=/var/lib/overrun agent run
    local cluster="--coordinator http://127.0.0.1:7420 --token-file $state/coordinator"
    local service='systemd-run --quiet --collect --uid=alice -p StateDirectory=overrun'
    guest ssh "$service --unit=overrun-coordinator highwater coordinator --state-dir $state/coordinator"
    eventually "test -s $state/coordinator/server.json"
    guest ssh "$service --unit=overrun-agent -p Delegate=yes -p OOMPolicy=continue -p OOMScoreAdjust=-900 \
        highwater agent $cluster/agent.token --state-dir $state/agent"
    eventually "curl -fs -o /dev/null http://127.0.0.1:7421/ready"
    agent=$(guest ssh systemctl show --value -p MainPID overrun-agent)
    expect_text "$(guest ssh cat "/proc/$agent/cgroup")" /overrun-agent.service/highwater-agent
    expect "$(guest ssh cat "/proc/$agent/oom_score_adj")" '. == -900'

    # systemd sets a unit's cgroup up again when it reloads, which must leave the caps working.
    guest ssh systemctl daemon-reload
    run=$(guest ssh "highwater run $workflows/overrun.yaml --workdir $state --json $cluster/admin.token") || true
    expect_only_the_hog_died "$run"
    expect "$(guest ssh cat $state/oom_score_adj)" '. == 0'
    expect "$(guest ssh systemctl show --value -p MainPID overrun-agent)" ". == $agent"
    guest ssh "systemctl stop overrun-agent && systemctl stop overrun-coordinator && rm -r $state"
}

a_login_gets_real_caps_and_is_told_of_lingering() {
    local run
    run=$(as_alice "$(in_new_folder login) && highwater run overrun.yaml --json" 2>"$GUEST_DIR/notes") || true
    expect_text "$(<"$GUEST_DIR/notes")" "Tasks will be killed when you log out, unless you run \`loginctl enable-linger\`"
    expect_only_the_hog_died "$run"
}

# Starts a run as alice in a new folder, logs out, and prints what she was told.
detach() {
    as_alice "$(in_new_folder "$1") && highwater run wait.yaml --detach --state-dir state" 2>&1
}

# Lets the run in the folder end, and asserts that it had this enforcement.
expect_detached_run_to_finish() {
    local folder=/home/alice/$1 run
    eventually "test -e $folder/waiting"
    run=$(as_alice "touch $folder/end && highwater status last --watch --json --state-dir $folder/state") || true
    expect "$run" "[.tasks.wait.attempts[] | .outcome, .enforcement] == [\"succeeded\", \"$2\"]"
}

a_detached_run_without_lingering_has_the_watchdog_and_outlives_the_login() {
    local notes
    notes=$(detach unlingering)
    expect_text "$notes" 'Caps are held by the watchdog'
    expect_text "$notes" 'loginctl enable-linger'
    # This ends alice's scopes, as logind does when it stops her user service after her last logout.
    guest ssh "systemctl restart user@\$(id -u alice).service"
    expect_detached_run_to_finish unlingering watchdog
}

a_detached_run_with_lingering_has_real_caps_and_outlives_the_login() {
    local notes
    guest ssh loginctl enable-linger alice
    notes=$(detach lingering)
    [[ $notes != *Note:* ]] || fail "there is nothing to warn of, yet: $notes"
    expect_detached_run_to_finish lingering cgroup-v2
    guest ssh loginctl disable-linger alice
}

no_process_or_cgroup_is_left() {
    eventually '! { pgrep -x highwater || pgrep -x helper; } >/dev/null'
    eventually '! find /sys/fs/cgroup -name "highwater-*" -o -name "run-*.scope" | grep -q .'
}
