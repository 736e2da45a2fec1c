//! The process whose addresses the requests are, kept up to date while it runs.

use std::time::{Duration, Instant};

use crate::symbolize::address_space::AddressSpace;

/// How long the mappings of a running process are trusted: it may swap one library for another.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Process {
    space: AddressSpace,
    read_at: Instant,
    /// The process has had time to load a library since the mappings were read.
    may_have_grown: bool,
}

impl Process {
    pub fn new(space: AddressSpace) -> Self {
        Self { space, read_at: Instant::now(), may_have_grown: false }
    }

    /// To be called before waiting for requests.
    pub(super) fn pause(&mut self) {
        self.may_have_grown = true;
    }

    /// The mappings, read again if they may say nothing or the wrong thing about `address`.
    pub(super) fn space_for(&mut self, address: u64) -> &AddressSpace {
        if self.may_have_grown
            && (self.space.find_file(address).is_none() || self.read_at.elapsed() > FRESH_FOR)
        {
            (self.may_have_grown, self.read_at) = (false, Instant::now());
            // Once the process has ended, its last mappings stay in use.
            let _ = self.space.refresh();
        }
        &self.space
    }
}
