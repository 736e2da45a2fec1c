//! The keys of the stacks that a run has seen. A bug that fails a thousand tests has a thousand
//! equal stacks, and finding their keys takes ten times as long as comparing them.

use std::hash::BuildHasher;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Edition;
use super::keys::Key;
use crate::stack::frame::StackFrame;
use crate::triage::evidence::statement::{Capture, Runtime};

/// The bytes of frames that are kept. Later stacks are worked out each time.
const CAPACITY: usize = 1 << 20;

/// All that the keys of a stack depend on, besides its frames and the recipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct View {
    /// The first frame that counts.
    pub from: usize,
    pub edition: Edition,
    pub runtime: Runtime,
    pub capture: Capture,
}

#[derive(Default)]
pub(super) struct SeenStacks(RwLock<Stacks>);

#[derive(Default)]
struct Stacks {
    /// By a hash of the top frames' names and lines.
    known: HashMap<u64, Vec<SeenStack>>,
    size: usize,
}

struct SeenStack {
    frames: Vec<StackFrame>,
    view: View,
    keys: Vec<Key>,
}

impl SeenStacks {
    pub fn keys_of(
        &self,
        frames: &[StackFrame],
        view: View,
        work_out: impl FnOnce() -> Vec<Key>,
    ) -> Vec<Key> {
        /// Stacks with one hash, each of which a look-up may have to compare.
        const RIVALS: usize = 8;
        let stacks = self.0.read();
        let hasher = stacks.known.hasher();
        let hash = frames.iter().take(8).fold(0, |hash, StackFrame { source, .. }| {
            hasher.hash_one((hash, &source.function, source.line))
        });
        let rivals = stacks.known.get(&hash).map_or(&[][..], Vec::as_slice);
        if let Some(seen) = rivals.iter().find(|it| it.view == view && it.frames == frames) {
            return seen.keys.clone();
        }
        let size: usize = frames.iter().map(StackFrame::size).sum();
        let has_room = rivals.len() < RIVALS && stacks.size + size <= CAPACITY;
        drop(stacks);

        let keys = work_out();
        if has_room {
            let mut stacks = self.0.write();
            stacks.size += size;
            let seen = SeenStack { frames: frames.to_vec(), view, keys: keys.clone() };
            stacks.known.entry(hash).or_default().push(seen);
        }
        keys
    }
}
