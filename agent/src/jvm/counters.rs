//! Reads the counters that a HotSpot JVM keeps in its `hsperfdata` file. Pure.
//!
//! The file is a header and a chain of named entries, in the machine's byte order. A task can write
//! anything there, so no offset is trusted.

use std::time::Duration;

use highwater_common::units::{Bytes, duration};

const MAGIC: [u8; 4] = [0xca, 0xfe, 0xc0, 0xc0];
/// Collectors that give the whole heap as the limit of each generation.
const REGION_COLLECTORS: [&str; 3] = ["G1", "Z", "Shenandoah"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub used: Bytes,
    /// The part of `used` that no collection has looked at yet.
    pub eden: Bytes,
    /// The most that eden can hold. It is set only if `used` and `eden` are not updated between collections.
    pub stale_eden: Option<Bytes>,
    pub committed: Bytes,
    pub max: Bytes,
    pub metaspace: Bytes,
    pub gc_time: Duration,
    pub collections: u64,
    /// How often the old generation has been searched for garbage.
    pub old_cycles: u64,
    /// The JVM's options, as far as it notes them.
    pub options: String,
}

struct Entries<'a>(Vec<(&'a str, &'a [u8])>);

fn offset(bytes: &[u8], at: usize) -> Option<usize> {
    usize::try_from(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?)).ok()
}

fn up_to_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

impl<'a> Entries<'a> {
    fn read(file: &'a [u8]) -> Option<Self> {
        // The JVM sets the eighth byte once it has made the counters.
        if !file.starts_with(&MAGIC) || *file.get(7)? == 0 {
            return None;
        }
        let (mut rest, mut entries) = (file.get(offset(file, 24)?..)?, Vec::new());
        for _ in 0..offset(file, 28)? {
            let entry;
            (entry, rest) = rest.split_at_checked(offset(rest, 0)?)?;
            let name = str::from_utf8(up_to_nul(entry.get(offset(entry, 4)?..)?)).ok()?;
            if name.starts_with("sun.gc.")
                || matches!(name, "sun.os.hrt.frequency" | "sun.os.hrt.ticks" | "java.rt.vmArgs")
            {
                entries.push((name, entry.get(offset(entry, 16)?..)?));
            }
        }
        Some(Self(entries))
    }

    fn matching(&self, start: &str, end: &str) -> impl Iterator<Item = &'a [u8]> {
        let fits = move |name: &str| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
        self.0.iter().filter(move |(name, _)| fits(name)).map(|(_, data)| *data)
    }

    fn sum(&self, start: &str, end: &str) -> u64 {
        let numbers = self.matching(start, end).filter_map(|data| data.first_chunk().copied());
        numbers
            .map(|bytes| u64::try_from(i64::from_ne_bytes(bytes)).unwrap_or(0))
            .fold(0, u64::saturating_add)
    }

    fn number(&self, name: &str) -> u64 {
        self.sum(name, "")
    }
}

pub fn parse(file: &[u8]) -> Option<Counters> {
    let entries = Entries::read(file)?;
    // Java 7 has its classes in a third generation.
    let generations = |figure: &dyn Fn(&str) -> u64| {
        ["sun.gc.generation.0.", "sun.gc.generation.1."].map(|generation| Bytes(figure(generation)))
    };
    let whole = |key| generations(&|generation| entries.number(&format!("{generation}{key}")));
    let has_regions = (entries.matching("sun.gc.collector.", ".name"))
        .any(|name| REGION_COLLECTORS.iter().any(|start| name.starts_with(start.as_bytes())));
    let [young_max, old_max] = whole("maxCapacity");
    let has_eden = entries.number("sun.gc.generation.0.spaces") > 1;
    let ticks = entries.sum("sun.gc.collector.", ".time") as f64;
    let invocations = |collector| entries.number(&format!("sun.gc.collector.{collector}.invocations"));
    let options = entries.matching("java.rt.vmArgs", "").next().map(up_to_nul).unwrap_or_default();
    // JDK 25 dropped the thread that kept this clock, and the figures of the older collectors, up to date.
    let is_stale = !has_regions && entries.matching("sun.os.hrt.ticks", "").next().is_none();
    let counters = Counters {
        stale_eden: is_stale.then(|| Bytes(entries.number("sun.gc.generation.0.space.0.capacity"))),
        used: generations(&|generation| entries.sum(generation, ".used")).into_iter().sum(),
        eden: Bytes(if has_eden { entries.number("sun.gc.generation.0.space.0.used") } else { 0 }),
        committed: whole("capacity").into_iter().sum(),
        max: if has_regions { young_max.max(old_max) } else { young_max + old_max },
        metaspace: Bytes(entries.number("sun.gc.metaspace.used")),
        gc_time: duration::from_seconds(ticks / entries.number("sun.os.hrt.frequency").max(1) as f64),
        collections: entries.sum("sun.gc.collector.", ".invocations"),
        // The second collector is the full one. The third counts two pauses for each concurrent cycle.
        old_cycles: invocations(1).saturating_add(invocations(2).div_ceil(2)),
        options: String::from_utf8_lossy(options).into_owned(),
    };
    (counters.max > Bytes::ZERO).then_some(counters)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(collector: &str) -> Vec<u8> {
        let numbers = [
            ("sun.gc.generation.0.spaces", 3),
            ("sun.gc.generation.0.maxCapacity", 100),
            ("sun.gc.generation.0.capacity", 30),
            ("sun.gc.generation.0.space.0.maxCapacity", 80),
            ("sun.gc.generation.0.space.0.capacity", 20),
            ("sun.gc.generation.0.space.0.used", 10),
            ("sun.gc.generation.0.space.1.used", 2),
            ("sun.gc.generation.1.maxCapacity", 200),
            ("sun.gc.generation.1.capacity", 60),
            ("sun.gc.generation.1.space.0.used", 40),
            ("sun.gc.collector.0.invocations", 9),
            ("sun.gc.collector.2.invocations", 3),
            ("sun.gc.collector.0.time", 500),
            ("sun.gc.collector.0.lastEntryTime", 7000),
            ("sun.os.hrt.frequency", 1000_i64),
        ];
        let numbers = numbers.map(|(name, value)| (name, value.to_ne_bytes().to_vec()));
        let texts = [("sun.gc.collector.0.name", collector), ("java.rt.vmArgs", "-Xmx1g\0old")];
        let entries: Vec<_> =
            numbers.into_iter().chain(texts.map(|(name, text)| (name, text.into()))).collect();
        let word = |value: usize| u32::try_from(value).unwrap().to_ne_bytes();
        let mut file = [&MAGIC[..], &[1, 2, 0, 1], &[0; 16], &word(32), &word(entries.len())].concat();
        for (name, data) in entries {
            let start = 20 + name.len() + 1;
            file.extend([word(start + data.len()), word(20), word(0), word(0), word(start)].concat());
            file.extend([name.as_bytes(), &[0], &data].concat());
        }
        file
    }

    #[test]
    fn generations_add_up_except_where_each_claims_the_whole_heap() {
        let expected = Counters {
            used: Bytes(52),
            eden: Bytes(10),
            stale_eden: Some(Bytes(20)),
            committed: Bytes(90),
            max: Bytes(300),
            metaspace: Bytes::ZERO,
            gc_time: Duration::from_millis(500),
            collections: 12,
            old_cycles: 2,
            options: "-Xmx1g".into(),
        };
        assert_eq!(parse(&file("Serial young collection pauses")), Some(expected));
        assert_eq!(parse(&file("G1 young collection pauses")).unwrap().max, Bytes(200));
    }

    #[test]
    fn no_cut_or_changed_byte_makes_it_panic_or_loop() {
        let whole = file("G1");
        assert!((0..whole.len()).all(|length| parse(&whole[..length]).is_none()));
        for (at, byte) in (0..whole.len()).flat_map(|at| [(at, 0), (at, 0x7f), (at, 0xff)]) {
            let mut changed = whole.clone();
            changed[at] = byte;
            assert!(at > 3 || parse(&changed).is_none());
            parse(&changed);
        }
    }
}
