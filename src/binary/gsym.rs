//! A GSYM file given in place of the binary that it describes.

use std::path::Path;

use bytes::Bytes;

use super::{Binary, Container, Contents, Format, RawSymbol, Section, SectionKind};
use crate::format::gsym::Reader;
use crate::model::error::Result;

pub(super) fn parse(path: &Path, contents: Contents) -> Result<Binary> {
    let reader = Reader::parse(contents.bytes().clone())?;
    // The file does not say where the sections were, so one stands for all the code.
    let code = reader.record_count().checked_sub(1).map(|last| {
        let start = reader.address(0);
        let size = reader.record(last).map_or(0, |record| record.size).max(1);
        Section {
            name: ".text".into(),
            kind: SectionKind::Code,
            address: start,
            stated_address: start,
            size: reader.address(last).saturating_sub(start).saturating_add(size.into()),
            ..Section::default()
        }
    });
    Ok(Binary {
        path: path.to_owned(),
        format: Format::GSYM,
        architecture: object::Architecture::Unknown,
        endian: reader.header().encoding.endian,
        address_size: 8,
        base_address: reader.header().base_address,
        build_id: Bytes::copy_from_slice(reader.uuid()),
        is_relocatable: false,
        sections: code.into_iter().collect(),
        segments: Vec::new(),
        container: Box::new(NoSymbols),
        contents,
    })
}

/// Its symbols have become records.
struct NoSymbols;

impl Container for NoSymbols {
    fn symbol_names(&self) -> Bytes {
        Bytes::new()
    }

    fn has_full_symbols(&self) -> bool {
        false
    }

    fn for_each_symbol(&self, _: &Binary, _: &mut dyn FnMut(RawSymbol)) -> Result<()> {
        Ok(())
    }
}
