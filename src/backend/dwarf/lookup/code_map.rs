//! Tells the ranges of live code from those of code that the linker discarded.
//!
//! With `--gc-sections`, GNU ld and lld leave a discarded function's debug data in place with a
//! start of 0, where a long one would hide live code.

use std::ops::Range;

use crate::binary::SectionMap;

#[derive(Clone)]
pub(crate) struct CodeMap {
    pub sections: SectionMap,
    /// The size of the symbol at address 0, in a linked file that has code there, as firmware does.
    pub size_at_zero: Option<u64>,
}

impl CodeMap {
    pub(crate) fn may_be_live(&self, range: &Range<u64>) -> bool {
        self.sections.is_code(range.start)
    }

    /// Whether a function that starts at 0 is not the one that really is there.
    pub(crate) fn is_impostor(&self, function: &Range<u64>) -> bool {
        function.start == 0 && self.size_at_zero.is_some_and(|size| size != function.end)
    }

    /// Of several units that claim address 0, the one with the greatest rank is the most likely.
    pub(crate) fn rank_at_zero(&self, range: &Range<u64>) -> impl Ord + use<> {
        (range.end >= self.size_at_zero.unwrap_or(0), std::cmp::Reverse(range.end))
    }
}
