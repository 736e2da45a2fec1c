//! Request lines, lists of mappings, response files, and lists of signatures or frames.

#![no_main]

use quicksym::fuzzing;

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    if let [text @ .., choice] = input {
        let path = quicksym_fuzz::save(text);
        fuzzing::requests(*choice, text, "elf/gcc-dwarf5".as_ref());
        fuzzing::maps(path, text);
        fuzzing::lists(path, text);
    }
});
