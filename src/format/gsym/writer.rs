//! Builds a file, laid out as LLVM lays it out.

use std::io::Write;
use std::ops::Range;

use super::encoding::{Encoder, Encoding, Version};
use super::header::{self, part};
use super::record::{Record, RecordView};
use super::tables::{Importer, Tables};
use crate::model::error::{Cause, Result};

/// Each record starts at a multiple of this.
const RECORD_ALIGNMENT: usize = 4;

/// A record that a [`Writer`] holds as bytes, a tenth of its decoded size.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub start: u64,
    pub size: u32,
    bytes: Range<usize>,
}

/// A file in the making.
pub(crate) struct Writer {
    encoding: Encoding,
    base_address: Option<u64>,
    uuid: Vec<u8>,
    /// Strings may be added until the file is written, whether or not a record uses them.
    pub tables: Tables,
    encoded: Vec<u8>,
    /// The address table, in order.
    records: Vec<Stored>,
}

impl Writer {
    /// Without a `base_address`, the first record's start is the base.
    pub fn new(encoding: Encoding, base_address: Option<u64>, uuid: &[u8]) -> Result<Self> {
        if encoding.version == Version::One && uuid.len() > header::V1_UUID_SIZE {
            return Err(Cause::Limit(format!(
                "the build ID has {} bytes, and GSYM version 1 holds {}; version 2 has no such limit",
                uuid.len(),
                header::V1_UUID_SIZE
            )));
        }
        Ok(Self {
            encoding,
            base_address,
            uuid: uuid.to_vec(),
            tables: Tables::default(),
            encoded: Vec::new(),
            records: Vec::new(),
        })
    }

    /// Encodes a record that refers to [`Self::tables`]. It is written only if it is then pushed.
    pub fn store(&mut self, record: &Record) -> Stored {
        let at = self.encoded.len();
        record.write(&mut Encoder { bytes: &mut self.encoded, encoding: self.encoding });
        Stored { start: record.start, size: record.size, bytes: at..self.encoded.len() }
    }

    pub fn load(&self, stored: &Stored) -> Result<Record> {
        RecordView::parse(&self.encoded[stored.bytes.clone()], self.encoding, stored.start)
            .and_then(|view| view.decode())
            .map_err(Cause::damaged)
    }

    /// Appends to the address table, which must ascend.
    pub fn push(&mut self, stored: Stored) {
        assert!(self.records.last().is_none_or(|last| last.start <= stored.start));
        self.records.push(stored);
    }

    /// The address table.
    pub fn records(&self) -> &[Stored] {
        &self.records
    }

    /// Where the string table will lie in the file.
    pub fn string_table_range(&self) -> Range<usize> {
        let strings = Layout::new(self).strings;
        strings.start as usize..strings.end as usize
    }

    /// Writes the file, and returns its length. Nothing is written if it would pass a limit.
    pub fn write(&self, out: &mut impl Write) -> Result<u64> {
        if self.records.is_empty() {
            return Err(Cause::Unsuitable("no functions to encode".into()));
        }
        self.write_even_if_empty(out)
    }

    /// An index may have lines without any function.
    pub fn write_even_if_empty(&self, out: &mut impl Write) -> Result<u64> {
        let mut head = Vec::new();
        let mut output = Encoder { bytes: &mut head, encoding: self.encoding };
        let length = self.write_head(&mut output)?;
        out.write_all(&head)?;
        out.write_all(&self.tables.strings)?;
        let mut at = head.len() + self.tables.strings.len();
        for record in &self.records {
            let padding = at.next_multiple_of(RECORD_ALIGNMENT) - at;
            out.write_all(&[0; RECORD_ALIGNMENT][..padding])?;
            out.write_all(&self.encoded[record.bytes.clone()])?;
            at += padding + record.bytes.len();
        }
        Ok(length)
    }

    /// Writes all that comes before the string table, and returns the length of the file.
    fn write_head(&self, out: &mut Encoder<'_>) -> Result<u64> {
        let layout = Layout::new(self);
        layout.check_limits(self.encoding.version, self.records.len())?;
        out.u32(header::MAGIC);
        out.uint(self.encoding.version as u64, 2);
        out.u8(layout.address_size as u8);
        let is_v1 = self.encoding.version == Version::One;
        out.u8(if is_v1 { self.uuid.len() as u8 } else { 0 });
        out.uint(self.base(), 8);
        out.u32(self.records.len() as u32);
        if is_v1 {
            out.u32(layout.strings.start as u32);
            out.u32(self.tables.strings.len() as u32);
        } else {
            for (kind, range) in layout.directory() {
                out.u32(kind);
                out.uint(range.start, 8);
                out.uint(range.end - range.start, 8);
            }
        }
        out.bytes.extend_from_slice(&self.uuid);

        out.bytes.resize(layout.addresses.start as usize, 0);
        for record in &self.records {
            out.uint(record.start - self.base(), layout.address_size);
        }
        out.align(self.encoding.offset_size());
        let mut offset = if is_v1 { layout.records.start } else { 0 };
        for record in &self.records {
            out.offset(offset);
            offset += record.bytes.len().next_multiple_of(RECORD_ALIGNMENT) as u64;
        }
        out.u32(self.tables.files.len() as u32);
        for &(directory, name) in &self.tables.files {
            out.offset(directory);
            out.offset(name);
        }
        Ok(layout.records.end)
    }

    /// Never above the first record, as the address table has no sign.
    fn base(&self) -> u64 {
        let first = self.records.first().map(|record| record.start);
        self.base_address.into_iter().chain(first).min().unwrap_or(0)
    }

    /// The fewest bytes that hold every entry of the address table.
    fn address_size(&self) -> usize {
        match self.records.last().map_or(0, |last| last.start - self.base()) {
            0..=0xff => 1,
            0x100..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            _ => 8,
        }
    }

    /// Splits the file into complete files, and calls `visit` with each in turn. A segment takes
    /// records until it reaches `size` bytes, so its last record can carry it past that.
    pub fn segments(&self, size: u64, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let mut rest = self.records.iter().peekable();
        loop {
            let mut segment = Self::new(self.encoding, self.base_address, &self.uuid)?;
            if segment.table_size() >= size {
                return Err(Cause::Unsuitable(format!(
                    "a segment size of {size} is too small to fit any function; specify a larger value"
                )));
            }
            let mut importer = Importer::new(&self.tables);
            let mut record_size = 0;
            while let Some(stored) = rest.next_if(|_| segment.table_size() + record_size < size) {
                let mut record = self.load(stored)?;
                importer.import(&mut record, &mut segment.tables);
                let stored = segment.store(&record);
                record_size += stored.bytes.len().next_multiple_of(RECORD_ALIGNMENT) as u64;
                segment.push(stored);
            }
            visit(&segment)?;
            if rest.peek().is_none() {
                return Ok(());
            }
        }
    }

    /// The bytes before the records, counted as llvm-gsymutil does so that segments end where its do.
    fn table_size(&self) -> u64 {
        let offset_size = self.encoding.offset_size();
        let per_record = self.address_size() + offset_size;
        let files = self.tables.files.len() * 2 * offset_size;
        (header::V1_SIZE + self.records.len() * per_record + files + self.tables.strings.len())
            as u64
    }
}

/// Where each part of a file will lie.
struct Layout {
    address_size: usize,
    uuid: Range<u64>,
    addresses: Range<u64>,
    record_offsets: Range<u64>,
    files: Range<u64>,
    strings: Range<u64>,
    records: Range<u64>,
}

impl Layout {
    fn new(writer: &Writer) -> Self {
        let (address_size, offset_size) = (writer.address_size(), writer.encoding.offset_size());
        let count = writer.records.len();
        // Five parts, the UUID if there is one, and the entry that ends the directory.
        let entries = 6 + usize::from(!writer.uuid.is_empty());
        let (header_size, uuid_size) = match writer.encoding.version {
            Version::One => (header::V1_SIZE, 0),
            Version::Two => {
                (header::V2_SIZE + entries * header::DIRECTORY_ENTRY_SIZE, writer.uuid.len())
            }
        };
        let record_size = writer.records.iter().fold(0_usize, |end, record| {
            end.next_multiple_of(RECORD_ALIGNMENT) + record.bytes.len()
        });
        let mut end = header_size as u64;
        let mut place = |alignment: usize, size: usize| {
            let start = end.next_multiple_of(alignment as u64);
            end = start + size as u64;
            start..end
        };
        Self {
            address_size,
            uuid: place(1, uuid_size),
            addresses: place(address_size, count * address_size),
            record_offsets: place(offset_size, count * offset_size),
            files: place(4, 4 + writer.tables.files.len() * 2 * offset_size),
            strings: place(1, writer.tables.strings.len()),
            records: place(RECORD_ALIGNMENT, record_size),
        }
    }

    fn check_limits(&self, version: Version, record_count: usize) -> Result<()> {
        let limit = u64::from(u32::MAX);
        if version == Version::One && self.records.end > limit {
            return Err(Cause::Limit(format!(
                "the file would have {} bytes, and GSYM version 1 is limited to 4 GiB; \
                 write version 2, or segments",
                self.records.end
            )));
        }
        if record_count as u64 > limit {
            return Err(Cause::Limit(format!("a GSYM file is limited to {limit} functions")));
        }
        Ok(())
    }

    /// The entries of a version 2 directory, with the one that ends it.
    fn directory(&self) -> impl Iterator<Item = (u32, &Range<u64>)> {
        [
            (part::UUID, &self.uuid),
            (part::ADDRESSES, &self.addresses),
            (part::RECORD_OFFSETS, &self.record_offsets),
            (part::FILES, &self.files),
            (part::STRINGS, &self.strings),
            (part::RECORDS, &self.records),
        ]
        .into_iter()
        .filter(|(_, range)| !range.is_empty())
        .chain([(0, &(0..0))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_refuses_a_file_past_4_gib_and_writes_nothing() {
        let encoding = Encoding { version: Version::One, endian: gimli::RunTimeEndian::Little };
        let mut writer = Writer::new(encoding, None, &[]).unwrap();
        for start in 0..4 {
            writer.push(Stored { start, size: 1, bytes: 0..1 << 30 });
        }
        let mut out = Vec::new();
        let error = writer.write(&mut out).unwrap_err();
        assert!(error.to_string().contains("limited to 4 GiB"), "{error}");
        assert!(out.is_empty());
    }
}
