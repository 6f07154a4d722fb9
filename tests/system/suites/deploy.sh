# shellcheck shell=bash
# The units and the Ansible role, with the guest as both coordinator and agent.
# shellcheck disable=SC2154 # The runner sets `project` and `cache`.

# shellcheck disable=SC2034 # The runner reads it.
packages=(python3-venv openssl)

readonly fixtures=$project/tests/system/suites/deploy
readonly program=/usr/local/bin/highwater services='highwater-coordinator highwater-agent'
readonly admin="env HIGHWATER_CONFIG=/etc/highwater/coordinator.toml $program"

suite() {
    log=$GUEST_DIR/ansible.log
    install_ansible
    prepare_guest

    # The guest keeps only one cpu busy.
    ansible_tool ansible-lint --offline --strict --profile production &>"$GUEST_DIR/lint.log" &
    local lint=$!
    check the_playbook_deploys
    check ansible_lint_is_clean "$lint"
    check systemd_finds_no_fault_in_the_units
    check a_second_pass_changes_nothing
    check only_the_nodes_own_agent_token_is_in_force
    check a_task_is_capped_and_confined_yet_can_do_its_work
    check an_overrun_ends_only_its_task
    check a_play_stops_at_the_first_node_that_fails
    check a_reload_with_bad_settings_fails_and_the_agent_runs_on
    check a_task_lives_through_a_new_program_certificate_and_token
    check a_crashed_agent_returns_and_its_task_runs_again
    check the_services_return_after_a_reboot_with_their_runs

    guest ssh "systemctl --quiet disable --now $services"
}

prepare_guest() {
    guest copy "$fixtures" guest:/root/deploy
    guest ssh "rm $program && echo 10.0.2.15 head.test >>/etc/hosts"
    guest ssh "install -D /root/deploy/usercustomize.py \$(python3 -m site --user-site)/usercustomize.py"
}

install_ansible() {
    venv=$cache/ansible-$({ /usr/bin/python3 --version && cat "$fixtures/requirements.txt"; } | sha256sum | cut -c-16)
    {
        flock 9
        if [[ ! -e $venv/complete ]]; then
            /usr/bin/python3 -m venv --clear "$venv"
            "$venv/bin/pip" install --quiet --no-compile --requirement "$fixtures/requirements.txt"
            touch "$venv/complete"
        fi
    } 9>"$cache/lock"
}

# Its ssh knows no host but the guest, and shares root's login there.
ansible_tool() (
    cd "$project/ansible" || exit
    # Ansible passes over an ansible.cfg in a directory that anyone can write, unless it is named.
    PATH=$venv/bin:$PATH LC_ALL=C.UTF-8 ANSIBLE_CONFIG=$PWD/ansible.cfg ANSIBLE_HOME=$GUEST_DIR/ansible \
        ANSIBLE_NOCOLOR=1 ANSIBLE_SSH_ARGS="-F $GUEST_DIR/ssh_config" ANSIBLE_TIMEOUT=180 \
        ANSIBLE_REMOTE_TEMP=/root/.ansible/tmp "$@"
)

# Runs the playbook with an inventory of agents and further arguments. The output is verbose, so that a leaked token
# would show.
try_playbook() {
    ansible_tool ansible-playbook -vvv --diff -i "$fixtures/inventory.yml" -i "$fixtures/$1.yml" site.yml \
        -e "highwater_binary=$GUEST_DIR/bin/highwater" "${@:2}" &>"$log"
}

playbook() {
    try_playbook "$@" || fail "the playbook failed: $(grep -v '^<' "$log" | tail -n 80)"
    guest ssh journalctl --no-pager --all >"$GUEST_DIR/journal.log"
    guest ssh cat /etc/highwater/agent.token /var/lib/highwater-coordinator/admin.token >"$GUEST_DIR/tokens"
    ! grep -lFf "$GUEST_DIR/tokens" "$log" "$GUEST_DIR/journal.log" || fail "a token is in that log"
}

# Calls a route with curl, which verifies the certificate against the CA that the role installed.
api() {
    guest ssh "sed 's/^/Authorization: Bearer /' /var/lib/highwater-coordinator/admin.token |
        curl --silent --show-error --fail-with-body --cacert /etc/highwater/ca.crt --header @- \
        'https://head.test:7420/api/v1/$1' ${*:2}"
}

# Prints the new run's id.
submit() { api "runs${2:+?workdir=$2}" --data-binary "@/root/deploy/$1.yaml" | jq -er .id; }

finished() { api "runs/$1?wait=5m&tasks=all"; }

# Starts a task in a new folder, and prints its run's id once it is running.
start_survivor() {
    guest ssh install -d -o highwater-task "$1"
    submit survivor "$1"
    eventually "test -s $1/starts"
}

# Lets the task end, and asserts that its attempts have these outcomes.
expect_survivor_to_end() {
    local folder=$1 id=$2 outcomes=$3 run
    guest ssh touch "$folder/end"
    run=$(finished "$id")
    expect "$run" ".tasks.wait.attempts | map(.outcome) == $outcomes and last.exit_code == 42"
    expect "$(guest ssh "wc -l <$folder/starts")" ". == ($outcomes | length)"
    expect "$(guest ssh cat "$folder/cap")" '. == 64 * 1024 * 1024'
}

main_pid() { guest ssh systemctl show --value -p MainPID "highwater-$1"; }

processes() { guest ssh "systemctl show -p MainPID -p NRestarts -p ActiveState $services"; }

expect_same_processes() {
    [[ $(processes) == "$1" ]] || fail "the services were: $1, and are: $(processes)"
}

await_agent() { eventually 'curl -fs -o /dev/null http://127.0.0.1:7421/ready'; }

# Ansible takes the agent for another host here, and for the coordinator's own in the later passes.
the_playbook_deploys() {
    playbook two-nodes --limit head,first
    expect_text "$(guest ssh "ps -o user:32= -p $(main_pid coordinator)")" highwater-coordinator
    expect_text "$(guest ssh "ps -o user:32= -p $(main_pid agent)")" highwater-agent
    expect "$(api nodes)" '[.nodes[] | .name, .enforcement] == ["head", "cgroup-v2"]'
}

ansible_lint_is_clean() {
    wait "$1" || fail "$(<"$GUEST_DIR/lint.log")"
}

# It exits with 0 after a mere warning, such as one of a key that it does not know.
systemd_finds_no_fault_in_the_units() {
    local said
    said=$(guest ssh 'systemd-analyze verify /etc/systemd/system/highwater-*.service' 2>&1) || fail "$said"
    [[ -z $said ]] || fail "$said"
}

a_second_pass_changes_nothing() {
    playbook one-host
    expect_no_change
}

expect_no_change() {
    grep -qE '^head +: ok=[1-9][0-9]* +changed=0 ' "$log" ||
        fail "it changed something: $(grep -E '^(TASK|changed)' "$log" | grep -B 1 ^changed)"
}

only_the_nodes_own_agent_token_is_in_force() {
    expect "$(api tokens)" '[.tokens[] | select(.role == "agent" and .revoked_at == null).node] == ["head"]'
}

a_task_is_capped_and_confined_yet_can_do_its_work() {
    local id
    id=$(submit confined)
    expect "$(finished "$id")" '[.tasks.probe.attempts[] | .outcome, .enforcement] == ["succeeded", "cgroup-v2"]'
}

an_overrun_ends_only_its_task() {
    local before id
    before=$(processes)
    id=$(submit overrun)
    expect "$(finished "$id")" '[.tasks.hog.attempts[].outcome] == ["out_of_memory"]'
    expect_same_processes "$before"
}

a_play_stops_at_the_first_node_that_fails() {
    printf '#!/bin/sh\nexit 1\n' >"$GUEST_DIR/broken"
    ! try_playbook two-nodes --limit first,second -e "highwater_binary=$GUEST_DIR/broken" ||
        fail "a program that does not run was deployed"
    expect_text "$(<"$log")" 'failed to validate'
    [[ $(grep -cE '^(first|second) +: ok=' "$log") == 1 ]] || fail "not just one node was tried: $(tail "$log")"
    guest ssh $program --version >/dev/null
}

a_reload_with_bad_settings_fails_and_the_agent_runs_on() {
    local before settings=/etc/highwater/agent.toml
    before=$(processes)
    guest ssh "echo 'memory = \"plenty\"' >>$settings"
    ! guest ssh systemctl reload highwater-agent 2>/dev/null || fail "the reload succeeded"
    guest ssh "sed -i /plenty/d $settings"
    expect_same_processes "$before"
}

# Makes ca.crt, and head.crt with head.key, in the current directory.
make_certificates() {
    local issue=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2)
    "${issue[@]}" -subj '/CN=Test CA' -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign
    "${issue[@]}" -subj /CN=head.test -keyout head.key -out head.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:head.test
}

a_task_lives_through_a_new_program_certificate_and_token() {
    local folder=/srv/upgrade new=$GUEST_DIR/new before id sum pid
    mkdir "$new"
    (cd "$new" && make_certificates) 2>"$new/openssl.log" || fail "$(<"$new/openssl.log")"
    # Appending bytes makes a different file that runs the same.
    cat "$GUEST_DIR/bin/highwater" - <<<next >"$new/highwater"
    sum=$(sha256sum <"$new/highwater")
    id=$(start_survivor $folder)
    before=$(processes)

    playbook one-host -e "highwater_binary=$new/highwater highwater_replace_token=true" \
        -e "highwater_tls_ca=$new/ca.crt highwater_tls_cert=$new/head.crt highwater_tls_key=$new/head.key"
    expect_same_processes "$before"
    for pid in "$(main_pid coordinator)" "$(main_pid agent)"; do
        expect_text "$(guest ssh "sha256sum </proc/$pid/exe")" "$sum"
    done
    guest ssh cat /etc/highwater/ca.crt | cmp - "$new/ca.crt"
    expect "$(api tokens)" '[.tokens[] | select(.node == "head").revoked_at == null] == [false, true]'
    expect_survivor_to_end $folder "$id" '["failed"]'
    eventually "test /proc/\$(pgrep -f '^$program launcher')/exe -ef $program"
}

a_crashed_agent_returns_and_its_task_runs_again() {
    local folder=/srv/crash id
    id=$(start_survivor $folder)
    guest ssh kill -9 "$(main_pid agent)"
    eventually "test \$(wc -l <$folder/starts) = 2"
    guest ssh "! test -e /proc/\$(head -n 1 $folder/starts)" || fail "the first attempt runs beside the second"
    expect_survivor_to_end $folder "$id" '["lost", "failed"]'
}

the_services_return_after_a_reboot_with_their_runs() {
    local runs='[.runs[] | {id, state}]' before
    before=$(api runs | jq -c "$runs")
    guest reboot
    await_agent
    expect "$(guest ssh "$admin status --json")" "$runs == $before and (.runs | length == 4)"
    a_task_is_capped_and_confined_yet_can_do_its_work
}
