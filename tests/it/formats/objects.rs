//! Kernel modules and other object files, in which every section starts at 0.

use super::*;

const MODULE: &str = "object/gcc.ko";

#[test]
fn a_symbol_carries_its_section() {
    // These functions are the first in their sections, so a probe's address is its offset.
    for probe in probes().iter().filter(|probe| ["setup", "teardown"].contains(&&*probe.function)) {
        let request = format!("{}+{}", probe.function, probe.address);
        let reply = quicksym("addr2line -fi -e").arg(path(&probe.fixture)).arg(&request).succeeds();
        assert_eq!(chain(&reply), expected(&probe.function), "{}", probe.fixture);
        let reply =
            quicksym("llvm-symbolizer -e").arg(path(&probe.fixture)).arg(&request).succeeds();
        let innermost = expected(&probe.function)[0].replace("inner", &probe.function);
        assert_eq!(chain(&reply), [innermost], "{}", probe.fixture);
    }
}

#[test]
fn a_file_offset_is_mapped_by_its_section() {
    let bytes = fs::read(path(MODULE)).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    for probe in probes().iter().filter(|probe| probe.fixture == MODULE) {
        let offset = file.section_by_name(&probe.section).unwrap().file_range().unwrap().0
            + number(&probe.address);
        for personality in PERSONALITIES {
            let reply = quicksym(personality)
                .args(["--file-offsets", &format!("{offset:#x}"), "-e"])
                .arg(path(MODULE))
                .succeeds();
            assert_eq!(chain(&reply), expected(&probe.function));
        }
    }
}

#[test]
fn an_unknown_section_is_told_the_ones_that_the_file_has() {
    for personality in PERSONALITIES {
        let message = quicksym(personality)
            .args(["--section=.nowhere", "0x0", "-e"])
            .arg(path(MODULE))
            .fails(1);
        assert!(message.contains(".nowhere") && message.contains(".init.text"), "{message}");
    }
}

#[test]
fn the_library_describes_every_byte_of_a_function() {
    let module = quicksym::Symbolizer::new(quicksym::Options::default().ignore_indexes())
        .open(path(MODULE))
        .unwrap();
    for function in ["outer", "setup"] {
        let spans = module.symbolize_function(function);
        assert!(spans.windows(2).all(|pair| pair[0].addresses.end == pair[1].addresses.start
            && pair[0].frames != pair[1].frames));
        let probed = spans
            .iter()
            .find(|span| span.addresses.contains(&number(&address(MODULE, function))))
            .unwrap();
        let describe = |frame: &quicksym::Frame| {
            let file = frame.file.as_ref().unwrap().file_name().unwrap().display();
            format!("{} {file}:{}", frame.linkage_name.as_ref().unwrap(), frame.line.unwrap())
        };
        assert_eq!(probed.frames.iter().map(describe).collect::<Vec<_>>(), expected(function));
        assert_eq!(
            probed.frames[0].declaration_line,
            Some(line_of("formats/src/sample.h", "inner") as u32 - 1)
        );
    }
    for span in module.symbolize_function("outer") {
        span.addresses.for_each(|address| assert_eq!(module.symbolize(address), span.frames));
    }
    assert_eq!(module.symbolize_function("origin"), []);
}

#[test]
fn sections_beyond_the_reach_of_16_bit_addresses_get_no_wrong_lines() {
    const FIXTURE: &str = "object/16-bit/avr.o";
    let bytes = fs::read(path(FIXTURE)).unwrap();
    let file = object::read::elf::ElfFile32::<object::Endianness>::parse(&*bytes).unwrap();
    let header = *file.section_by_name(".text").unwrap().elf_section_header();
    let mut grown = header;
    grown.sh_size.set(file.endian(), 0x1_0000);
    let sandbox = Sandbox::new();
    let object = copy(&sandbox, FIXTURE, "avr.o");
    patch(&object, object::bytes_of(&header), object::bytes_of(&grown));
    assert_falls_back(&object, FIXTURE, &name_only("outer"), "16-bit relocations");
}
