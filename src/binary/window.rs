//! Reads the units of a large zlib stream without keeping it.
//!
//! Decoders leave saved states behind them, at the starts of units, and a read resumes from the
//! nearest state before it. A read waits for one that will leave its decoder nearer than that, so
//! threads that take units in order inflate each byte once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::Contents;
use super::inflater::{Inflater, STATE_SIZE};
use crate::model::error::Result;
use crate::runtime::counters::{self, Counter};
use crate::runtime::memory::{Budget, Charge};

/// The least distance between saved states. Inflating that much takes about three milliseconds.
const NEAR: u64 = 1 << 20;

/// Their distance within a huge unit, and once the budget has no room for more.
const FAR: u64 = 16 * NEAR;

/// Of those that have finished a read. The next read often starts where one of them stopped.
const IDLE_DECODERS: usize = 4;

const SKIP_SIZE: u64 = 128 << 10;

/// Fills a buffer with the next bytes.
type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

/// The size of a unit, given its start.
pub(super) type Measure<'a> = &'a dyn Fn(&[u8]) -> Result<u64>;

pub(super) struct SeekableZlib {
    compressed: Contents,
    decoders: Mutex<Decoders>,
    progress: Condvar,
    budget: Arc<Budget>,
}

#[derive(Default)]
struct Decoders {
    /// By position.
    saved: BTreeMap<u64, (UnitDecoder, Charge)>,
    idle: Vec<UnitDecoder>,
    /// The offsets of the reads that are running or waiting.
    reads: Vec<u64>,
}

struct UnitDecoder {
    inflater: Inflater,
    /// Where the next unit starts, as far as is known.
    next_unit: u64,
}

impl Decoders {
    fn nearest_saved(&self, offset: u64) -> u64 {
        self.saved.range(..=offset).next_back().map_or(0, |(&position, _)| position)
    }

    fn nearest(&self, offset: u64) -> u64 {
        let idle = self.idle.iter().map(|decoder| decoder.inflater.position());
        idle.filter(|&position| position <= offset).fold(self.nearest_saved(offset), u64::max)
    }

    fn take_nearest(&mut self, offset: u64) -> Result<UnitDecoder> {
        let position = self.nearest(offset);
        let idle = self.idle.iter().position(|idle| idle.inflater.position() == position);
        match (idle, self.saved.get(&position)) {
            (Some(index), _) => Ok(self.idle.remove(index)),
            (_, Some((saved, _))) => saved.fork(),
            _ => Ok(UnitDecoder { inflater: Inflater::new()?.without_checksum(), next_unit: 0 }),
        }
    }
}

impl UnitDecoder {
    fn fork(&self) -> Result<Self> {
        Ok(Self { inflater: self.inflater.fork()?, next_unit: self.next_unit })
    }
}

impl SeekableZlib {
    pub fn new(compressed: Contents, budget: Arc<Budget>) -> Self {
        Self { compressed, decoders: Mutex::default(), progress: Condvar::new(), budget }
    }

    /// Where a read at `offset` would have to start inflating.
    pub fn resumes_at(&self, offset: u64) -> u64 {
        self.decoders.lock().nearest(offset)
    }

    /// Has `take` read the unit at `offset`, or its start.
    pub fn read(
        &self,
        offset: u64,
        measure: Measure<'_>,
        take: &dyn Fn(Fill<'_>) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let mut decoders = self.decoders.lock();
        decoders.reads.push(offset);
        self.progress.wait_while(&mut decoders, |decoders| {
            let way = decoders.nearest(offset)..offset;
            decoders.reads.iter().any(|other| way.contains(other))
        });
        let decoder = decoders.take_nearest(offset);
        drop(decoders);

        let outcome = decoder.and_then(|mut decoder| {
            self.skip_to(&mut decoder, offset, measure)?;
            let piece = take(&mut |buffer| self.fill(&mut decoder, buffer))?;
            decoder.next_unit = offset.saturating_add(measure(&piece).unwrap_or(u64::MAX));
            Ok((decoder, piece))
        });

        let mut decoders = self.decoders.lock();
        if let Some(index) = decoders.reads.iter().position(|&read| read == offset) {
            decoders.reads.swap_remove(index);
        }
        self.progress.notify_all();
        let (decoder, piece) = outcome?;
        if decoders.idle.len() == IDLE_DECODERS {
            decoders.idle.remove(0);
        }
        decoders.idle.push(decoder);
        Ok(piece)
    }

    fn skip_to(&self, decoder: &mut UnitDecoder, offset: u64, measure: Measure<'_>) -> Result<()> {
        /// Enough for the length of a unit.
        const HEADER_SIZE: u64 = 12;
        let mut skipped = vec![0; SKIP_SIZE.min(offset - decoder.inflater.position()) as usize];
        loop {
            let position = decoder.inflater.position();
            let is_unit_start = position == decoder.next_unit || position == offset;
            self.save(decoder, is_unit_start)?;
            if position == offset {
                return Ok(());
            }
            let size = if is_unit_start { HEADER_SIZE } else { SKIP_SIZE };
            let stop = Some(decoder.next_unit).filter(|&next| next > position).unwrap_or(offset);
            let buffer = &mut skipped[..size.min(stop.min(offset) - position) as usize];
            self.fill(decoder, buffer)?;
            if is_unit_start {
                decoder.next_unit = position.saturating_add(measure(buffer).unwrap_or(u64::MAX));
            }
        }
    }

    /// Keeps a copy of `decoder`, unless there is one shortly before it.
    fn save(&self, decoder: &UnitDecoder, is_unit_start: bool) -> Result<()> {
        let position = decoder.inflater.position();
        let mut decoders = self.decoders.lock();
        let charge = match position - decoders.nearest_saved(position) {
            NEAR..FAR if is_unit_start => self.budget.try_reserve(STATE_SIZE),
            FAR.. => Some(self.budget.charge(STATE_SIZE)),
            _ => None,
        };
        if let Some(charge) = charge {
            decoders.saved.insert(position, (decoder.fork()?, charge));
            self.progress.notify_all();
        }
        Ok(())
    }

    fn fill(&self, decoder: &mut UnitDecoder, output: &mut [u8]) -> Result<()> {
        counters::add(Counter::BytesInflated, output.len());
        decoder.inflater.fill(&self.compressed, output)
    }
}
