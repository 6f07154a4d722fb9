//! What the tests share: a machine to run on, a cluster, and ways to wait and to read results.

pub mod browser;
mod cluster;
pub mod inherited;
mod machine;
mod needs;
mod previews;
mod results;
mod time_limit;
mod tokens;

use std::time::{Duration, Instant};

pub use cluster::{Cluster, free_address};
pub use machine::{Machine, Printed};
pub use needs::{Need, PYTHON, trials_of};
pub use previews::*;
pub use results::*;
pub use time_limit::run_within;
pub use tokens::*;

/// How long [`eventually`] waits. It is far longer than any step takes, even under emulation.
const PATIENCE: Duration = Duration::from_secs(180);

/// Lists a module's tests, in groups by what they need of the machine.
#[macro_export]
macro_rules! trials {
    ($($needs:expr => [$($test:ident),+ $(,)?]),+ $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            #[allow(unused_imports)]
            use $crate::harness::Need::*;
            let mut all = Vec::new();
            $(for (name, test) in [$((stringify!($test), $test as fn(&mut Machine))),+] {
                all.extend($crate::harness::trials_of(module_path!(), name, &$needs, test));
            })+
            all
        }
    };
}

/// Calls `ask` until it returns a value, and fails the test if that takes too long.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Whether the process exists, and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
}

/// Sends a signal. Use it only on a process that this test has started, directly or through Highwater.
pub fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), signal);
}
