//! Options, errors, and the ways to open a binary.

use std::fs;
use std::sync::mpsc;

use object::{Object, ObjectSection};
use quicksym::{ErrorKind, Options, Spelling, Symbolizer};

use crate::{address_of, fixture, outermost, read, symbolizer};

#[test]
fn a_binary_in_memory_answers_as_its_file_does() {
    let path = fixture("elf/gcc-cpp");
    let module = symbolizer().open_bytes("in memory", fs::read(&path).unwrap()).unwrap();
    assert_eq!(outermost(&module.symbolize(0x11c0)), "geometry::note(int)");
    assert_eq!(module.symbolize(0x11c0), symbolizer().open(path).unwrap().symbolize(0x11c0));
    assert_eq!(symbolizer().open_bytes("junk", b"junk").unwrap_err().path(), "junk");
}

#[test]
fn only_the_outermost_frame_has_a_function_start() {
    let frames = symbolizer().open(fixture("elf/gcc-cpp")).unwrap().symbolize(0x11c0);
    let starts: Vec<_> = frames.iter().map(|frame| frame.function_start).collect();
    assert_eq!(starts, [None, Some(address_of("elf/gcc-cpp", "_ZN8geometry4noteEi"))]);

    let main = address_of("elf/symbols-only", "main");
    let frames = symbolizer().open(fixture("elf/symbols-only")).unwrap().symbolize(main + 3);
    assert_eq!(frames[0].function_start, Some(main));
}

#[test]
fn an_error_has_a_kind() {
    let program = fs::read(fixture("elf/gcc-cpp")).unwrap();
    let outcomes = [
        (symbolizer().open("no such file"), ErrorKind::NotFound),
        (symbolizer().open_build_id(b"no such build"), ErrorKind::NotFound),
        (symbolizer().open(fixture("elf")), ErrorKind::NotABinary),
        (symbolizer().open(fixture("elf/build.sh")), ErrorKind::NotABinary),
        (symbolizer().open_bytes("cut", program[..40].to_vec()), ErrorKind::Damaged),
        (symbolizer().open(fixture("formats/macho/fat:ppc")), ErrorKind::Unsuitable),
    ];
    for (outcome, kind) in outcomes {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[test]
fn a_file_offset_is_not_taken_for_an_address() {
    // lld's code lies a page above its offset, and a debug file has lost its offsets.
    for (program, opened) in [
        ("elf/clang-dwarf5", "elf/clang-dwarf5"),
        ("elf/i386", "elf/i386"),
        ("elf/gcc-dwarf5", "elf/linked.debug"),
    ] {
        let offset = read(program, |file| {
            let text = file.section_by_name(".text").unwrap();
            address_of(program, "framed") - text.address() + text.file_range().unwrap().0
        });
        let module = symbolizer().open(fixture(opened)).unwrap();
        assert_eq!(outermost(&module.symbolize_file_offset(offset)), "framed", "{opened}");
        assert!(module.symbolize_file_offset(1 << 40).is_empty());
    }
}

#[test]
fn a_segment_does_not_reach_around_the_end_of_the_file_offsets() {
    let (path, table) = ("elf/gcc-dwarf5", 64);
    let mut bytes = fs::read(fixture(path)).unwrap();
    let mut headers = bytes[table..].chunks_exact_mut(56);
    let first_load = headers.find(|header| header[..4] == [1, 0, 0, 0]).unwrap();
    first_load[8..16].copy_from_slice(&(1u64 << 40).to_le_bytes()); // p_offset
    first_load[32..40].fill(0xff); // p_filesz
    let module = symbolizer().open_bytes("damaged", bytes).unwrap();
    // In this file, code has the same offset and address.
    assert_eq!(outermost(&module.symbolize_file_offset(address_of(path, "framed"))), "framed");
}

#[test]
fn names_have_the_chosen_spelling() {
    let short = Symbolizer::new(Options::without_environment().spelling(Spelling::Short));
    assert_eq!(
        outermost(&short.open(fixture("elf/gcc-cpp")).unwrap().symbolize(0x11c0)),
        "geometry::note"
    );
}

#[test]
fn a_path_is_the_file_that_is_there_now_under_any_budget() {
    for budget in [0, 1 << 30] {
        let folder = tempfile::tempdir().unwrap();
        let (sender, warnings) = mpsc::channel();
        let options = Options::without_environment().memory_budget(budget);
        let symbolizer =
            Symbolizer::new(options.on_warning(move |text| sender.send(text.to_owned()).unwrap()));
        let path = folder.path().join("app");
        let install = |name: &str| {
            fs::copy(fixture(name), folder.path().join("new")).unwrap();
            fs::rename(folder.path().join("new"), &path).unwrap();
            symbolizer.open(&path).unwrap()
        };
        assert!(symbolizer.open(&path).is_err());
        let (old, new) = (install("elf/gcc-dwarf5"), install("elf/gcc-cpp"));
        assert_eq!(outermost(&new.symbolize(0x11c0)), "geometry::note(int)");
        assert_eq!(outermost(&old.symbolize(address_of("elf/gcc-dwarf5", "framed"))), "framed");
        assert!(warnings.try_recv().unwrap().contains("has changed"));
    }
}

#[cfg(feature = "debuginfod")]
#[test]
fn named_servers_are_asked() {
    let id = read("elf/gcc-cpp", |file| file.build_id().unwrap().unwrap().to_vec());
    let (served, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let folder = served.path().join("buildid").join(hex::encode(&id));
    fs::create_dir_all(&folder).unwrap();
    fs::copy(fixture("elf/gcc-cpp"), folder.join("debuginfo")).unwrap();
    assert!(symbolizer().open_build_id(&id).is_err());

    let url = format!("file://localhost{}", served.path().display());
    let options = Options::without_environment().debuginfod_servers([url], cache.path());
    let module = Symbolizer::new(options).open_build_id(&id).unwrap();
    assert!(module.path().starts_with(cache.path()));
    assert_eq!(outermost(&module.symbolize(0x11c0)), "geometry::note(int)");
}
