//! The open files that this process has inherited from its caller.

/// Takes ownership of the descriptors above stderr that this process was started with.
pub fn inherited_descriptors() -> Vec<std::os::fd::OwnedFd> {
    let names =
        std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let numbers: Vec<i32> =
        names.filter_map(|name| name.to_str()?.parse().ok()).filter(|number| *number > 2).collect();
    // SAFETY: F_GETFD only reads a flag, and fails on a number that is not open.
    let is_inherited = |number: &i32| unsafe { libc::fcntl(*number, libc::F_GETFD) } == 0;
    // SAFETY: all that this program opens is close-on-exec, so nothing else owns a descriptor that is not,
    // and each command calls this once at most.
    numbers
        .into_iter()
        .filter(is_inherited)
        .map(|number| unsafe { std::os::fd::FromRawFd::from_raw_fd(number) })
        .collect()
}
