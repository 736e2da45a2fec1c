//! The messages of pprof's `profile.proto`, with every field:
//! <https://github.com/google/pprof/blob/main/proto/profile.proto>.
//!
//! A field of type `i64` that names something is a position in the string table.

/// `Profile`, without its samples (field 2), which [`super::Pprof`] keeps encoded.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ProfileMessage {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueTypeMessage>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<MappingMessage>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<LocationMessage>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<FunctionMessage>,
    /// Go writes whatever bytes a label or a path has, so these need not be UTF-8.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, tag = "7")]
    pub drop_frames: i64,
    #[prost(int64, tag = "8")]
    pub keep_frames: i64,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueTypeMessage>,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
    #[prost(int64, tag = "15")]
    pub doc_url: i64,
}

pub(super) const SAMPLE_FIELD: u32 = 2;
pub(super) const LAST_FIELD: u32 = 15;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct ValueTypeMessage {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SampleMessage {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_ids: Vec<u64>,
    /// One for each sample type.
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<LabelMessage>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct LabelMessage {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub text: i64,
    #[prost(int64, tag = "3")]
    pub number: i64,
    #[prost(int64, tag = "4")]
    pub unit: i64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct MappingMessage {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    /// In hexadecimal.
    #[prost(int64, tag = "6")]
    pub build_id: i64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct LocationMessage {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// 0 if it lies in no mapping.
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    /// A caller's lies within its call instruction.
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// The inline chain, innermost first.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<LineMessage>,
    /// Several functions share the code.
    #[prost(bool, tag = "5")]
    pub is_folded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub(crate) struct LineMessage {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
    #[prost(int64, tag = "3")]
    pub column: i64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct FunctionMessage {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    /// The name as the linker knows it.
    #[prost(int64, tag = "3")]
    pub system_name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
    #[prost(int64, tag = "5")]
    pub start_line: i64,
}

impl MappingMessage {
    /// For a file whose addresses are of no one kind, so that no tool should look them up.
    pub fn unplaced() -> Self {
        Self { memory_limit: u64::MAX, has_functions: true, ..Self::default() }
    }

    pub fn is_unplaced(&self) -> bool {
        (self.memory_start, self.memory_limit, self.has_functions) == (0, u64::MAX, true)
    }

    /// Some writers give link-time addresses, and a mapping only to name their file.
    pub fn has_linked_addresses(&self) -> bool {
        matches!((self.memory_start, self.memory_limit, self.file_offset), (0, 0 | u64::MAX, 0))
    }
}
