//! How numbers are stored, and what can be wrong with a record.

use gimli::{EndianSlice, Endianity, Reader as _, RunTimeEndian};

use crate::format::cursor::Leb128;

use crate::runtime::limits;

/// Bytes being read. Nothing inside a record is aligned.
pub(super) type Input<'a> = EndianSlice<'a, RunTimeEndian>;

/// The version of the format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Version {
    /// 32-bit offsets. Every reader knows this one.
    #[default]
    One = 1,
    /// 64-bit offsets and a UUID of any length. LLVM reads it from release 23 on.
    Two = 2,
}

/// What a file's header says about the bytes of its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub version: Version,
    /// The target's byte order.
    pub endian: RunTimeEndian,
}

impl Encoding {
    /// Bytes in the offset of a string or of a record.
    pub fn offset_size(self) -> usize {
        match self.version {
            Version::One => 4,
            Version::Two => 8,
        }
    }

    pub(super) fn input(self, bytes: &[u8]) -> Input<'_> {
        Input::new(bytes, self.endian)
    }

    #[inline]
    pub(super) fn read_offset(self, input: &mut Input<'_>) -> Result<u64, Fault> {
        Ok(match self.version {
            Version::One => input.read_u32()?.into(),
            Version::Two => input.read_u64()?,
        })
    }
}

/// A buffer being appended to.
pub(super) struct Encoder<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub encoding: Encoding,
}

impl Encoder<'_> {
    pub fn u8(&mut self, value: u8) {
        self.bytes.push(value);
    }

    /// The low `size` bytes of `value`.
    #[inline]
    pub fn uint(&mut self, value: u64, size: usize) {
        if self.encoding.endian.is_big_endian() {
            self.bytes.extend_from_slice(&value.to_be_bytes()[8 - size..]);
        } else {
            self.bytes.extend_from_slice(&value.to_le_bytes()[..size]);
        }
    }

    pub fn u32(&mut self, value: u32) {
        self.uint(value.into(), 4);
    }

    pub fn offset(&mut self, value: u64) {
        self.uint(value, self.encoding.offset_size());
    }

    #[inline]
    pub fn uleb(&mut self, value: u64) {
        self.bytes.uleb(value);
    }

    pub fn sleb(&mut self, value: i64) {
        self.bytes.sleb(value);
    }

    /// Pads with zeros to a multiple of `alignment`.
    pub fn align(&mut self, alignment: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
    }

    /// Writes what `payload` writes, after its 32-bit length.
    pub fn with_length(&mut self, payload: impl FnOnce(&mut Self)) {
        let at = self.bytes.len();
        self.u32(0);
        payload(self);
        let length = self.bytes.len() - at - 4;
        self.encoding.endian.write_u32(&mut self.bytes[at..], length as u32);
    }
}

/// Why a look-up has no answer. The texts are llvm-gsymutil's, where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NoRecord(u64),
    NoRow(u64),
    Truncated,
    NoName,
    NoFile(u32),
    UnknownChunk { offset: usize, kind: u32 },
    EmptyLineRange,
    TooDeep,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoRecord(address) => write!(f, "address {address:#x} is not in GSYM"),
            Self::NoRow(address) => write!(f, "address {address:#x} is not in the line table"),
            Self::Truncated => f.write_str("FunctionInfo data is truncated"),
            Self::NoName => f.write_str("0x00000004: invalid FunctionInfo Name value 0x00000000"),
            Self::NoFile(index) => write!(f, "failed to extract file[{index}]"),
            Self::UnknownChunk { offset, kind } => {
                write!(f, "{offset:#010x}: unsupported InfoType {kind}")
            }
            Self::EmptyLineRange => f.write_str("the line table's range of line steps is empty"),
            Self::TooDeep => {
                let limit = limits::INLINE_DEPTH;
                write!(f, "inlined calls are nested deeper than the limit of {limit}")
            }
        }
    }
}

impl std::error::Error for Fault {}

impl From<gimli::Error> for Fault {
    fn from(_: gimli::Error) -> Self {
        Self::Truncated
    }
}
