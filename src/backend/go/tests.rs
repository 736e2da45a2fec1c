//! `tests/it/formats/go.rs` reads real programs.

use gimli::RunTimeEndian;

use super::samples::{MODULE, TABLE, TEXT, build, parse};
use super::table::VERSIONS;
use super::*;

fn describe(go: &Go, address: u64) -> Vec<String> {
    let describe = |frame: &FrameRef<'_>| {
        let (name, location) = (frame.function.unwrap().name, frame.location);
        format!("{} {}:{}", name.escape_ascii(), location.file.name.escape_ascii(), location.line)
    };
    go.frames(address).unwrap_or_default().iter().map(describe).collect()
}

#[test]
fn every_version_gives_lines_and_inlined_calls() {
    for (magic, version) in VERSIONS {
        for (endian, size) in [(RunTimeEndian::Little, 8), (RunTimeEndian::Big, 4)] {
            let go = parse(build(magic, version, endian, size), endian, size).unwrap();
            assert_eq!(describe(&go, TEXT + 7), ["main.f a.go:10"], "{version:?}");
            assert_eq!(describe(&go, TEXT + 8), ["main.g b.go:3", "main.f a.go:11"], "{version:?}");
            assert_eq!(describe(&go, TEXT + 15), ["main.f a.go:11"], "{version:?}");
            for outside in [TEXT - 1, TEXT + 16, TEXT + 32, u64::MAX] {
                assert!(go.frames(outside).is_none(), "{version:?}");
            }
            assert_eq!(go.boundaries(0), [0, 8, 12, 16, 32].map(|offset| TEXT + offset));
        }
    }
}

#[test]
fn the_table_of_an_embedded_program_is_passed_over() {
    const EMBEDDED: u64 = 0x2000;
    for (magic, version) in VERSIONS {
        let bytes = bytes::Bytes::from(build(magic, version, RunTimeEndian::Little, 8));
        // The variable that holds the embedded bytes points at them too.
        let variable = [EMBEDDED, bytes.len() as u64, 0, 0].map(u64::to_le_bytes).concat();
        let sections = vec![(0x100, variable.into()), (EMBEDDED, bytes.clone()), (TABLE, bytes)];
        let image = GoImage::new(sections, RunTimeEndian::Little, 8);
        assert_eq!(
            FunctionTable::find_header(&image, &[0x100, MODULE]),
            Some(TABLE),
            "{version:?}"
        );
        assert_eq!(FunctionTable::find_header(&image, &[0x100]), None, "{version:?}");
    }
}

#[test]
fn a_function_is_found_by_name() {
    for (magic, version) in VERSIONS {
        let go =
            parse(build(magic, version, RunTimeEndian::Big, 4), RunTimeEndian::Big, 4).unwrap();
        let [symbol] = go.find_named(b"main.f")[..] else { panic!("{version:?}") };
        assert_eq!((symbol.address, symbol.size), (TEXT, 32));
        assert_eq!(go.find_named(b"main.g"), []);
    }
}

#[test]
fn a_damaged_table_neither_panics_nor_hangs() {
    let mut refused = 0;
    for (magic, version) in VERSIONS {
        let intact = build(magic, version, RunTimeEndian::Little, 8);
        for (offset, byte) in
            (0..0x200).flat_map(|offset| [0, 8, 0x7f, 0xff].map(|byte| (offset, byte)))
        {
            let mut bytes = intact.clone();
            bytes[offset] = byte;
            match parse(bytes, RunTimeEndian::Little, 8) {
                Ok(go) => go
                    .boundaries(0)
                    .into_iter()
                    .for_each(|address| assert!(describe(&go, address).len() <= 2)),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 0);
}
