# shellcheck shell=bash
# Later passes of the Ansible role over a cluster that it has deployed. Run this suite by itself, on a fresh guest.
# shellcheck disable=SC2154 # The runner sets `project`.

# shellcheck source=tests/system/suites/deploy.sh
source "$project/tests/system/suites/deploy.sh"
packages+=(openssl)

# In these passes, Ansible takes the agent's host for the coordinator's own.
suite() {
    log=$GUEST_DIR/ansible.log
    install_ansible
    prepare_guest

    check the_playbook_deploys
    check a_second_pass_changes_nothing
    check only_the_nodes_own_agent_token_is_in_force
    check a_play_stops_at_the_first_node_that_fails
    check a_task_lives_through_a_new_program_certificate_and_token

    guest ssh "systemctl --quiet disable --now $services"
}

a_second_pass_changes_nothing() {
    playbook one-host
    expect_no_change
}

only_the_nodes_own_agent_token_is_in_force() {
    expect "$(api tokens)" '[.tokens[] | select(.role == "agent" and .revoked_at == null).node] == ["head"]'
}

a_play_stops_at_the_first_node_that_fails() {
    printf '#!/bin/sh\nexit 1\n' >"$GUEST_DIR/broken"
    ! try_playbook two-nodes --limit first,second -e "highwater_binary=$GUEST_DIR/broken" ||
        fail "a program that does not run was deployed"
    expect_text "$(<"$log")" 'failed to validate'
    [[ $(grep -cE '^(first|second) +: ok=' "$log") == 1 ]] || fail "not just one node was tried: $(tail "$log")"
    guest ssh $program --version >/dev/null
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
