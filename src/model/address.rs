//! The ways in which an input points at code: a binary, a place in it, and how that was found.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use bstr::{BString, ByteSlice, Finder};
use bytes::Bytes;

/// Every 64-bit kernel lies above it.
pub(crate) const KERNEL_START: u64 = 0xff00_0000_0000_0000;

/// A binary, as a log, a profile or a core names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Image {
    /// A path on the machine that crashed, or only a base name.
    pub path: BString,
    /// Empty where the log gives none.
    pub build_id: Vec<u8>,
}

impl Image {
    pub fn named(path: &[u8]) -> Self {
        Self { path: path.into(), build_id: Vec::new() }
    }

    /// The path, to be opened on this machine.
    pub fn file(&self) -> Cow<'_, Path> {
        self.path.to_path_lossy()
    }

    pub fn base_name(&self) -> Cow<'_, str> {
        // Android writes `base.apk!libx.so` for a library in an archive, and ASan `app:arm64` on macOS.
        let start = memchr::memrchr3(b'/', b'\\', b'!', &self.path).map_or(0, |at| at + 1);
        let name = &self.path[start..];
        let is_architecture = |word: &[u8]| word.starts_with(b"arm") || word.starts_with(b"x86_64");
        let end = name.rfind_byte(b':').filter(|&colon| is_architecture(&name[colon + 1..]));
        name[..end.unwrap_or(name.len())].to_str_lossy()
    }

    /// `[stack]`, `[vdso]` and the like.
    pub fn is_no_file(&self) -> bool {
        self.path.starts_with(b"[")
            || self.path.starts_with(b"linux-vdso.")
            || self.path == "//anon"
    }

    /// It belongs to the operating system, and so differs from machine to machine.
    pub fn is_system(&self) -> bool {
        const DIRECTORIES: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];
        self.is_no_file()
            || self.is_platform()
            || DIRECTORIES.iter().any(|directory| self.path.starts_with_str(directory))
    }

    /// It is part of Windows, such as `C:\Windows\System32\ntdll.dll`.
    pub fn is_of_windows(&self) -> bool {
        self.path.get(1..11).is_some_and(|folder| folder.eq_ignore_ascii_case(br":\windows\"))
    }

    /// It is part of Android or of an Apple system, where users install nothing of their own.
    pub fn is_platform(&self) -> bool {
        // A simulator has its system in a folder of the host's.
        static ROOT: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("/RuntimeRoot"));
        let path = &self.path[ROOT.find(&self.path).map_or(0, |at| at + ROOT.needle().len())..];
        ["/system/", "/apex/", "/System/Library/", "/System/iOSSupport/"]
            .iter()
            .any(|directory| path.starts_with_str(directory))
            || path.starts_with(b"/usr/lib/") && path.ends_with(b".dylib")
    }
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// The ways in which requests and logs point into a binary. An address of a running process becomes
/// one of these through its `AddressSpace`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// A link-time address.
    Linked(u64),
    FileOffset(u64),
    InSection {
        name: Bytes,
        offset: u64,
    },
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
    /// As `perf script` prints it: an offset into the file or a run-time address, by perf's version.
    Printed(Box<PrintedAddress>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PrintedAddress {
    pub address: u64,
    /// The offset into the file that a mapping gives it, if it is a run-time address.
    pub mapped_offset: Option<u64>,
    pub evidence: Evidence,
}

/// What else perf's text says about an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Evidence {
    /// perf's name for the function, and the distance from its start.
    Symbol { name: String, offset: Option<u64> },
    /// The other frames show that it is a run-time address.
    RunTime,
    /// The frames of its file reach at least from one address to the other.
    Extent { lowest: u64, highest: u64 },
}

impl Default for Place {
    fn default() -> Self {
        Self::Linked(0)
    }
}

/// What else a log says about a symbol. It picks among namesakes and shows up another build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SymbolCheck {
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
            | Self::InSection { offset, .. }
            | Self::FromBase(offset)
            | Self::InCode { offset, .. } => write!(f, "{offset:#x}"),
            Self::Symbol { name, offset, .. } => write!(f, "{name}+{offset:#x}"),
            Self::Printed(printed) => match (printed.mapped_offset, &printed.evidence) {
                (None, Evidence::Symbol { name, offset: Some(offset) })
                    if printed.address >> 32 != 0 =>
                {
                    write!(f, "{name}+{offset:#x}")
                }
                (mapped, _) => write!(f, "{:#x}", mapped.unwrap_or(printed.address)),
            },
        }
    }
}

/// How an address relates to the instruction that its frame is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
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
pub(crate) struct Site {
    pub image: Image,
    pub place: Place,
    pub role: Role,
}

impl Site {
    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let name = match &self.place {
            Place::Symbol { name, .. } => name.len(),
            Place::Printed(printed) => match &printed.evidence {
                Evidence::Symbol { name, .. } => size_of::<PrintedAddress>() + name.len(),
                _ => size_of::<PrintedAddress>(),
            },
            _ => 0,
        };
        size_of::<Self>() + self.image.path.len() + self.image.build_id.len() + name
    }
}
