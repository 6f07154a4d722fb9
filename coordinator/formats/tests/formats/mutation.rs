//! Damaged files, from a fixed seed.

use highwater_formats::CsvWriter;

use crate::*;

const PIECES: [&str; 20] = [
    "\n",
    "\r",
    "\t",
    ",",
    ";",
    "|",
    "\"",
    ".",
    "-",
    ":",
    " ",
    "(",
    "é",
    "\0",
    "0",
    "1e308",
    "NaN",
    "18446744073709551615",
    "9999-12-31",
    "{",
];

#[test]
fn a_mutated_file_never_panics_and_its_rows_survive_an_export() {
    let samples = [
        curves::LINES,
        native::CSV,
        nextflow::HUMAN,
        snakemake::PLAIN,
        snakemake::LINES,
        sacct::JOBS,
        sacct::PADDED,
        sacct::JSON,
        spark::LOG,
        wfformat::CURRENT,
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for sample in samples.iter().cycle().take(3000) {
        let mut file = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=file.len());
            let end = file.len().min(start + random.choice([0, 0, 1, 3, 40, 4000]).unwrap());
            let piece = match random.u8(..6) {
                0 => vec![random.u8(..)],
                1 => Vec::new(),
                _ => random.choice(PIECES).unwrap().into(),
            };
            file.splice(start..end, piece);
        }
        let Ok(reading) = highwater_formats::read(&file[..], &Naming::of_file("sample.txt")) else {
            continue;
        };
        let mut csv = CsvWriter::default();
        reading.rows.iter().for_each(|row| csv.write(row));
        assert_eq!(read(csv.finish()).rows, reading.rows, "{}", file.escape_ascii());
    }
}
