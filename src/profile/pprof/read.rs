//! Reads pprof's protocol buffer a field at a time, so that what is no profile, or too large a
//! one, is refused before it is in memory.

use std::io::{self, BufRead, Read};

use foldhash::HashMap;
use prost::Message;
use prost::encoding::{self, WireType};

use super::messages::{LAST_FIELD, SAMPLE_FIELD};
use super::{Pprof, decode_samples};
use crate::model::error::{Cause, Result};
use crate::profile::limits;

impl Pprof {
    pub fn read(input: &mut dyn BufRead) -> Result<Self> {
        let mut profile = Self::default();
        let (mut field, mut size, mut lines) = (Vec::new(), 0, 0);
        while !input.fill_buf().map_err(describe)?.is_empty() {
            let tables = &mut profile.tables;
            let locations = tables.locations.len();
            match read_field(input, &mut field)? {
                (SAMPLE_FIELD, WireType::LengthDelimited) => profile.samples.extend(&field),
                (SAMPLE_FIELD, _) => return Err(no_profile("a sample is not a message")),
                (..=LAST_FIELD, _) => tables.merge(&field[..]).map_err(no_profile)?,
                _ => profile.unknown.extend(&field),
            }
            size += field.len() as u64;
            lines += tables.locations.get(locations).map_or(0, |location| location.lines.len());
            let entries = lines
                + tables.sample_types.len()
                + tables.mappings.len()
                + tables.locations.len()
                + tables.functions.len()
                + tables.strings.len()
                + tables.comments.len();
            if size > limits::PPROF_SIZE || entries > limits::PPROF_ENTRIES {
                return Err(Cause::Limit(format!(
                    "it is past the limit for a pprof profile, of {} MiB and {} entries",
                    limits::PPROF_SIZE >> 20,
                    limits::PPROF_ENTRIES
                )));
            }
        }
        if profile.tables.strings.first().is_none_or(|first| !first.is_empty()) {
            return Err(no_profile("it has no string table"));
        }
        if profile.samples.is_empty() || profile.tables.sample_types.is_empty() {
            return Err(Cause::Unsuitable("the profile has no samples".into()));
        }
        profile.renumber().map_err(|cause| cause.within("a damaged pprof profile"))?;
        Ok(profile)
    }

    /// Checks every reference, and numbers each table from 1, as nearly all writers have done.
    fn renumber(&mut self) -> Result<()> {
        let tables = &mut self.tables;
        let mappings = NewIds::assign("mapping", tables.mappings.iter_mut().map(|it| &mut it.id))?;
        let functions =
            NewIds::assign("function", tables.functions.iter_mut().map(|it| &mut it.id))?;
        let locations =
            NewIds::assign("location", tables.locations.iter_mut().map(|it| &mut it.id))?;
        for location in &mut tables.locations {
            // pprof, too, takes a mapping that is not there for none.
            location.mapping_id = mappings.find(location.mapping_id).unwrap_or(0);
            for line in &mut location.lines {
                line.function_id = functions.find(line.function_id)?;
            }
        }

        let (types, mut fault) = (tables.sample_types.len(), None);
        let checked = decode_samples(&self.samples, |sample| {
            if sample.values.len() != types {
                let values = sample.values.len();
                fault = Some(Cause::damaged(format!("a sample has {values} values, not {types}")));
            }
            let missing = sample.location_ids.iter().find_map(|&id| locations.find(id).err());
            fault = fault.take().or(missing);
        });
        checked.map_err(Cause::damaged)?;
        fault.map_or(Ok(()), Err)?;
        if !locations.changed.is_empty() {
            self.change_samples(|_, sample| {
                for id in &mut sample.location_ids {
                    *id = locations.find(*id).expect("the samples were checked");
                }
            });
        }
        Ok(())
    }
}

/// The IDs of one table's entries, by those that they had in the file.
struct NewIds {
    table: &'static str,
    count: u64,
    /// Empty if all are as they were.
    changed: HashMap<u64, u64>,
}

impl NewIds {
    fn assign<'a>(table: &'static str, ids: impl Iterator<Item = &'a mut u64>) -> Result<Self> {
        let old: Vec<_> = ids.zip(1..).map(|(id, new)| std::mem::replace(id, new)).collect();
        let count = old.len() as u64;
        let mut changed = HashMap::default();
        if !old.iter().copied().eq(1..=count) {
            for (old, new) in old.into_iter().zip(1..) {
                if old == 0 || changed.insert(old, new).is_some() {
                    return Err(Cause::damaged(format!("a {table} cannot have the ID {old}")));
                }
            }
        }
        Ok(Self { table, count, changed })
    }

    fn find(&self, old: u64) -> Result<u64> {
        let new = match self.changed.is_empty() {
            true => (1..=self.count).contains(&old).then_some(old),
            false => self.changed.get(&old).copied(),
        };
        new.ok_or_else(|| Cause::damaged(format!("there is no {} {old}", self.table)))
    }
}

/// Puts the bytes of the next field, with its key, in `field`.
fn read_field(input: &mut dyn BufRead, field: &mut Vec<u8>) -> Result<(u32, WireType)> {
    field.clear();
    read_varint(input, field)?;
    let (number, wire_type) = encoding::decode_key(&mut &field[..]).map_err(no_profile)?;
    let length = match wire_type {
        WireType::Varint => read_varint(input, field).map(|_| 0)?,
        WireType::LengthDelimited => read_varint(input, field)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::StartGroup | WireType::EndGroup => return Err(no_profile("it has a group")),
    };
    if length > limits::ITEM_SIZE as u64 {
        let limit = limits::ITEM_SIZE >> 20;
        return Err(no_profile(format!("it has a field past the limit of {limit} MiB")));
    }
    let start = field.len();
    field.resize(start + length as usize, 0);
    input.read_exact(&mut field[start..]).map_err(describe)?;
    Ok((number, wire_type))
}

/// Appends its bytes to `field`.
fn read_varint(input: &mut dyn BufRead, field: &mut Vec<u8>) -> Result<u64> {
    let start = field.len();
    for byte in input.bytes().take(10) {
        let byte = byte.map_err(describe)?;
        field.push(byte);
        if byte < 0x80 {
            return encoding::decode_varint(&mut &field[start..]).map_err(no_profile);
        }
    }
    Err(no_profile("it is cut off, or has a number without an end"))
}

fn describe(error: io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => no_profile("it is cut off"),
        _ => error.into(),
    }
}

fn no_profile(reason: impl std::fmt::Display) -> Cause {
    Cause::Unsuitable(format!("not a profile of perf's, nor a whole one of pprof's: {reason}"))
}
