//! Chooses the heap for a task's JVMs, and the options that they get through its environment. Pure.

use highwater_common::jvm::{heap_for, reservation_for};
use highwater_common::link::Launch;
use highwater_common::units::Bytes;

use super::hints::Hints;

pub const OPTIONS_VARIABLE: &str = "JAVA_TOOL_OPTIONS";
/// A JVM reads this variable after its command line, so its options win.
pub const OVERRIDE_VARIABLE: &str = "_JAVA_OPTIONS";
/// Names the file that a JVM makes when its heap runs out.
pub const MARK_VARIABLE: &str = "HIGHWATER_TASK_HEAP_MARK";
/// The two ways to set a heap's limit. Highwater uses the second.
const HEAP_LIMITS: [&str; 2] = ["-Xmx", "-XX:MaxHeapSize="];
/// The share of a machine that a JVM takes for its heap by itself.
const DEFAULT_HEAP_SHARE: f64 = 0.25;
/// JDK 8 silently ignores the whole variable from this length on.
const TOO_LONG_FOR_JDK_8: usize = 1024;

/// The memory that an attempt has, and might have.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub committed: Bytes,
    /// The memory that the attempt may count on borrowing.
    pub spare: Bytes,
    /// The memory that the attempt is told of in its environment.
    pub allowance: Bytes,
    /// The machine's total memory.
    pub installed: Bytes,
}

/// How the JVMs of an attempt are sized.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// The memory that all the JVMs together may fill.
    pub memory: Bytes,
    /// The memory from which a task would work out its own `-Xmx`.
    pub allowance: Bytes,
    /// How many JVMs are expected at one time.
    pub jvms: u32,
    /// The heap of each JVM. It is `None` if the heap follows from a size that the task gave, or if the JVMs get no
    /// options.
    pub learned_heap: Option<Bytes>,
    /// Highwater's options and then the task's own, which win. `None` leaves the variable as it is.
    pub options: Option<Vec<u8>>,
    /// The option with which Highwater sets the heap.
    heap_option: String,
}

impl Plan {
    /// A heap cannot grow later, so it includes memory that could be borrowed, up to the heap that the JVM would have
    /// chosen by itself.
    pub fn new(budget: Budget, jvms: u32, hints: Hints, own_options: Option<&[u8]>) -> Self {
        let (jvms, allowance) = (jvms.max(1), budget.allowance);
        let by_default = reservation_for(budget.installed.times(DEFAULT_HEAP_SHARE)).times(jvms.into());
        let memory = (budget.committed + budget.spare).min(by_default).max(budget.committed);
        let learned = heap_for(Bytes(memory.0 / u64::from(jvms)));
        // Our limit would override the task's percentage, and a JVM refuses one that is below its `-Xms`.
        let heap = hints.heap_share.map_or(learned, |share| allowance.times(share)).max(hints.initial_heap);
        let heap_option = format!("{}{}", HEAP_LIMITS[1], heap.0);

        // Every JVM knows these options, so no JVM has to be told to ignore unknown ones, which would hide a user's
        // typos. The shell reads `${IFS}` as a space, which cannot stand in an option without quotes.
        let mut ours =
            format!("{heap_option} -XX:OnOutOfMemoryError=>${MARK_VARIABLE};kill${{IFS}}-9${{IFS}}%p");
        if !hints.reads_vm_output {
            // The JVM's report of the error would otherwise land among the program's results.
            ours += " -XX:+DisplayVMOutputToStderr";
        }
        let all = [ours.as_bytes()].into_iter().chain(own_options).collect::<Vec<_>>().join(&b' ');
        let would_lose_own =
            all.len() >= TOO_LONG_FOR_JDK_8 && own_options.is_some_and(|own| own.len() < TOO_LONG_FOR_JDK_8);
        let options = (!hints.reads_version && !would_lose_own).then_some(all);
        let learned_heap = (options.is_some() && heap == learned).then_some(heap);
        Self { memory, allowance, jvms, learned_heap, options, heap_option }
    }

    /// Returns the task's own value of [`OVERRIDE_VARIABLE`], followed by Highwater's heap size.
    pub fn overriding(&self, own_options: Option<&[u8]>) -> Vec<u8> {
        own_options.into_iter().chain([self.heap_option.as_bytes()]).collect::<Vec<_>>().join(&b' ')
    }

    /// Returns the option with which the task set a JVM's heap, if it did.
    pub fn own_limit<'a>(&self, options: &'a str) -> Option<&'a str> {
        let last =
            options.split(' ').rfind(|option| HEAP_LIMITS.iter().any(|limit| option.starts_with(limit)));
        last.filter(|option| *option != self.heap_option)
    }

    /// Returns true if a heap has the learned size, apart from the collector's rounding.
    pub fn is_learned(&self, heap: Bytes) -> bool {
        self.learned_heap.is_some_and(|ours| heap.0.abs_diff(ours.0) <= ours.0 / 50 + Bytes::mib(4).0)
    }
}

/// Returns true if the option is written literally in the task, and so was not worked out from the task's memory.
pub fn is_written_in(option: &str, launch: &Launch) -> bool {
    let arguments = launch.argv.iter().map(|argument| String::from_utf8_lossy(argument.as_bytes()));
    arguments.chain(launch.env.iter().map(|(_, value)| value.into())).any(|text| text.contains(option))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(sure_of_gib: u64, spare_gib: u64) -> Budget {
        let (committed, spare) = (Bytes::gib(sure_of_gib), Bytes::gib(spare_gib));
        Budget { committed, spare, allowance: Bytes::gib(2), installed: Bytes::gib(64) }
    }

    fn heap_mib(budget: Budget, jvms: u32) -> u64 {
        Plan::new(budget, jvms, Hints::default(), None).learned_heap.unwrap().0 >> 20
    }

    #[test]
    fn a_heap_takes_in_spare_memory_up_to_the_jvms_own_choice_and_is_divided_among_several() {
        assert_eq!(heap_mib(budget(1, 0), 1), 755);
        assert_eq!(heap_mib(budget(1, 4), 1), 4032);
        assert_eq!(heap_mib(budget(1, 60), 1), 16 << 10);
        assert_eq!(heap_mib(budget(60, 0), 1), (48 << 10) - 64);
        assert_eq!(heap_mib(budget(1, 4), 4), 960);
    }

    #[test]
    fn the_tasks_own_percentage_and_initial_heap_are_kept_to() {
        let heap_option = |hints| Plan::new(budget(1, 0), 1, hints, None).heap_option;
        assert_eq!(
            heap_option(Hints { heap_share: Some(0.5), ..Hints::default() }),
            "-XX:MaxHeapSize=1073741824"
        );
        let large_start = Hints { initial_heap: Bytes::gib(4), ..Hints::default() };
        assert_eq!(heap_option(large_start), "-XX:MaxHeapSize=4294967296");
    }

    #[test]
    fn our_options_never_make_jdk_8_drop_the_tasks_own() {
        let given = |length| Plan::new(budget(1, 0), 1, Hints::default(), Some(&vec![b'x'; length])).options;
        assert!((0..1024).filter_map(given).all(|options| options.len() < 1024));
        assert!(given(800).is_some() && given(1024).is_some());
    }
}
