use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use highwater_common::workflow::{MAX_ITEMS, MAX_LISTING_BYTES};

use super::size::row_size;
use super::*;
use crate::fixtures::tree;

fn list_file(content: impl AsRef<[u8]>, source: &Source) -> Result<Listing, String> {
    let folder = tree(&[]);
    fs::write(folder.path().join("f"), content).unwrap();
    list(folder.path(), source)
}

fn lines(content: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    list_file(content, &Source::Lines("f".into())).map(|listing| listing.rows.concat())
}

/// The listing as `a|b / 1|2`, or the fault. The first of `names` is the key.
fn sheet(content: impl AsRef<[u8]>, names: &[&str]) -> String {
    let mut names = names.iter().map(ToString::to_string);
    let source = Source::Sheet {
        path: "f".into(),
        key: names.next(),
        columns: names.collect(),
        more_keys: Vec::new(),
        is_grouped: false,
    };
    list_file(content, &source).map_or_else(
        |fault| fault,
        |it| [it.columns].iter().chain(&it.rows).map(|row| row.join("|")).collect::<Vec<_>>().join(" / "),
    )
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(unit).collect()
}

#[test]
fn a_sheet_gives_the_same_rows_however_it_was_saved_and_whether_or_not_its_key_is_named() {
    let saved = [
        "id,dose\n010,\"1,5\"\nZoë,\n",
        "id;dose\r\n010;1,5\r\nZoë;",
        "id\tdose\r010\t1,5\rZoë\r",
        "id|dose\n010|1,5\nZoë|\n",
        "sep=;\nid;dose\n010;1,5\nZoë;\n",
        "\u{feff}\"ID\",\"Dose\"\n\"010\",\"1,5\"\n\"Zoë\",\"\"\n",
        " id , dose \n 010 , \"1,5\" \n\u{a0}Zoë ,\n",
        "\n;;;\nid;dose;;\n\n010;1,5;;\n  \n;;;\nZoë;;;\n;;;\n",
        "Doses, by patient\n\nid;dose\n010;1,5\nZoë;\n",
        "Doses,\n,\nid,dose\n010,\"1,5\"\nZoë,\n",
        "\"Final doses\nid;dose\n010;1,5\nZoë;\n",
        "# one, two, three\n# note\nid,dose\n010,\"1,5\"\n# left out,2\n#too\nZoë,\n",
        "##version=2\n#id\tdose\n010\t1,5\nZoë\t\n",
        "# id\tdose\n010\t1,5\nZoë\t\n",
        "#id,dose\n010,\"1,5\"\nZoë,\n",
        ",id,dose\n0,010,\"1,5\"\n1,Zoë,\n",
        "#,id,dose\n1,010,\"1,5\"\n2,Zoë,\n",
        "```\n| id | dose |\n|---|--:|\n| 010 | 1,5 |\n| Zoë | |\n```\n",
    ];
    let wide =
        [u16::to_le_bytes, u16::to_be_bytes].map(|unit| utf16("id\tdose\r\n010\t1,5\r\nZoë\t\r\n", unit));
    for content in saved.iter().map(|text| text.as_bytes()).chain(wide.iter().map(Vec::as_slice)) {
        for names in [&[][..], &["id"], &["id", "dose"]] {
            let shown = String::from_utf8_lossy(content);
            assert_eq!(sheet(content, names), "id|dose / 010|1,5 / Zoë|", "{shown:?} with {names:?}");
        }
    }
}

#[test]
fn a_named_key_finds_a_header_that_its_shape_does_not_show() {
    for content in [
        "Dose,ID\n5,a\n",
        "Exported by,Ann\nOn,Monday\n\nid,dose\na,5\n",
        "ID\nid,dose\na,5\n",
        "# id,dose\nid,dose\na,5\n",
        "# id,dose\na,5\n",
        "[Header]\nDate,today\n[Data]\nid,dose\na,5\n",
    ] {
        assert_eq!(sheet(content, &["id"]), "id|dose / a|5", "{content:?}");
    }
}

#[test]
fn values_stay_as_written() {
    let content =
        "Sample ID,note\n\"#1\",\"two\r\nlines\"\n1e3,\"say \"\"hi\"\"\"\n-x,\"5\" disk\nNA,$(id) 'a\"\n";
    let expected = "sample_id|note / #1|two\nlines / 1e3|say \"hi\" / -x|\"5\" disk / NA|$(id) 'a\"";
    assert_eq!(sheet(content, &["sample_id"]), expected);
}

#[test]
fn one_column_may_hold_what_is_elsewhere_a_separator() {
    for names in [&[][..], &["id"]] {
        assert_eq!(sheet("id\na\nb;c\nd\ne|f\n", names), "id / a / b;c / d / e|f");
        assert_eq!(sheet("# a note\nid;;\na;;\n;;\n", names), "id / a");
        assert_eq!(sheet("#id\na\n", names), "id / a");
        assert_eq!(sheet("id\n", names), "id");
    }
    assert_eq!(sheet("id\ngi|1\ngi|2\ngi|3\n", &["id"]), "id / gi|1 / gi|2 / gi|3");
}

/// The keys of a sheet for which the workflow names no column, and what the user is told.
fn keys_and_notices(content: impl AsRef<[u8]>) -> (String, String) {
    let source = Source::Sheet {
        path: "f".into(),
        key: None,
        columns: Vec::new(),
        more_keys: Vec::new(),
        is_grouped: false,
    };
    let listing = list_file(content, &source).unwrap();
    let keys: Vec<_> = listing.rows.iter().map(|row| row[0].as_str()).collect();
    (keys.join(" "), listing.notices.join(" "))
}

#[test]
fn a_row_that_is_commented_out_does_not_run_and_is_named() {
    for (content, named) in [
        ("sample,reads\ns1,1.fq\n#s2,2.fq\ns3,3.fq\n", "`#s2` on line 3"),
        ("sample\n#s0\ns1\n  #s2\ns3\n", "`#s0` on line 2, `#s2` on line 4"),
        ("#sample,reads\n#s0,0.fq\ns1,1.fq\ns3,3.fq\n", "`#s0` on line 2"),
        ("#SampleID\tsite\n#q2:types\tcategorical\ns1\tgut\ns3\tskin\n", "`#q2:types` on line 2"),
        ("sample,reads\ns1,1.fq\n#s2,2.fq,failed,twice\ns3,3.fq\n#4,4.fq\n", "`#4` on line 5"),
    ] {
        let (keys, notices) = keys_and_notices(content);
        assert!(keys == "s1 s3" && notices.contains(named), "{content:?} gave {keys}: {notices}");
    }
}

#[test]
fn a_comment_is_neither_the_header_nor_an_item() {
    for content in [
        "#draft\nsample\ns1\ns3\n",
        "#s0,0.fq\nsample,reads\ns1,1.fq\ns3,3.fq\n",
        "#old,layout\nlibrary,reads\ns1,1.fq\ns3,3.fq\n",
        "# Ann, May\nlibrary,reads\ns1,1.fq\ns3,3.fq\n",
        "sample,reads\ns1,1.fq\n# s2,\"2.fq\n\"# late, again\",\n##\n#\ns3,3.fq\n",
        "#library,reads\ns1,1.fq\ns3,3.fq\n",
    ] {
        assert_eq!(keys_and_notices(content), ("s1 s3".into(), String::new()), "{content:?}");
    }
}

#[test]
fn a_key_may_start_with_a_hash_if_it_is_quoted_or_all_keys_are_numbers_or_colours() {
    assert_eq!(keys_and_notices("id,x\n\"#a\",1\nb,2\n"), ("#a b".into(), String::new()));
    assert_eq!(keys_and_notices("id,x\n#12,1\n# note\n#ff0000,2\n"), ("#12 #ff0000".into(), String::new()));
    assert_eq!(keys_and_notices("id,x\n#a,1\n#b,2\n").0, "");
    assert_eq!(lines("# list\na\n#b\n\\#c\n").unwrap(), ["a", "#c"]);
    assert_eq!(lines("#1\n#2\n").unwrap(), ["#1", "#2"]);
    let notices = list_file("a\n#b\n", &Source::Lines("f".into())).unwrap().notices;
    assert!(notices[0].starts_with("f has rows that are commented out, and do not run: `#b` on line 2"));
}

#[test]
fn a_closing_row_of_totals_does_not_run_but_a_sample_of_that_name_does() {
    for last in
        ["Total,,30", "TOTAL:,2 files,\"1,030.5\"", "Grand Total", ",Sum,=SUM(C2:C3)", "Total: 2 samples"]
    {
        let (keys, notices) =
            keys_and_notices(format!("id,reads,n\na,a.fq,10\nb,b.fq,20\n\n{last}\n# end\n"));
        assert!(keys == "a b" && notices.contains("totals, on line 5"), "{last} gave {keys}: {notices}");
    }
    assert_eq!(keys_and_notices("id,reads\npolyA,a.fq\nTotal,3.fq\n").0, "polyA Total");
    assert_eq!(keys_and_notices("id,n\nTotal,1\npolyA,2\n").0, "Total polyA");
}

#[test]
fn only_the_samples_of_an_illumina_sheet_run() {
    let first = "[Header],,\nIEMFileVersion,4,\n,,\n[Reads],,\n151,,\n[Data],,checked\nLane,Sample_ID,index\n\
                 1,a,ACGT\n1,b,TTGA\n2,a,ACGT\n,,\n[Settings],,\nAdapter,CTGT,\n";
    let second = "[Header]\nFileFormatVersion,2\n[Cloud_Data]\nSample_ID,ProjectName\na,p\n\
                  [BCLConvert_Settings]\nAdapterRead1,CTGT\n[BCLConvert_Data]\nSample_ID,Index\na,ACGT\nb,TTGA\n\
                  [DragenGermline_Data]\nSample_ID,Reference\nb,hg38\n";
    for names in [&[][..], &["sample_id", "index"]] {
        assert_eq!(sheet(first, names), "sample_id|lane|index / a|1,2|ACGT / b|1|TTGA");
        assert_eq!(sheet(first.replace(',', ";"), names), sheet(first, names));
        assert_eq!(sheet(second, names), "sample_id|index / a|ACGT / b|TTGA");
    }
    assert_eq!(sheet(second, &["sample_id", "reference"]), "sample_id|reference / b|hg38");
    assert!(sheet(first, &["sample_id", "lane"]).contains("`a` on both line 8 and line 10"));
    assert!(sheet(second, &["sample_id", "indx"]).contains("on line 9, has `sample_id`, `index`"));
    assert_eq!(sheet("id,x\na,1\n\n[Settings]\nb,2\n", &[]), "id|x / a|1");
    assert_eq!(sheet("id\n[a]\n[b]\n", &[]), "id / [a] / [b]");
}

#[test]
fn a_sheet_in_windows_1252_has_its_letters() {
    for name in
        ["Zoë", "Müller", "café", "Größe", "5µl", "España", "Søren", "Hélène", "São", "37°C", "Åsa", "à"]
    {
        let text = format!("id,x\n{name},1\n");
        let (keys, notices) =
            keys_and_notices(text.chars().map(|c| u8::try_from(c).unwrap()).collect::<Vec<_>>());
        assert!(
            keys == name && notices.contains("was read as windows-1252"),
            "{name} gave {keys}: {notices}"
        );
    }
    assert_eq!(keys_and_notices(b"id,x\nAnn\x92s \x96 5\x80,1\n").0, "Ann’s – 5€");
}

#[test]
fn a_fault_in_a_sheet_is_named_with_its_line() {
    let cases: [(&[u8], &[&str], &str); 17] = [
        (
            b"T\nid;bams\na;b\n",
            &["id", "bam"],
            "no column `bam`: its header, on line 2, has `id`, `bams`. Did you mean `bams`?",
        ),
        (b"a,b\n1,2\n", &["sample"], "no column `sample`: its header, on line 1, has `a`, `b`. Add"),
        (b"id,Read 1,read-1\n", &[], "`Read 1` and `read-1` on line 1, which both come to `read_1`"),
        (b"id,x\n\n,1\n", &[], "no `id` on line 3"),
        (b"id,x\na,\"1\n2\"\nb,1\na,3\n", &[], "the `id` `a` on both line 2 and line 5"),
        (b"id,x\na,1,5\nb,2,5\n", &["id"], "3 cells on line 2, but its header, on line 1, has 2"),
        (b"id,x\na,1,5\nb,2,5\n", &[], "If the header is further down"),
        (b"id,x\na,\"1\nb,2\n", &[], "a quote on line 2 that is never closed"),
        (b"id,x\na,\"1\nb,\"2\"\n", &[], "a quote on line 2 that is never closed"),
        (b"id,x\na,1\nid,x\n", &["id"], "repeats its header, of line 1, on line 3"),
        (b"#organ,side\nlung,left\near,right\n", &[], "header on line 1 or on line 2"),
        (b"Samples\n\nid\na\n", &[], "header on line 1 or on line 3"),
        (b"", &[], "f has no header"),
        (b"PK\x03\x04\x14\0", &[], "f is a workbook (.xlsx"),
        (b"[Header]\nDate,today\n[Reads]\n151\n", &[], "f has sections, but none with samples"),
        (b"\xef\xbb\xbfid\nZo\xeb\n", &[], "f is not UTF-8 on line 2"),
        (b"id\na\nb\0\n", &[], "f has a NUL on line 3"),
    ];
    for (content, names, fault) in cases {
        let said = sheet(content, names);
        assert!(said.contains(fault), "`{fault}` is not in `{said}`");
    }
}

#[test]
fn lines_lose_only_their_ends_and_the_blank_ones() {
    let text = " a b \r\n\r\n \t\nc,\"d\" # e\r010";
    for content in [format!("\u{feff}{text}").into_bytes(), utf16(text, u16::to_le_bytes)] {
        assert_eq!(lines(content).unwrap(), [" a b ", "c,\"d\" # e", "010"]);
    }
    assert_eq!(lines(""), Ok(Vec::new()));
}

#[test]
fn what_is_not_a_plain_file_is_refused_without_waiting() {
    let folder = tree(&[("folder/file", "")]);
    nix::unistd::mkfifo(&folder.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let fault = |path: &str| list(folder.path(), &Source::Lines(path.into())).unwrap_err();
    assert_eq!(fault("pipe"), "pipe is not a plain file");
    assert_eq!(fault("folder"), "folder is not a plain file");
    assert_eq!(fault("gone"), "gone is missing");
}

#[test]
fn a_listing_past_a_limit_is_refused() {
    assert!(lines("a\n".repeat(MAX_ITEMS + 1)).unwrap_err().contains("more than 1000000 items"));
    assert!(lines(vec![b'a'; MAX_LISTING_BYTES + 1]).unwrap_err().contains("larger than 32 MiB"));
    assert!(lines(vec![1; 9 << 20]).unwrap_err().contains("more than 48 MiB as JSON"));
    let headings: Vec<_> = (0..20_000).map(|column| format!("c{column}")).collect();
    assert!(sheet(headings.join(","), &[]).contains("more than 16384 columns"));
}

#[test]
fn the_size_of_a_listing_is_never_below_that_of_its_rows_as_json() {
    let rows = (1..=255u8).map(|code| vec![char::from(code).to_string(), String::new()]);
    for row in rows {
        assert!(row_size(&row).0 > serde_json::to_vec(&row).unwrap().len() as u64, "{row:?}");
    }
}

#[test]
fn a_glob_matches_as_in_a_shell() {
    let files =
        ["a.txt", "B.txt", ".hidden.txt", "é.txt", "[x", "d/a.txt", "d/e/f.txt", "d/.git/g.txt", "d-2/h"];
    let root = tree(&[]);
    let workdir = root.path().join("odd [name]*");
    for file in files.map(|file| workdir.join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    for (link, target) in [("d/up", ".."), ("link", "d"), ("broken.txt", "nowhere"), ("loop", "loop")] {
        symlink(target, workdir.join(link)).unwrap();
    }
    for (pattern, expected) in [
        ("*.txt", "B.txt a.txt broken.txt é.txt"),
        ("?.txt", "B.txt a.txt é.txt"),
        ("./[a-c].*", "./a.txt"),
        ("[!a].txt", "B.txt é.txt"),
        ("[^a].txt", "B.txt é.txt"),
        (".*", ".hidden.txt"),
        ("[[]x", "[x"),
        ("[*", "[x"),
        ("a**", "a.txt"),
        ("*/", "d-2/ d/ link/"),
        ("*/a.txt", "d/a.txt link/a.txt"),
        ("**/?.txt", "B.txt a.txt d/a.txt d/e/f.txt é.txt"),
        ("d/**", "d/a.txt d/e d/e/f.txt d/up"),
        ("**/**/e/**/*.txt", "d/e/f.txt"),
        ("d/../a.*", "d/../a.txt"),
        ("a.txt/*", ""),
        ("gone/*", ""),
    ] {
        assert_eq!(glob::expand(&workdir, pattern).unwrap().join(" "), expected, "{pattern}");
    }
    let absolute = format!("{}/odd*/a.txt", root.path().display());
    assert_eq!(
        glob::expand(Path::new("/gone"), &absolute).unwrap(),
        [workdir.join("a.txt").to_str().unwrap()]
    );
}

#[test]
fn a_name_that_is_not_utf8_is_a_fault_only_where_it_matches() {
    let folder = tree(&[("a.csv", "")]);
    fs::write(folder.path().join(OsStr::from_bytes(b"caf\xe9.txt")), "").unwrap();
    let listed = |pattern: &str| list(folder.path(), &Source::Glob(pattern.into()));
    assert_eq!(listed("*.csv").unwrap().rows, [["a.csv"]]);
    assert!(listed("*.txt").unwrap_err().contains(r#""caf\xE9.txt", whose name is not UTF-8"#));
}
