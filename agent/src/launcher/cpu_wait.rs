//! Measures how long a step's threads wait for a cpu. Together with their cpu time, that is what the step would use
//! if it had the node to itself. Cpu time alone falls on a crowded node, and would make a busy task look idle.
//!
//! The kernel keeps the figure for each thread, and drops it when the thread exits. So the threads are read now and
//! then, and the cpu time that no reading has covered is taken to have waited in the same proportion.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use highwater_common::units::{Cpus, duration};
use nix::unistd::Pid;

/// A step that ends sooner than this is never read.
const FIRST_READING: Duration = Duration::from_millis(20);
/// Readings are a quarter of the step's age apart, up to this, unless their cost calls for more.
const STEADY_INTERVAL: Duration = Duration::from_secs(1);
/// The time between a step's readings is at least this for each of its threads, times the number of steps on the
/// node. That keeps the cost of all readings to about 1% of a core.
const PER_THREAD: Duration = Duration::from_millis(3);

/// Seconds on a cpu, and seconds spent ready to run but waiting for one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Times {
    ran: f64,
    waited: f64,
}

#[derive(Debug, Default)]
pub struct CpuWait {
    /// The times of each thread at the last reading, by its id.
    threads: HashMap<u32, Times>,
    /// The step's age at the last reading, and at the next.
    read_at: Duration,
    due_at: Duration,
    /// The sum of what the readings have shown.
    seen: Times,
    /// The most cpus that the step has wanted, on average, between two readings.
    widest: f64,
}

impl CpuWait {
    /// Reads the threads of a step of this age, if that is due. `steps` is the number of steps on the node.
    pub fn sample(&mut self, age: Duration, steps: usize, node: Cpus, processes: impl FnOnce() -> Vec<Pid>) {
        if age < self.due_at.max(FIRST_READING) {
            return;
        }
        let threads: HashMap<u32, Times> = processes().into_iter().flat_map(threads_of).collect();
        let cost = PER_THREAD.saturating_mul(u32::try_from(threads.len() * steps).unwrap_or(u32::MAX));
        self.due_at = age + (age / 4).clamp(FIRST_READING, STEADY_INTERVAL).max(cost);
        self.add(age, threads, node);
    }

    fn add(&mut self, age: Duration, threads: HashMap<u32, Times>, node: Cpus) {
        let mut added = Times::default();
        for (id, now) in &threads {
            // If a thread's times have fallen, its id has gone to a new thread.
            let before = self.threads.get(id).filter(|it| it.ran <= now.ran && it.waited <= now.waited);
            let before = before.copied().unwrap_or_default();
            added.ran += now.ran - before.ran;
            added.waited += now.waited - before.waited;
        }
        // A burst of many threads can use no more than the whole node, however many of them wait.
        let seconds = (age - self.read_at).as_secs_f64();
        added.waited = added.waited.min(node.as_f64() * seconds - added.ran).max(0.0);
        self.widest = self.widest.max((added.ran + added.waited) / seconds);
        self.seen = Times { ran: self.seen.ran + added.ran, waited: self.seen.waited + added.waited };
        (self.threads, self.read_at) = (threads, age);
    }

    /// Returns the step's cpu time, and how long its threads waited. `reaped` is the cpu time that came with its
    /// leader's exit, which lacks that of any process that nobody waited for. The wait is `None` if the step was too
    /// brief to be read, or if the kernel does not keep the figure.
    pub fn finish(&self, reaped: Duration, length: Duration) -> (Duration, Option<Duration>) {
        let Times { ran, waited } = self.seen;
        if ran + waited <= 0.0 {
            return (reaped, None);
        }
        let cpu_time = reaped.max(duration::from_seconds(ran));
        let (all_ran, length) = (cpu_time.as_secs_f64(), length.as_secs_f64());
        let in_proportion = (all_ran - ran).max(0.0) * waited / ran.max(1e-6);
        // What was not seen is not taken to have been wider than all that was.
        let most = self.widest.max(1.0) * length - all_ran;
        let all_waited = (waited + in_proportion).min(most).max(0.0);
        (cpu_time, Some(duration::from_seconds(all_waited)))
    }
}

/// A thread that exits during the read is left out.
fn threads_of(process: Pid) -> impl Iterator<Item = (u32, Times)> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        Some((id, parse_schedstat(&fs::read_to_string(entry.path().join("schedstat")).ok()?)?))
    })
}

/// The file has the nanoseconds on a cpu, the nanoseconds in a run queue, and a count of turns.
fn parse_schedstat(text: &str) -> Option<Times> {
    let mut seconds = text.split_whitespace().map(|nanos| Some(nanos.parse::<u64>().ok()? as f64 / 1e9));
    Some(Times { ran: seconds.next()??, waited: seconds.next()?? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is a second after the last, and lists `(id, ran, waited)`. Returns the cpus that were wanted.
    fn wanted(node: u32, readings: &[&[(u32, f64, f64)]], reaped: f64, length: f64) -> f64 {
        let mut meter = CpuWait::default();
        for (threads, second) in readings.iter().zip(1..) {
            let threads = threads.iter().map(|&(id, ran, waited)| (id, Times { ran, waited })).collect();
            meter.add(Duration::from_secs(second), threads, Cpus::whole(node));
        }
        let (ran, waited) = meter.finish(Duration::from_secs_f64(reaped), Duration::from_secs_f64(length));
        ((ran + waited.unwrap()).as_secs_f64() / length * 100.0).round() / 100.0
    }

    #[test]
    fn four_threads_that_got_half_a_cpu_each_wanted_four() {
        let threads = [1, 2, 3, 4].map(|id| (id, 0.5, 0.5));
        assert_eq!(wanted(8, &[&threads], 2.0, 1.0), 4.0);
        assert_eq!(wanted(8, &[&threads], 6.0, 3.0), 4.0, "the time after the last reading counts alike");
    }

    #[test]
    fn a_burst_counts_as_no_more_than_the_node() {
        let burst: Vec<_> = (1..=40).map(|id| (id, 0.05, 0.95)).collect();
        assert_eq!(
            wanted(2, &[&burst, &[(1, 1.05, 0.95)], &[(1, 2.05, 0.95)], &[(1, 3.05, 0.95)]], 5.0, 4.0),
            1.25
        );
    }

    #[test]
    fn a_long_wait_at_the_start_is_not_carried_over_to_all_the_work() {
        assert_eq!(wanted(8, &[&[(1, 0.001, 0.5)]], 1.0, 2.0), 1.0);
    }

    #[test]
    fn a_reused_id_and_a_process_that_nobody_reaped_are_counted() {
        assert_eq!(wanted(8, &[&[(1, 0.75, 0.0)], &[(1, 0.25, 0.0)]], 0.0, 2.0), 0.5);
    }

    #[test]
    fn a_kernel_that_keeps_no_times_gives_no_wait() {
        let (mut meter, second) = (CpuWait::default(), Duration::from_secs(1));
        meter.add(second, [(1, parse_schedstat("0 0 0\n").unwrap())].into(), Cpus::ONE);
        assert_eq!(meter.finish(second, second), (second, None));
    }
}
