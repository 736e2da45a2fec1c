//! A frame as a log gives it, and as the source has it.

use std::fmt;

use super::cursor::{self, Cursor};

/// A binary, as a log names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Image {
    /// A path on the machine that crashed, or only a base name.
    pub path: String,
    /// Empty where the log gives none.
    pub build_id: Vec<u8>,
}

impl Image {
    pub fn named(path: &[u8]) -> Self {
        Self { path: cursor::owned(path), build_id: Vec::new() }
    }

    pub fn base_name(&self) -> &str {
        // Android writes `base.apk!libx.so` for a library in an archive, and ASan `app:arm64` on macOS.
        let name = base_name(&self.path).rsplit('!').next().unwrap_or_default();
        let is_architecture = |word: &str| word.starts_with("arm") || word.starts_with("x86_64");
        name.rsplit_once(':')
            .filter(|(_, last)| is_architecture(last))
            .map_or(name, |(name, _)| name)
    }

    /// `[stack]`, `[vdso]` and the like.
    pub fn is_no_file(&self) -> bool {
        self.path.starts_with('[') || self.path.starts_with("linux-vdso.")
    }

    /// It belongs to the operating system, and so differs from machine to machine.
    pub fn is_system(&self) -> bool {
        const DIRECTORIES: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
        self.is_no_file()
            || self.is_platform()
            || DIRECTORIES.iter().any(|directory| self.path.starts_with(directory))
    }

    /// It is part of Android or of an Apple system, where users install nothing of their own.
    pub fn is_platform(&self) -> bool {
        let path = &self.path;
        // A simulator has its system in a folder of the host's.
        let path = path.split_once("/RuntimeRoot").map_or(&**path, |(_, path)| path);
        ["/system/", "/apex/", "/System/Library/", "/System/iOSSupport/"]
            .iter()
            .any(|directory| path.starts_with(directory))
            || path.starts_with("/usr/lib/") && path.ends_with(".dylib")
    }
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// The ways in which logs point into a binary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// A link-time address.
    Linked(u64),
    FileOffset(u64),
    /// From the address at which the image is loaded.
    FromBase(u64),
    /// Into the mapping of the executable segment, whose size is given.
    InCode {
        offset: u64,
        size: u64,
    },
    Symbol {
        name: String,
        offset: u64,
        check: SymbolCheck,
    },
}

/// What else a log says about a symbol. It picks among namesakes and shows up another build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SymbolCheck {
    /// The distance to the next symbol.
    Size(u64),
    /// The low 12 bits of the run-time address, which loading does not change.
    PageOffset(u64),
}

impl SymbolCheck {
    pub fn page_offset(address: u64) -> Self {
        Self::PageOffset(address & 0xfff)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linked(offset)
            | Self::FileOffset(offset)
            | Self::FromBase(offset)
            | Self::InCode { offset, .. } => write!(f, "{offset:#x}"),
            Self::Symbol { name, offset, .. } => write!(f, "{name}+{offset:#x}"),
        }
    }
}

/// How an address relates to the instruction that its frame is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// The instruction itself.
    Exact,
    /// A return address that the producer moved back into the call, or the top frame.
    Adjusted,
    /// The instruction after the call.
    Return,
    /// From `backtrace()`: a return address, except in the frame that a signal interrupted.
    Unwound,
}

/// All that is needed to look a frame up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Site {
    pub image: Image,
    pub place: Place,
    pub role: Role,
}

impl Site {
    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let name = if let Place::Symbol { name, .. } = &self.place { name.len() } else { 0 };
        size_of::<Self>() + self.image.path.len() + self.image.build_id.len() + name
    }
}

/// One level of an inline chain. Empty text and zero mean "unknown".
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The next frame is the function that this one was inlined into.
    pub inlined: bool,
}

impl Source {
    /// From a name and a `file:line:column` that may stop after any part.
    pub fn parse(function: &[u8], mut location: &[u8]) -> Self {
        let mut numbers = [0; 2];
        for _ in 0..2 {
            let Some(colon) = memchr::memrchr(b':', location) else {
                break;
            };
            let mut digits = Cursor::new(location, colon + 1);
            let Some(number) = digits.decimal().filter(|_| digits.is_at_end()) else {
                break;
            };
            numbers = [u32::try_from(number).unwrap_or(0), numbers[0]];
            location = &location[..colon];
        }
        Self {
            function: cursor::owned(function),
            file: cursor::owned(location),
            line: numbers[0],
            column: numbers[1],
            inlined: false,
        }
    }

    pub fn has_file(&self) -> bool {
        !self.file.is_empty()
    }

    /// The function's name, or the customary mark for an unknown one.
    pub fn name(&self) -> &str {
        if self.function.is_empty() { "??" } else { &self.function }
    }

    /// `file:line:column`, as far as they are known. As in the sanitizers, a leading `./` goes.
    pub fn location(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            f.write_str(self.file.strip_prefix("./").unwrap_or(&self.file))?;
            let mut known = [self.line, self.column].into_iter().take_while(|&number| number != 0);
            known.try_for_each(|number| write!(f, ":{number}"))
        })
    }
}
