//! Reads pieces of a large zlib stream without keeping it.
//!
//! One decoder, the frontier, only moves forward, and leaves a saved state at regular intervals. A
//! piece behind it is decoded from the nearest saved state, without holding up the frontier.

use parking_lot::Mutex;

use super::Contents;
use super::inflater::{Inflater, STATE_SIZE};
use crate::model::error::{Cause, Result};
use crate::runtime::counters::{self, Counter};
use crate::runtime::memory::Charge;

/// Going back costs half of this on average, about a millisecond.
const RESTART_INTERVAL: u64 = 1 << 20;

const SKIP_SIZE: u64 = 256 << 10;

/// Reads one piece through a function that fills a buffer with the next bytes.
type Take<'a> = &'a dyn Fn(&mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<Vec<u8>>;

pub(super) struct Window {
    compressed: Contents,
    frontier: Mutex<Inflater>,
    /// Entry `n` is at `n * RESTART_INTERVAL`.
    restarts: Mutex<Vec<Inflater>>,
    /// The last decoder used behind the frontier, since the next piece often follows its last.
    trailing: Mutex<Option<Inflater>>,
    charge: Charge,
}

impl Window {
    pub fn new(compressed: Contents, charge: Charge) -> Result<Self> {
        Ok(Self {
            compressed,
            frontier: Mutex::new(Inflater::new()?.without_checksum()),
            restarts: Mutex::new(vec![Inflater::new()?]),
            trailing: Mutex::default(),
            charge,
        })
    }

    /// Whether the bytes at `offset` can be had without moving the frontier far.
    fn has_reached(&self, offset: u64) -> bool {
        offset / RESTART_INTERVAL < self.restarts.lock().len() as u64
    }

    pub fn read(&self, offset: u64, take: Take<'_>) -> Result<Vec<u8>> {
        if !self.has_reached(offset + RESTART_INTERVAL) {
            let mut frontier = self.frontier.lock();
            if frontier.position() <= offset {
                return self.read_with(&mut frontier, offset, take);
            }
        }
        let restart = offset / RESTART_INTERVAL;
        let is_near = |inflater: &mut Inflater| {
            (restart * RESTART_INTERVAL..=offset).contains(&inflater.position())
        };
        let near = self.trailing.lock().take_if(is_near);
        let mut inflater = match near {
            Some(inflater) => inflater,
            None => self
                .restarts
                .lock()
                .get(restart as usize)
                .ok_or(Cause::damaged("the zlib stream is damaged"))?
                .fork()?,
        };
        let piece = self.read_with(&mut inflater, offset, take)?;
        *self.trailing.lock() = Some(inflater);
        Ok(piece)
    }

    fn read_with(&self, inflater: &mut Inflater, offset: u64, take: Take<'_>) -> Result<Vec<u8>> {
        let mut skipped = vec![0; SKIP_SIZE.min(offset - inflater.position()) as usize];
        while inflater.position() < offset {
            let size = SKIP_SIZE.min(offset - inflater.position());
            self.fill(inflater, &mut skipped[..size as usize])?;
        }
        take(&mut |buffer| self.fill(inflater, buffer))
    }

    fn fill(&self, inflater: &mut Inflater, mut output: &mut [u8]) -> Result<()> {
        counters::add(Counter::BytesInflated, output.len());
        while !output.is_empty() {
            let to_restart = RESTART_INTERVAL - inflater.position() % RESTART_INTERVAL;
            let (now, later) = output.split_at_mut(output.len().min(to_restart as usize));
            inflater.fill(&self.compressed, now)?;
            output = later;
            let mut restarts = self.restarts.lock();
            if inflater.position() == restarts.len() as u64 * RESTART_INTERVAL {
                restarts.push(inflater.fork()?);
                self.charge.add(STATE_SIZE);
            }
        }
        Ok(())
    }
}
