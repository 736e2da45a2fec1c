//! DWARF whose addresses lie a fixed distance from the binary's, as in WebAssembly.

use smallvec::SmallVec;

use super::dwarf::Dwarf;
use super::{Backend, Enumerate, Grouping, Rank, Variables};
use crate::model::error::Result;
use crate::model::facts::{FrameRef, Local, Query, SourceFile};

pub(crate) struct Shifted {
    pub dwarf: Dwarf,
    /// The binary's address for DWARF's 0.
    pub origin: u64,
}

/// Finds the frames at `inside`, and reports them as if that were `outside`.
pub(super) fn find_moved_frames(
    dwarf: &Dwarf,
    inside: u64,
    outside: u64,
    query: Query,
    visit: &mut dyn FnMut(&[FrameRef<'_>]),
) {
    dwarf.find_frames(inside, query, &mut |frames| {
        let moved = |start: u64| start.wrapping_add(outside.wrapping_sub(inside));
        let frames =
            frames.iter().map(|frame| FrameRef { start: frame.start.map(moved), ..*frame });
        visit(&frames.collect::<SmallVec<[_; 8]>>());
    });
}

impl Shifted {
    /// An address before the origin wraps to one that no unit has.
    fn inside(&self, address: u64) -> u64 {
        address.wrapping_sub(self.origin)
    }
}

impl Backend for Shifted {
    fn name(&self) -> &'static str {
        self.dwarf.name()
    }

    fn rank(&self) -> Rank {
        self.dwarf.rank()
    }

    fn fingerprint(&self) -> Result<u64> {
        self.dwarf.fingerprint()
    }

    fn find_source(&self, address: u64, file: SourceFile<'_>) -> Option<Vec<u8>> {
        self.dwarf.find_source(self.inside(address), file)
    }

    fn find_frames(&self, address: u64, query: Query, visit: &mut dyn FnMut(&[FrameRef<'_>])) {
        find_moved_frames(&self.dwarf, self.inside(address), address, query, visit);
    }

    fn enumeration(&self) -> Option<&dyn Enumerate> {
        Some(self)
    }

    fn grouping(&self) -> Option<&dyn Grouping> {
        Some(self)
    }

    fn variables(&self) -> Option<&dyn Variables> {
        Some(self)
    }
}

impl Enumerate for Shifted {
    fn parts(&self) -> usize {
        self.dwarf.parts()
    }

    fn boundaries(&self, part: usize) -> Vec<u64> {
        self.dwarf
            .boundaries(part)
            .into_iter()
            .map(|address| address.saturating_add(self.origin))
            .collect()
    }
}

impl Grouping for Shifted {
    fn group_of(&self, address: u64) -> (u64, u64) {
        let (group, end) = self.dwarf.group_of(self.inside(address));
        (group, end.saturating_add(self.origin))
    }
}

impl Variables for Shifted {
    fn find_locals(&self, address: u64) -> Vec<Local> {
        self.dwarf.find_locals(self.inside(address))
    }
}
