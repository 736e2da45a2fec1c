//! Core files, and the unwind tables that they lead to.

use std::fs;
use std::path::Path;

use super::logs::log;

/// `input` is a core, or else the program of a recorded one. `fixtures` is a copy of `testdata/cores`.
pub fn core_file(input: &[u8], fixtures: &Path) {
    const ET_CORE: u8 = 4;
    if input.get(16) == Some(&ET_CORE) {
        return log(0, input, &fixtures.join("bin"));
    }
    let folder = fixtures.join("fuzzed");
    fs::create_dir_all(&folder).expect("the copy is writable");
    fs::write(folder.join("x86_64"), input).expect("the copy is writable");
    log(0, include_bytes!("../../testdata/cores/x86_64-handler.core.zst"), &folder);
}
