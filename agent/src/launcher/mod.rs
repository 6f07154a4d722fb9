//! The launcher.

pub fn launcher_main(_argument: &std::ffi::OsStr) -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
