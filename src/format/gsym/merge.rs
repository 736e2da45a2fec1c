//! Joins the records of functions that share their code into one.
//!
//! lld erases the addresses of a function that it folds away, so its record may arrive with parts
//! that have no place yet. Identical code has its calls in identical places, so those are taken
//! from another function of the group where the two have the same shape, and dropped otherwise.

use foldhash::{HashMap, HashSet};

use super::inlines::InlineNode;
use super::record::Record;
use super::tables::Tables;

/// The return offset of a call whose address was erased. No call returns to its function's start.
pub(crate) const UNPLACED: u64 = 0;

/// A group can have thousands of members, and a few models cover the shapes that occur.
const MODELS: usize = 32;

impl Record {
    /// Whether [`merge`] has yet to place or drop some of its parts.
    pub fn is_unplaced(&self) -> bool {
        self.has_unplaced_inlines() || self.has_unplaced_calls()
    }

    /// The root then has an empty range, and each other node one range of the length that it
    /// covers in all, which is empty if that was erased too.
    fn has_unplaced_inlines(&self) -> bool {
        self.inlines.first().is_some_and(|root| root.size() == 0)
    }

    fn has_unplaced_calls(&self) -> bool {
        self.call_sites.first().is_some_and(|site| site.return_offset == UNPLACED)
    }

    fn has_inlines_like(&self, model: &Self) -> bool {
        let is_alike = |(own, other): (&InlineNode, &InlineNode)| {
            let is_same_call = (own.call.file, own.call.line) == (other.call.file, other.call.line);
            own.depth == other.depth && (is_same_call || [0, other.size()].contains(&own.size()))
        };
        self.inlines.len() == model.inlines.len()
            && self.inlines.iter().zip(&model.inlines).all(is_alike)
    }

    /// Whether the two list their calls in the same order, as far as can be told: the order depends
    /// on the scopes around them, and a callee of both must be at the same position in both.
    fn has_calls_like(&self, model: &Self) -> bool {
        let (own, others) = (&self.call_sites, &model.call_sites);
        let known: HashSet<_> = others.iter().map(|site| &site.patterns).collect();
        own.len() == others.len()
            && (own.len() == 1 || self.has_inlines_like(model))
            && own.iter().zip(others).all(|(own, other)| {
                own.patterns == other.patterns || !known.contains(&own.patterns)
            })
    }

    fn place(&mut self, models: &[Self]) {
        if self.has_unplaced_calls() {
            match models.iter().find(|model| self.has_calls_like(model)) {
                Some(model) => self
                    .call_sites
                    .iter_mut()
                    .zip(&model.call_sites)
                    .for_each(|(own, other)| own.return_offset = other.return_offset),
                None => self.call_sites.clear(),
            }
        }
        if self.has_unplaced_inlines() {
            match models.iter().find(|model| self.has_inlines_like(model)) {
                Some(model) => self
                    .inlines
                    .iter_mut()
                    .zip(&model.inlines)
                    .for_each(|(own, other)| own.ranges.clone_from(&other.ranges)),
                None => self.inlines.clear(),
            }
        }
    }
}

/// The first of `group`, with the others as its merged functions. All have one range.
pub(crate) fn merge(group: Vec<Record>, tables: &Tables) -> Option<Record> {
    let (unplaced, mut members): (Vec<_>, Vec<_>) =
        group.into_iter().partition(Record::is_unplaced);
    let models = members.len().min(MODELS);
    for mut record in unplaced {
        record.place(&members[..models]);
        members.push(record);
    }

    // Every unit that uses an inline function may describe it, with its own spelling of the
    // directory; the last copy stands for all. Static functions of one name differ in their lines.
    let mut positions = HashMap::default();
    let mut distinct: Vec<Record> = Vec::new();
    for record in members {
        let source = record.rows.first().map(|row| (tables.file_name(row.file), row.line));
        match *positions.entry((record.name, source)).or_insert(distinct.len()) {
            position if position < distinct.len() => distinct[position] = record,
            _ => distinct.push(record),
        }
    }
    let mut distinct = distinct.into_iter();
    let first = distinct.next()?;
    Some(Record { merged: distinct.collect(), ..first })
}
