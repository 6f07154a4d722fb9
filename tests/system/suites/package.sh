# shellcheck shell=bash
# The Debian package, installed by hand and by the Ansible role. It needs a guest in which no other suite has deployed.
# shellcheck disable=SC2154 # The runner sets `project`, and the suite `deploy` sets the rest.

# shellcheck source=tests/system/suites/deploy.sh
source "$project/tests/system/suites/deploy.sh"
packages+=(dpkg-dev)

suite() {
    log=$GUEST_DIR/ansible.log
    install_ansible
    prepare_guest
    package=$(HIGHWATER_PREBUILT=$GUEST_DIR/bin/highwater "$project/deb/build" "$GUEST_DIR/first")

    check installing_starts_and_enables_nothing
    check the_playbook_deploys_the_package
    check a_task_lives_through_a_new_build_of_the_same_version
    check a_purge_stops_the_services_and_keeps_the_store
}

installing_starts_and_enables_nothing() {
    guest copy "$package" guest:/root/highwater.deb
    guest ssh dpkg --install /root/highwater.deb
    expect_text "$(guest ssh "systemctl is-enabled $services | xargs")" 'disabled disabled'
    expect_text "$(guest ssh "systemctl is-active $services | xargs")" 'inactive inactive'
    guest ssh "getent passwd $services && dpkg --remove highwater"
}

the_playbook_deploys_the_package() {
    playbook one-host -e "highwater_package=$package"
    expect "$(api nodes)" '[.nodes[] | .name, .enforcement] == ["head", "cgroup-v2"]'
    guest ssh "! test -e $program && ! test -e /etc/systemd/system/highwater-agent.service"
    playbook one-host -e "highwater_package=$package"
    expect_no_change
}

a_task_lives_through_a_new_build_of_the_same_version() {
    local folder=/srv/upgrade new=$GUEST_DIR/highwater-next before id pid
    # Appending bytes makes a different file that runs the same.
    cat "$GUEST_DIR/bin/highwater" - <<<next >"$new"
    chmod +x "$new"
    id=$(start_survivor $folder)
    before=$(processes)

    playbook one-host -e "highwater_package=$(HIGHWATER_PREBUILT=$new "$project/deb/build" "$GUEST_DIR/next")"
    expect_same_processes "$before"
    for pid in "$(main_pid coordinator)" "$(main_pid agent)"; do
        expect_text "$(guest ssh "sha256sum </proc/$pid/exe")" "$(sha256sum <"$new")"
    done
    expect_survivor_to_end $folder "$id" '["failed"]'
}

a_purge_stops_the_services_and_keeps_the_store() {
    guest ssh dpkg --purge highwater
    guest ssh "! pgrep -x highwater" || fail "a daemon is still running"
    guest ssh "! ls /etc/systemd/system/*.wants | grep highwater" || fail "a unit is still enabled"
    guest ssh "test -s /etc/highwater/agent.token && find /var/lib/highwater-coordinator -name db -size +0 | grep -q ."
}
