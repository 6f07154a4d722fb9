# shellcheck shell=bash
# The tests on cgroup v2 that move much memory, and so take minutes in emulation.
# shellcheck disable=SC2154 # The runner sets `project`.

# shellcheck source=tests/system/suites/cgroup-v2.sh
source "$project/tests/system/suites/cgroup-v2.sh"

suite() {
    check page_cache_kernel_memory_and_tmpfs_are_accounted_for
    check no_process_or_cgroup_is_left
}

page_cache_kernel_memory_and_tmpfs_are_accounted_for() {
    local tests=(
        caps::on_a_full_node_a_ninefold_need_kills_no_neighbour
        caps::recalling_a_loan_that_kernel_memory_fills_kills_nobody
        measuring::the_kernel_memory_of_many_processes_is_need
        measuring::a_mapped_file_that_is_looked_up_again_and_again_is_lent_for_and_learned
        measuring::a_file_that_is_read_again_and_again_is_lent_for_and_learned
        measuring::writing_more_than_the_cap_succeeds_with_a_small_peak
        measuring::what_is_left_in_tmpfs_comes_off_the_node_until_it_is_deleted
        pausing::a_paused_pipe_is_cancelled_in_good_order
        pausing::page_cache_that_fills_the_cap_causes_no_pause
        scratch::writers_that_fill_it_together_on_a_full_node_all_succeed
        scratch::it_is_reserved_once_and_is_not_residue
    )
    integration_tests "${tests[@]}"
}
