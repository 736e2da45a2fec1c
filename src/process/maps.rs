//! Lists of a process's mappings: `/proc/PID/maps` and `smaps`, and gdb's `info proc mappings`.
//!
//! A saved list is often part of a log, so a mapping may stand anywhere in its line, and other
//! lines are skipped.

use std::ops::Range;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::{Captures, Regex};

use crate::error::{Cause, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// Older versions of gdb do not say.
    pub is_executable: Option<bool>,
    /// 0 if unknown.
    pub inode: u64,
    /// Empty for anonymous memory, and for `[heap]` and its like.
    pub path: Vec<u8>,
    pub is_deleted: bool,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?ix-u){text}")).expect("the pattern is valid")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b [\[(] [0-9;]* [a-z]"));

static KERNEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?<start>[0-9a-f]+) - (?<end>[0-9a-f]+) :? \s+ [r-][w-](?<x>[x-])[ps] \s+
          (?<offset>[0-9a-f]+) \s+ [0-9a-f]+:[0-9a-f]+ \s+ (?<inode>\d+) (?<path>.*)",
    )
});

static GDB: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"0x(?<start>[0-9a-f]+) \s+ 0x(?<end>[0-9a-f]+) \s+ 0x[0-9a-f]+ \s+ (?:0x)?(?<offset>[0-9a-f]+)
          (?: \s+ [r-][w-](?<x>[x-])[ps] )? (?<path>.*)",
    )
});

/// The mappings in address order. There is at least one.
pub(super) fn parse(text: &[u8]) -> Result<Vec<Mapping>> {
    let text = match memchr::memchr(0x1b, text) {
        Some(_) => COLOUR.replace_all(text, b""),
        None => text.into(),
    };
    let find = |pattern: &Regex| -> Vec<_> {
        let lines = text.split(|byte| matches!(byte, b'\r' | b'\n'));
        lines.filter_map(|line| Mapping::parse(&pattern.captures(line)?)).collect()
    };
    let mut mappings = find(&KERNEL);
    if mappings.is_empty() {
        mappings = find(&GDB);
    }
    if mappings.is_empty() {
        return Err(Cause::damaged(match text.contains(&0) {
            true => "it is UTF-16 or binary: save the list of mappings as UTF-8",
            false => "it lists no mappings: expected lines as in /proc/PID/maps",
        }));
    }
    mappings.sort_by_key(|mapping| mapping.addresses.start);
    mappings.dedup();
    let overlaps = |pair: &&[Mapping]| pair[0].addresses.end > pair[1].addresses.start;
    match mappings.windows(2).find(overlaps) {
        None => Ok(mappings),
        Some(pair) => Err(Cause::damaged(format_args!(
            "two mappings cover {:#x}: the list must be of one process at one moment",
            pair[1].addresses.start
        ))),
    }
}

impl Mapping {
    fn parse(line: &Captures<'_>) -> Option<Self> {
        let field = |name| line.name(name).map(|field| field.as_bytes());
        let number = |name, radix| u64::from_str_radix(field(name)?.to_str().ok()?, radix).ok();
        let name = field("path")?.trim_ascii();
        let deleted = name.strip_suffix(b" (deleted)");
        let is_file = !name.starts_with(b"[") && !name.starts_with(b"anon_inode:");
        let path = if is_file { deleted.unwrap_or(name) } else { b"" };
        Some(Self {
            addresses: number("start", 16)?..number("end", 16)?,
            file_offset: number("offset", 16)?,
            is_executable: field("x").map(|flag| flag != b"-"),
            inode: number("inode", 10).unwrap_or(0),
            // The kernel escapes nothing else.
            path: path.replace("\\012", "\n"),
            is_deleted: deleted.is_some(),
        })
        .filter(|mapping| !mapping.addresses.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "\
55aa00001000-55aa00002000 r-xp 00001000 fe:01 42    /srv/my app (deleted)
55aa00002000-55aa00003000 rw-p 00000000 00:00 0     [heap]
";

    #[test]
    fn a_line_gives_its_fields() {
        let mappings = parse(CLEAN.as_bytes()).unwrap();
        let expected = Mapping {
            addresses: 0x55aa_0000_1000..0x55aa_0000_2000,
            file_offset: 0x1000,
            is_executable: Some(true),
            inode: 42,
            path: b"/srv/my app".to_vec(),
            is_deleted: true,
        };
        assert_eq!(mappings[0], expected);
        assert!(mappings[1].path.is_empty());
    }

    #[test]
    fn a_list_as_people_save_it_reads_the_same() {
        let each_line = |change: fn(&str) -> String| CLEAN.lines().map(change).collect::<String>();
        let variants = [
            format!("\u{feff}{}", CLEAN.trim_end()),
            format!("$ cat /proc/1/maps\n\n{CLEAN}{CLEAN}"),
            CLEAN.replace("aa", "AA"),
            each_line(|line| format!("{line}  \r\n")),
            each_line(|line| format!("2026-01-02T03:04:05.678Z {line}\n")),
            each_line(|line| format!("\x1b[1;32m{line}\x1b[0m\n")),
            each_line(|line| format!("{line}\nSize:   4 kB\nVmFlags: rd ex\n")),
        ];
        for variant in variants {
            assert_eq!(parse(variant.as_bytes()), parse(CLEAN.as_bytes()), "{variant}");
        }
    }

    #[test]
    fn gdb_s_list_reads_with_and_without_permissions() {
        for (permissions, expected) in [("r-xp", Some(true)), ("", None)] {
            let text = format!(
                "Start Addr  End Addr\n 0x401000 0x402000 0x1000 0x1000 {permissions} /srv/app\n"
            );
            let mapping = &parse(text.as_bytes()).unwrap()[0];
            assert_eq!(mapping.addresses, 0x40_1000..0x40_2000);
            assert_eq!((mapping.is_executable, &*mapping.path), (expected, &b"/srv/app"[..]));
        }
    }

    #[test]
    fn an_unusable_list_is_refused_with_its_cause() {
        let wide: Vec<_> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let two_processes = format!("{CLEAN}{}", CLEAN.replace("my app", "other"));
        let cases = [
            (&wide[..], "UTF-16"),
            (b"", "no mappings"),
            (two_processes.as_bytes(), "one process"),
        ];
        for (text, cause) in cases {
            assert!(parse(text).unwrap_err().to_string().contains(cause));
        }
    }
}
