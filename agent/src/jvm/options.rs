//! The options that every JVM of a task gets through its environment. Pure.

use highwater_common::jvm::heap_for;
use highwater_common::link::Launch;
use highwater_common::units::Bytes;

pub const OPTIONS_VARIABLE: &str = "JAVA_TOOL_OPTIONS";
/// Names the file that a JVM makes when its heap runs out.
pub const MARK_VARIABLE: &str = "HIGHWATER_TASK_HEAP_MARK";
const HEAP_LIMITS: [&str; 2] = ["-Xmx", "-XX:MaxHeapSize="];

/// They go before the task's own, which then win.
///
/// A share of a stated memory gives way to the task's `-Xmx`, `-Xms` and percentages alike, where our own
/// `-Xmx` would override or contradict some. JVMs before 8u191 must be told to pass over what they do not know.
pub fn for_memory(memory: Bytes) -> String {
    let heap = heap_for(memory);
    let memory = memory.max(heap);
    let share = 100.0 * heap.as_f64() / memory.as_f64();
    format!(
        "-XX:+IgnoreUnrecognizedVMOptions -XX:MaxRAM={} -XX:MaxRAMPercentage={share:.2} \
         -XX:MinRAMPercentage={share:.2} -XX:OnOutOfMemoryError=>${MARK_VARIABLE} -XX:+ExitOnOutOfMemoryError",
        memory.0
    )
}

/// The option with which a JVM was given a heap by its task.
pub fn own_limit(options: &str) -> Option<&str> {
    options.split(' ').rfind(|option| HEAP_LIMITS.iter().any(|limit| option.starts_with(limit)))
}

/// Whether a heap is the one that [`for_memory`] gives, but for the collector's rounding.
pub fn is_ours(heap: Bytes, memory: Bytes) -> bool {
    let ours = heap_for(memory);
    heap.0.abs_diff(ours.0) <= ours.0 / 50 + Bytes::mib(4).0
}

/// Whether an option stands in the task as it is, and so was not worked out from the task's memory.
pub fn is_written_in(option: &str, launch: &Launch) -> bool {
    let arguments = launch.argv.iter().map(|argument| String::from_utf8_lossy(argument.as_bytes()));
    arguments.chain(launch.env.iter().map(|(_, value)| value.into())).any(|text| text.contains(option))
}
