//! How fast and how small Highwater is, with caps, measurement, learning, logs and the store all on.
//!
//! `cargo bench -p highwater --bench speed` runs every part, which takes about 45 minutes. Name parts after `--` to run
//! only those.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../bench/mod.rs"]
mod bench;
mod daemons;
mod fleet;
mod footprint;
mod large;
mod outputs;
mod overhead;
mod resume;
mod runs;
mod soak;

const PARTS: [(&str, fn()); 10] = [
    ("overhead", overhead::measure),
    ("outputs", outputs::measure),
    ("resume", resume::measure),
    ("footprint", footprint::measure),
    ("fleet", fleet::measure),
    ("runs", runs::measure),
    ("queue", large::queue),
    ("plan", large::plan),
    ("history", large::history),
    ("soak", soak::measure),
];

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(named.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    println!("Enforcement: {}", bench::Bench::new().enforcement());
    for (name, part) in
        PARTS.into_iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name))
    {
        println!("\n== {name}");
        part();
    }
}
