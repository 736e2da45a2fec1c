//! A record's tree of inlined calls.
//!
//! A node is its address ranges, a flag for children, a name, and the file and line of the call.
//! Its children follow it, closed by a node without ranges. Ranges are stored relative to the start
//! of the parent's first one. The root stands for the function itself.

use std::ops::Range;

use gimli::Reader as _;
use smallvec::SmallVec;

use super::encoding::{Encoder, Encoding, Fault, Input};
use crate::runtime::limits;

/// The addresses of an inlined call: ascending, disjoint, and inside those of its parent.
pub(crate) type InlineRanges = SmallVec<[Range<u64>; 1]>;

/// A node of the tree. A list of them in depth-first order is the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InlineNode {
    /// 0 for the root.
    pub depth: u32,
    /// Never empty.
    pub ranges: InlineRanges,
    pub call: Call,
}

impl InlineNode {
    /// The bytes of code that it covers.
    pub fn size(&self) -> u64 {
        self.ranges
            .iter()
            .fold(0, |size, range| size.wrapping_add(range.end.wrapping_sub(range.start)))
    }
}

/// What was inlined, and where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    /// An offset into the string table.
    pub name: u64,
    /// An index into the file table.
    pub file: u32,
    pub line: u32,
}

/// What follows a node's ranges: whether it has children, and the call.
#[inline]
fn read_call(input: &mut Input<'_>, encoding: Encoding) -> Result<(bool, Call), Fault> {
    let has_children = input.read_u8()? != 0;
    let call = Call {
        name: encoding.read_offset(input)?,
        file: input.read_uleb128()? as u32,
        line: input.read_uleb128()? as u32,
    };
    Ok((has_children, call))
}

#[inline]
fn read_range(input: &mut Input<'_>, base: u64) -> Result<Range<u64>, Fault> {
    let start = base.wrapping_add(input.read_uleb128()?);
    Ok(start..start.wrapping_add(input.read_uleb128()?))
}

/// Calls `visit` with each node that contains `address` and its first address, from the root down.
pub(super) fn find(
    mut input: Input<'_>,
    encoding: Encoding,
    mut base: u64,
    address: u64,
    mut visit: impl FnMut(Call, u64) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut depth = 0;
    loop {
        let count = input.read_uleb128()?;
        if count == 0 {
            return Ok(());
        }
        let first = read_range(&mut input, base)?;
        let mut contains = first.contains(&address);
        for _ in 1..count {
            contains |= read_range(&mut input, base)?.contains(&address);
        }
        let (has_children, call) = read_call(&mut input, encoding)?;
        if contains {
            visit(call, first.start)?;
            if !has_children {
                return Ok(());
            }
            base = first.start;
            depth += 1;
            if depth > limits::INLINE_DEPTH {
                return Err(Fault::TooDeep);
            }
        } else if depth == 0 {
            return Ok(());
        } else if has_children {
            skip_children(&mut input, encoding)?;
        }
    }
}

/// A list of children has no length, so skipping it means reading it.
fn skip_children(input: &mut Input<'_>, encoding: Encoding) -> Result<(), Fault> {
    let mut open = 1_usize;
    while open > 0 {
        let count = input.read_uleb128()?;
        if count == 0 {
            open -= 1;
            continue;
        }
        for _ in 0..count {
            input.skip_leb128()?;
            input.skip_leb128()?;
        }
        open += usize::from(input.read_u8()? != 0);
        input.skip(encoding.offset_size())?;
        input.skip_leb128()?;
        input.skip_leb128()?;
    }
    Ok(())
}

pub(super) fn read(
    mut input: Input<'_>,
    encoding: Encoding,
    start: u64,
) -> Result<Vec<InlineNode>, Fault> {
    let mut nodes = Vec::new();
    let mut parents = Vec::new();
    loop {
        let base = parents.last().copied().unwrap_or(start);
        let mut ranges = InlineRanges::new();
        for _ in 0..input.read_uleb128()? {
            ranges.push(read_range(&mut input, base)?);
        }
        if let Some(first) = ranges.first() {
            let depth = parents.len() as u32;
            let (has_children, call) = read_call(&mut input, encoding)?;
            if has_children {
                parents.push(first.start);
            }
            nodes.push(InlineNode { depth, ranges, call });
        } else {
            parents.pop();
        }
        if parents.is_empty() {
            return Ok(nodes);
        }
        if parents.len() > limits::INLINE_DEPTH {
            return Err(Fault::TooDeep);
        }
    }
}

pub(super) fn write(nodes: &[InlineNode], start: u64, out: &mut Encoder<'_>) {
    let mut parents = SmallVec::<[u64; 32]>::new();
    for (index, node) in nodes.iter().enumerate() {
        let base = parents.last().copied().unwrap_or(start);
        out.uleb(node.ranges.len() as u64);
        for range in &node.ranges {
            out.uleb(range.start.wrapping_sub(base));
            out.uleb(range.end.wrapping_sub(range.start));
        }
        let next_depth = nodes.get(index + 1).map_or(0, |next| next.depth);
        let has_children = next_depth > node.depth;
        out.u8(has_children.into());
        out.offset(node.call.name);
        out.uleb(node.call.file.into());
        out.uleb(node.call.line.into());
        if has_children {
            parents.push(node.ranges[0].start);
        }
        while parents.len() > next_depth as usize {
            parents.pop();
            out.uleb(0);
        }
    }
}
