//! The layout of Go's function table (`pclntab`), in each of its four versions.
//!
//! A header locates a sorted list of function entries and offsets. Each offset leads to a record
//! with the function's name and the offsets of its run-length tables, which give a file, a line and
//! an inlined call for each instruction. The inlined calls themselves lie outside the table: since
//! Go 1.18 they are found through the run time's `moduledata`, as is the start of the code.
//!
//! Specification: `runtime/symtab.go` and `runtime/runtime2.go` in each Go release.

use gimli::{EndianSlice, LittleEndian, Reader};

use super::image::{GoImage, element};
use crate::binary::string_at;
use crate::model::error::{Cause, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TableVersion {
    Go1_2,
    Go1_16,
    Go1_18,
    Go1_20,
}

pub(super) const VERSIONS: [(u32, TableVersion); 4] = [
    (0xffff_fffb, TableVersion::Go1_2),
    (0xffff_fffa, TableVersion::Go1_16),
    (0xffff_fff0, TableVersion::Go1_18),
    (0xffff_fff1, TableVersion::Go1_20),
];

/// Positions in `moduledata`, in words.
const MODULE_NAMES: u64 = 1;
const MODULE_FUNCTIONS_1_2: u64 = 3;
const MODULE_END_OF_CODE: u64 = 21;
const MODULE_TEXT: u64 = 22;
const MODULE_FUNCTION_DATA_1_18: u64 = 38;
const MODULE_FUNCTION_DATA_1_20: u64 = 40;

/// Which of a function's extra run-length tables gives the inlined call.
const INLINE_INDEX_TABLE: u64 = 2;

/// The addresses of a table's parts.
#[derive(Clone, Copy)]
pub(super) struct FunctionTable {
    version: TableVersion,
    /// The unit in which the run-length tables count bytes of code.
    quantum: u64,
    pub function_count: u64,
    functions: u64,
    /// What the offsets in `functions` are relative to.
    records: u64,
    names: u64,
    /// For each unit's file numbers, offsets into `file_names`.
    unit_files: u64,
    file_names: u64,
    runs: u64,
    /// What function entries are relative to, from Go 1.18.
    text: u64,
    /// What the references to inlined calls are relative to. `None` if they cannot be found.
    pub function_data: Option<u64>,
}

/// A function's record.
pub(super) struct FunctionRecord {
    pub entry: u64,
    pub name: u32,
    pub start_line: u32,
    pub frame_sizes: u32,
    pub files: u32,
    pub lines: u32,
    pub inline_indexes: u32,
    first_file: u32,
    inlined_calls: Option<u64>,
}

pub(super) struct InlineTreeEntry {
    pub name: u32,
    pub start_line: u32,
    /// An instruction whose line is that of the call, as an offset from the function's entry.
    pub caller: u32,
}

impl FunctionTable {
    /// `module_sections` are the addresses of the sections that may hold `moduledata`.
    pub fn parse(image: &GoImage, address: u64, module_sections: &[u64]) -> Result<Self> {
        let mut table = Self::parse_header(image, address)
            .ok_or_else(|| Cause::damaged("unknown or damaged header"))?;
        if table.version >= TableVersion::Go1_18 {
            table.read_module(image, address, module_sections)?;
        }
        let end = table.entry(image, table.function_count);
        match (table.entry(image, 0), table.record(image, 0)) {
            (Some(first), Some(record)) if record.entry == first && Some(first) < end => Ok(table),
            _ => Err(Cause::damaged("the list of functions is damaged")),
        }
    }

    /// The address of the header that the run time uses. Searching for a header's bytes would also
    /// find the table of another Go program that this one embeds.
    pub fn find_header(image: &GoImage, module_sections: &[u64]) -> Option<u64> {
        let mut pointers = module_sections.iter().flat_map(|&section| image.pointers(section));
        pointers.find_map(|(place, target)| {
            Self::parse_header(image, target)?.has_module_at(image, place).then_some(target)
        })
    }

    /// Whether the pointer to the header at `place` is the first field of `moduledata`.
    fn has_module_at(&self, image: &GoImage, place: u64) -> bool {
        match self.version {
            TableVersion::Go1_2 => {
                image.pointer(place, MODULE_FUNCTIONS_1_2) == Some(self.functions)
            }
            _ => image.pointer(place, MODULE_NAMES) == Some(self.names),
        }
    }

    fn parse_header(image: &GoImage, address: u64) -> Option<Self> {
        let magic = image.u32(address, 0)?;
        let version = VERSIONS.iter().find(|(known, _)| *known == magic)?.1;
        let [_, _, _, _, 0, 0, quantum @ (1 | 2 | 4), pointer_size @ (4 | 8), ..] =
            *image.bytes(address)?
        else {
            return None;
        };
        let words =
            address.checked_add(8).filter(|_| u64::from(pointer_size) == image.pointer_size)?;
        // Each function has at least 8 bytes in the list.
        let room = image.bytes(address)?.len() as u64 / 8;
        let function_count =
            image.word(words, 0).filter(|&count| count <= room.min(u32::MAX.into()))?;
        let part = |index: u64| match version {
            TableVersion::Go1_2 => Some(address),
            TableVersion::Go1_16 => address.checked_add(image.word(words, 2 + index)?),
            _ => address.checked_add(image.word(words, 3 + index)?),
        };
        let mut table = Self {
            version,
            quantum: quantum.into(),
            function_count,
            names: part(0)?,
            unit_files: part(1)?,
            file_names: part(2)?,
            runs: part(3)?,
            functions: part(4)?,
            records: part(4)?,
            text: if version >= TableVersion::Go1_18 { image.pointer(words, 2)? } else { 0 },
            function_data: (version < TableVersion::Go1_18).then_some(0),
        };
        if version == TableVersion::Go1_2 {
            table.functions = element(words, 1, image.pointer_size)?;
            let after_functions =
                element(table.functions, 2 * function_count + 1, image.pointer_size)?;
            table.unit_files = address.checked_add(image.u32(after_functions, 0)?.into())?;
        }
        Some(table)
    }

    /// With cgo, C code comes first in `.text`, so the section's address will not do for `text`.
    fn read_module(&mut self, image: &GoImage, address: u64, sections: &[u64]) -> Result<()> {
        let mut pointers = sections.iter().flat_map(|&section| image.pointers(section));
        let Some((module, _)) =
            pointers.find(|&(place, target)| target == address && self.has_module_at(image, place))
        else {
            return if self.text == 0 {
                Err(Cause::damaged("no module data says where the code starts"))
            } else {
                Ok(())
            };
        };
        let field = |index| image.pointer(module, index);
        self.function_data = match self.version {
            TableVersion::Go1_18 => field(MODULE_FUNCTION_DATA_1_18),
            _ if self.text != 0 => field(MODULE_FUNCTION_DATA_1_20),
            // Go 1.26 dropped `text` from the header and moved the data into the table, after the
            // records. No earlier field points there, which holds as releases insert fields.
            _ => (MODULE_FUNCTION_DATA_1_20..MODULE_FUNCTION_DATA_1_20 + 8).filter_map(field).find(
                |&data| {
                    let rest = image.bytes(self.records).unwrap_or_default();
                    data.checked_sub(self.records).is_some_and(|offset| offset < rest.len() as u64)
                },
            ),
        };
        self.text = field(MODULE_TEXT).unwrap_or(self.text);
        if self.entry(image, self.function_count) != field(MODULE_END_OF_CODE) {
            return Err(Cause::Unsuitable("the linker has moved parts of the code apart".into()));
        }
        Ok(())
    }

    pub fn version(&self) -> TableVersion {
        self.version
    }

    /// Where function `index` starts. One past the last is where the code ends.
    pub fn entry(&self, image: &GoImage, index: u64) -> Option<u64> {
        self.read_entry(image, self.functions, 2 * index)
    }

    fn read_entry(&self, image: &GoImage, array: u64, index: u64) -> Option<u64> {
        if self.version >= TableVersion::Go1_18 {
            self.text.checked_add(image.u32(array, index)?.into())
        } else {
            image.pointer(array, index)
        }
    }

    pub fn record(&self, image: &GoImage, index: u64) -> Option<FunctionRecord> {
        let (offset, entry_size) = match self.version >= TableVersion::Go1_18 {
            true => (image.u32(self.functions, 2 * index + 1)?.into(), 4),
            false => (image.word(self.functions, 2 * index + 1)?, image.pointer_size),
        };
        let start = self.records.checked_add(offset)?;
        let fields = start.checked_add(entry_size)?;
        let field = |index| image.u32(fields, index);
        let field_count = match self.version {
            TableVersion::Go1_2 => 8,
            TableVersion::Go1_16 | TableVersion::Go1_18 => 9,
            TableVersion::Go1_20 => 10,
        };
        // The fields end with a byte that counts the data references. The offsets of the extra
        // run-length tables follow, and then those references.
        let table_count = u64::from(field(6)?);
        let data_count = u64::from(*image.bytes(fields)?.get(4 * field_count as usize - 1)?);
        let inlined_calls =
            self.inlined_calls(image, element(fields, field_count + table_count, 4)?, data_count);
        let has_inlines = inlined_calls.is_some() && table_count > INLINE_INDEX_TABLE;
        Some(FunctionRecord {
            entry: self.read_entry(image, start, 0)?,
            name: field(0)?,
            frame_sizes: field(3)?,
            files: field(4)?,
            lines: field(5)?,
            first_file: if self.version >= TableVersion::Go1_16 { field(7)? } else { 0 },
            start_line: if self.version >= TableVersion::Go1_20 { field(8)? } else { 0 },
            inline_indexes: if has_inlines { field(field_count + INLINE_INDEX_TABLE)? } else { 0 },
            inlined_calls,
        })
    }

    fn inlined_calls(&self, image: &GoImage, references: u64, count: u64) -> Option<u64> {
        let index = Some(if self.version == TableVersion::Go1_2 { 4 } else { 3 })
            .filter(|&index| index < count)?;
        let base = self.function_data?;
        if self.version >= TableVersion::Go1_18 {
            base.checked_add(
                image.u32(references, index).filter(|&offset| offset != u32::MAX)?.into(),
            )
        } else {
            image
                .pointer(references.checked_next_multiple_of(image.pointer_size)?, index)
                .filter(|&calls| calls != 0)
        }
    }

    pub fn inlined_call(
        &self,
        image: &GoImage,
        record: &FunctionRecord,
        index: u32,
    ) -> Option<InlineTreeEntry> {
        let (size, name) = if self.version >= TableVersion::Go1_20 { (16, 1) } else { (20, 3) };
        let call = element(record.inlined_calls?, index.into(), size)?;
        Some(InlineTreeEntry {
            name: image.u32(call, name)?,
            caller: image.u32(call, name + 1)?,
            start_line: if self.version >= TableVersion::Go1_20 { image.u32(call, 3)? } else { 0 },
        })
    }

    pub fn name<'a>(&self, image: &'a GoImage, offset: u32) -> &'a [u8] {
        string_at(image.bytes(self.names).unwrap_or_default(), offset as usize)
    }

    pub fn file<'a>(
        &self,
        image: &'a GoImage,
        record: &FunctionRecord,
        number: u32,
    ) -> Option<&'a [u8]> {
        let offset =
            image.u32(self.unit_files, u64::from(record.first_file) + u64::from(number))?;
        Some(string_at(image.bytes(self.file_names)?, offset as usize))
    }

    /// The runs of the table at `offset`, each as where it ends (from the function's entry) and its
    /// value. A run is a zigzag change of the value, which starts at -1, and a length.
    pub fn runs(&self, image: &GoImage, offset: u32) -> impl Iterator<Item = (u64, i32)> {
        let bytes = element(self.runs, offset.into(), 1)
            .filter(|_| offset != 0)
            .and_then(|start| image.bytes(start));
        let mut bytes = EndianSlice::new(bytes.unwrap_or_default(), LittleEndian);
        let (mut end, mut value, quantum) = (0u64, -1i32, self.quantum);
        std::iter::from_fn(move || {
            let change =
                bytes.read_uleb128().ok().filter(|&change| change != 0 || end == 0)? as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = element(end, bytes.read_uleb128().ok()?, quantum)?;
            Some((end, value))
        })
    }
}
