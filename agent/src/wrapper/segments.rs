//! Finds the offsets at which a file is split or sampled. The bytes come from any reader.
//!
//! Each part finds its own bounds. Neighbouring parts agree because a bound depends only on the offset at which the
//! search for it starts.

use std::io::{self, BufRead, Seek, SeekFrom};
use std::ops::Range;

use highwater_common::workflow::{Cut, Header};

/// Returns the byte range of segment `part` of `parts`, counted from 0, of the `body` of a text. The body runs from the
/// end of the header to the end of the text. The range may be empty.
pub fn segment(
    text: &mut (impl BufRead + Seek),
    body: Range<u64>,
    part: u32,
    parts: u32,
    by: Cut,
) -> io::Result<Range<u64>> {
    let aim = |part| body.start + share(body.end - body.start, part, parts);
    let start = next_boundary(text, body.end, body.start, aim(part), by)?;
    Ok(start..next_boundary(text, body.end, start, aim(part.saturating_add(1)), by)?)
}

/// Returns the length of the header of a text that is read from its start.
pub fn header_length(text: &mut impl BufRead, header: &Header) -> io::Result<u64> {
    let (most_lines, prefix) = match header {
        Header::Lines(lines) => (*lines, ""),
        Header::StartsWith(prefix) => (u32::MAX, prefix.as_str()),
    };
    let mut length = 0;
    for _ in 0..most_lines {
        let mut start = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(&mut *text, prefix.len() as u64), &mut start)?;
        if start != prefix.as_bytes() {
            break;
        }
        match start.len() + text.skip_until(b'\n')? {
            0 => break,
            line => length += line as u64,
        }
    }
    Ok(length)
}

/// Returns the length of the shortest prefix that ends at a boundary and has at least `millionths` of the text.
pub fn sample(text: &mut (impl BufRead + Seek), size: u64, millionths: u32, by: Cut) -> io::Result<u64> {
    next_boundary(text, size, 0, share(size, millionths, 1_000_000), by)
}

/// Returns `size * some / all`. It is rounded up, so that the first part is empty only if the whole text is.
fn share(size: u64, some: u32, all: u32) -> u64 {
    let share = (u128::from(size) * u128::from(some)).div_ceil(u128::from(all.max(1)));
    u64::try_from(share).map_or(size, |share| share.min(size))
}

/// Returns the first boundary at or after `aim`. `known` must be a boundary. If it lies after `aim`, it must be the
/// first one that does.
fn next_boundary(
    text: &mut (impl BufRead + Seek),
    size: u64,
    known: u64,
    aim: u64,
    by: Cut,
) -> io::Result<u64> {
    let record = match by {
        _ if aim <= known => return Ok(known),
        Cut::Lines(record) if aim < size => u64::from(record.max(1)),
        _ => return Ok(aim),
    };
    // Start one byte early, since a line that ends just before `aim` puts a boundary exactly at `aim`.
    let mut position = aim - 1;
    let lines_before = if record == 1 { 0 } else { count_lines(text, known..position)? };
    text.seek(SeekFrom::Start(position))?;
    for _ in 0..record - lines_before % record {
        match text.skip_until(b'\n')? {
            0 => return Ok(size),
            length => position += length as u64,
        }
    }
    Ok(position.min(size))
}

fn count_lines(text: &mut (impl BufRead + Seek), range: Range<u64>) -> io::Result<u64> {
    text.seek(SeekFrom::Start(range.start))?;
    let (mut text, mut lines) = (io::Read::take(text, range.end - range.start), 0);
    while let chunk @ [_, ..] = text.fill_buf()? {
        lines += memchr::memchr_iter(b'\n', chunk).count() as u64;
        let length = chunk.len();
        text.consume(length);
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Cursor, Read};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Splits the text, reading it through a buffer that is far shorter than a long line.
    fn segments(text: &[u8], parts: u32, by: Cut) -> Vec<&[u8]> {
        let one = |part| {
            let mut reader = BufReader::with_capacity(7, Cursor::new(text));
            let Range { start, end } = segment(&mut reader, 0..text.len() as u64, part, parts, by).unwrap();
            &text[usize::try_from(start).unwrap()..usize::try_from(end).unwrap()]
        };
        (0..parts).map(one).collect()
    }

    fn texts() -> impl Strategy<Value = Vec<u8>> {
        let length = prop_oneof![3 => Just(0usize), 12 => 1..12usize, 1 => 100..600usize];
        (prop::collection::vec(length, 0..30), any::<bool>()).prop_map(|(lengths, ends_in_newline)| {
            let lines = (b'A'..).zip(lengths).map(|(letter, length)| vec![letter; length]);
            let mut text = lines.collect::<Vec<_>>().join(&b'\n');
            text.extend(ends_in_newline.then_some(b'\n'));
            text
        })
    }

    fn ways() -> impl Strategy<Value = Cut> {
        prop_oneof![
            Just(Cut::Bytes),
            Just(Cut::Lines(1)),
            Just(Cut::Lines(4)),
            (2..9u32).prop_map(Cut::Lines)
        ]
    }

    /// Every offset at which the text may be cut, found the slow way.
    fn all_boundaries(text: &[u8], by: Cut) -> Vec<usize> {
        let Cut::Lines(record) = by else { return (0..=text.len()).collect() };
        let line_starts = (0..=text.len()).filter(|at| *at == 0 || text[at - 1] == b'\n');
        line_starts.step_by(record as usize).chain([text.len()]).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 600,
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn segments_join_to_the_original_and_each_ends_at_the_first_cut_after_its_share(
            text in texts(), parts in 1..40u32, by in ways(),
        ) {
            let (segments, cuts) = (segments(&text, parts, by), all_boundaries(&text, by));
            prop_assert_eq!(&segments.concat(), &text);
            let mut end = 0;
            for (count, segment) in (1..).zip(segments) {
                end += segment.len();
                let first = cuts.iter().find(|cut| *cut * parts as usize >= text.len() * count);
                prop_assert_eq!(Some(&end), first);
            }
        }

        #[test]
        fn a_sample_ends_at_the_first_cut_after_its_share(
            text in texts(), millionths in 0..=1_000_000u32, by in ways(),
        ) {
            let length = sample(&mut Cursor::new(&text), text.len() as u64, millionths, by).unwrap();
            let is_enough = |cut: &usize| cut * 1_000_000 >= text.len() * millionths as usize;
            prop_assert_eq!(usize::try_from(length).ok(), all_boundaries(&text, by).into_iter().find(is_enough));
        }
    }

    #[test]
    fn the_awkward_files_are_cut_as_expected() {
        let cut = |text: &str, parts, by| {
            String::from_utf8(segments(text.as_bytes(), parts, by).join(&b'|')).unwrap()
        };
        assert_eq!(cut("", 3, Cut::Lines(1)), "||");
        assert_eq!(cut("0123456789", 3, Cut::Bytes), "0123|456|789");
        assert_eq!(cut("a\nb", 5, Cut::Lines(1)), "a\n|||b|");
        assert_eq!(cut("one long line\nb\n", 3, Cut::Lines(1)), "one long line\n||b\n");
        assert_eq!(
            cut("@\nA\n+\n@\n@\nC\n+\n@\n@\nG\n", 3, Cut::Lines(4)),
            "@\nA\n+\n@\n|@\nC\n+\n@\n|@\nG\n"
        );
    }

    #[test]
    fn records_are_counted_from_the_end_of_the_header() {
        let text = "#a\n#b\n#c\n1\n2\n#\n4\n";
        let length = |header| header_length(&mut Cursor::new(text), &header).unwrap();
        assert_eq!([0, 2, 99].map(Header::Lines).map(length), [0, 6, 17]);
        assert_eq!(length(Header::StartsWith("#".into())), 9);
        let part = |part| segment(&mut Cursor::new(text), 9..17, part, 2, Cut::Lines(2)).unwrap();
        assert_eq!([part(0), part(1)], [9..13, 13..17]);
    }

    /// An endless file of ten-byte lines, which fails after `reads_left` reads.
    struct EndlessFile {
        position: u64,
        reads_left: u32,
    }

    impl Read for EndlessFile {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.reads_left = self.reads_left.checked_sub(1).ok_or(io::ErrorKind::QuotaExceeded)?;
            self.position += 1;
            buffer[0] = if self.position.is_multiple_of(10) { b'\n' } else { b'x' };
            Ok(1)
        }
    }

    impl Seek for EndlessFile {
        fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
            let SeekFrom::Start(position) = to else { return Err(io::ErrorKind::Unsupported.into()) };
            self.position = position;
            Ok(position)
        }
    }

    #[test]
    fn single_lines_are_cut_without_reading_from_the_start_however_large_the_file() {
        let mut text = BufReader::new(EndlessFile { position: 0, reads_left: 20 });
        let bounds = segment(&mut text, 0..10_000_000_000_000_000_000, 5, 7, Cut::Lines(1)).unwrap();
        assert_eq!(bounds, 7_142_857_142_857_142_860..8_571_428_571_428_571_430);
    }
}
