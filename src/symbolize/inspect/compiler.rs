//! Which compiler built a binary, as far as that decides how to get frame pointers.

use bstr::ByteSlice;

use crate::binary::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compiler {
    Crystal,
    Go,
    Rust,
    Clang,
    Gcc,
}

impl Compiler {
    /// Nearly every program has start-up files from GCC in it, so the rarer compilers come first.
    pub fn detect(binary: &Binary) -> Option<Self> {
        let has = |section: &str, text: &str| {
            binary.find_stored(section).is_some_and(|stored| stored.bytes().contains_str(text))
        };
        let has_constant =
            |text| [".rodata", "__const", "__cstring"].iter().any(|name| has(name, text));
        let symbols = binary.container.symbol_names();
        let go_sections = [".go.buildinfo", ".gopclntab", "__go_buildinfo"];
        if symbols.contains_str("__crystal_") {
            Some(Self::Crystal)
        } else if go_sections.iter().any(|name| binary.find_section(name).is_some()) {
            Some(Self::Go)
        } else if has(".comment", "rustc version") || has_constant("/rustc/") {
            Some(Self::Rust)
        } else if has(".comment", "clang version") {
            Some(Self::Clang)
        } else {
            has(".comment", "GCC:").then_some(Self::Gcc)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Crystal => "Crystal",
            Self::Go => "Go",
            Self::Rust => "Rust",
            Self::Clang => "Clang",
            Self::Gcc => "GCC",
        }
    }

    /// The flag that keeps frame pointers. An unknown compiler is taken for one of C's.
    pub fn cure(compiler: Option<Self>) -> &'static str {
        match compiler {
            Some(Self::Crystal) => "--frame-pointers=always",
            Some(Self::Rust) => "-C force-frame-pointers=yes",
            _ => "-fno-omit-frame-pointer",
        }
    }
}
