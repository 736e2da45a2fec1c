//! Reads the units of a large zlib or zstd stream without keeping it.
//!
//! Decoders leave saved states behind them, at the starts of units, and a read resumes from the
//! nearest state before it. A read waits for one that will leave its decoder nearer than that, so
//! threads that take units in order inflate each byte once. The first bytes of the units that are passed
//! over are kept, so that a scan of all root entries is no second pass.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use super::Contents;
use super::inflater::{Inflater, STATE_SIZE};
use super::unzstd::Unzstd;
use crate::model::error::Result;
use crate::runtime::counters::{self, Counter};
use crate::runtime::memory::{Budget, Charge};

/// The least distance between saved states. Inflating that much takes about three milliseconds.
const NEAR: u64 = 1 << 20;

/// Nor do they take more than this part of the section's size. zstd's have megabytes each.
const BYTES_PER_SAVED_BYTE: u64 = 12;

/// They are so many times further apart within a huge unit, and once the budget has no more room.
const FAR_FACTOR: u64 = 16;

/// A zstd stream is read in pieces if it is so many times as large as a decoder's state.
const LEAST_STATES: u64 = 32;

/// Or so many times, if it will be read in one pass.
const LEAST_STATES_FOR_ONE_PASS: u64 = 4;

/// Going back in a zstd stream is far cheaper than parsing the units on the way. It stops paying once
/// so many times the distance between saved states has been inflated again.
const CHEAP_RETURNS: u64 = 12;

/// After so many more passes over a zstd stream, it is given up.
const MOST_PASSES: u64 = 4;

/// States are saved at the units that will be needed until they take this part of the section's size.
const BYTES_PER_EXPECTED_BYTE: u64 = 6;

/// Of those that have finished a read. The next read often starts where one of them stopped.
const IDLE_DECODERS: usize = 4;

const SKIP_SIZE: u64 = 128 << 10;

/// Enough for the length of a unit.
pub(super) const HEADER_SIZE: u64 = 12;

/// The bytes that are kept of a unit's start. They hold its root entry.
const START_SIZE: u64 = 1024;

/// Where units are small, only so large a part of what has been passed is kept.
const BYTES_PER_KEPT_BYTE: u64 = 64;

/// Fills a buffer with the next bytes.
type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

/// The size of a unit, given its start.
pub(super) type Measure<'a> = &'a dyn Fn(&[u8]) -> Result<u64>;

pub(super) struct SeekableStream {
    compressed: Contents,
    state_size: usize,
    /// For zstd, a decoder at the start. Its forks share a workspace, so a read holds this lock.
    zstd: Option<Mutex<Unzstd>>,
    size: u64,
    /// For zstd, the furthest position so far, and the bytes before that which were inflated again.
    furthest: AtomicU64,
    repeated: AtomicU64,
    decoders: Mutex<Decoders>,
    progress: Condvar,
    budget: Arc<Budget>,
}

#[derive(Default)]
struct Decoders {
    /// By position.
    saved: BTreeMap<u64, (UnitDecoder, Charge)>,
    idle: Vec<UnitDecoder>,
    /// The first bytes of units, by position.
    starts: BTreeMap<u64, (Bytes, Charge)>,
    /// States are saved where reads will come back to, so few others are needed.
    are_returns_known: bool,
    /// The offsets of the reads that are running or waiting.
    reads: Vec<u64>,
}

enum Decoder {
    Zlib(Inflater),
    Zstd(Unzstd),
}

impl Decoder {
    fn position(&self) -> u64 {
        match self {
            Self::Zlib(decoder) => decoder.position(),
            Self::Zstd(decoder) => decoder.position(),
        }
    }
}

struct UnitDecoder {
    inflater: Decoder,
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

    /// `None` if the start of the stream is nearest.
    fn take_nearest(&mut self, offset: u64) -> Result<Option<UnitDecoder>> {
        let position = self.nearest(offset);
        let idle = self.idle.iter().position(|idle| idle.inflater.position() == position);
        match (idle, self.saved.get(&position)) {
            (Some(index), _) => Ok(Some(self.idle.remove(index))),
            (_, saved) => saved.map(|(saved, _)| saved.fork()).transpose(),
        }
    }
}

impl UnitDecoder {
    fn fork(&self) -> Result<Self> {
        let inflater = match &self.inflater {
            Decoder::Zlib(decoder) => Decoder::Zlib(decoder.fork()?),
            Decoder::Zstd(decoder) => Decoder::Zstd(decoder.fork()),
        };
        Ok(Self { inflater, next_unit: self.next_unit })
    }
}

impl SeekableStream {
    pub fn zlib(compressed: Contents, size: u64, budget: Arc<Budget>) -> Self {
        Self {
            compressed,
            state_size: STATE_SIZE,
            zstd: None,
            size,
            furthest: 0.into(),
            repeated: 0.into(),
            decoders: Mutex::default(),
            progress: Condvar::new(),
            budget,
        }
    }

    /// `None` if its window is so large a part of its `size` that little would be saved.
    pub fn zstd(
        compressed: Contents,
        size: u64,
        is_one_pass: bool,
        budget: Arc<Budget>,
    ) -> Option<Self> {
        let least = if is_one_pass { LEAST_STATES_FOR_ONE_PASS } else { LEAST_STATES };
        let state_size = Unzstd::state_size(&compressed).filter(|&it| it as u64 <= size / least)?;
        Some(Self {
            state_size,
            zstd: Some(Mutex::new(Unzstd::new(state_size).ok()?)),
            ..Self::zlib(compressed, size, budget)
        })
    }

    /// Whether the section is better decompressed whole after all. zstd's saved states are far apart,
    /// which is dear if units refer to each other, and a later frame may need a larger window.
    pub fn is_given_up(&self) -> bool {
        self.repeated.load(Relaxed) > CHEAP_RETURNS * self.near() + MOST_PASSES * self.size
    }

    fn near(&self) -> u64 {
        NEAR.max(self.state_size as u64 * BYTES_PER_SAVED_BYTE)
    }

    /// From where on the units are best parsed on the way to `offset`, to spare coming back for them.
    pub fn resumes_at(&self, offset: u64) -> u64 {
        match self.zstd {
            None => self.decoders.lock().nearest(offset),
            Some(_) if self.parses_in_order() => 0,
            Some(_) => offset,
        }
    }

    fn parses_in_order(&self) -> bool {
        self.repeated.load(Relaxed) > CHEAP_RETURNS * self.near()
    }

    /// The first bytes of the unit at `offset`, if they were kept.
    pub fn find_start(&self, offset: u64) -> Option<Bytes> {
        Some(self.decoders.lock().starts.get(&offset)?.0.clone())
    }

    /// Has states saved further apart.
    pub fn expect_few_returns(&self) {
        self.decoders.lock().are_returns_known = true;
    }

    /// Saves the zstd decoder that has just read the start of a unit, which will be needed later.
    pub fn expect_return(&self, start: u64) -> Option<()> {
        self.zstd.as_ref()?;
        let offset = start + self.find_start(start)?.len() as u64;
        let mut decoders = self.decoders.lock();
        let saved_size = (decoders.saved.len() * self.state_size) as u64;
        decoders.are_returns_known = saved_size < self.size / BYTES_PER_EXPECTED_BYTE;
        let idle = decoders.idle.iter().find(|idle| idle.inflater.position() == offset);
        let decoder = idle.filter(|_| decoders.are_returns_known)?.fork().ok()?;
        decoders.saved.insert(offset, (decoder, self.budget.try_reserve(self.state_size)?));
        Some(())
    }

    /// Has `take` read the unit at `start`, or its first bytes.
    pub fn read(
        &self,
        start: u64,
        measure: Measure<'_>,
        take: &dyn Fn(Fill<'_>) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        // A decoder that has just read the root entry goes on from there.
        let known = self.find_start(start).unwrap_or_default();
        let (mut known, offset) = (&known[..], start + known.len() as u64);
        let mut decoders = self.decoders.lock();
        decoders.reads.push(offset);
        self.progress.wait_while(&mut decoders, |decoders| {
            let way = decoders.nearest(offset)..offset;
            decoders.reads.iter().any(|other| way.contains(other))
        });
        let decoder = decoders.take_nearest(offset);
        drop(decoders);

        let turn = self.zstd.as_ref().map(Mutex::lock);
        let outcome = decoder.and_then(|decoder| {
            let mut decoder = match (decoder, &turn) {
                (Some(decoder), _) => decoder,
                (None, Some(start)) => {
                    UnitDecoder { inflater: Decoder::Zstd(start.fork()), next_unit: 0 }
                }
                (None, None) => {
                    let inflater = Decoder::Zlib(Inflater::new()?.without_checksum());
                    UnitDecoder { inflater, next_unit: 0 }
                }
            };
            self.skip_to(&mut decoder, offset, measure)?;
            let piece = take(&mut |buffer| {
                let copied = known.read(buffer)?;
                self.fill(&mut decoder, &mut buffer[copied..])
            })?;
            decoder.next_unit = start.saturating_add(measure(&piece).unwrap_or(u64::MAX));
            if piece.len() as u64 <= START_SIZE {
                self.keep_start(start, &piece);
            }
            Ok((decoder, piece))
        });
        drop(turn);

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
            let size = size.min(stop.min(offset) - position) as usize;
            self.fill(decoder, &mut skipped[..size])?;
            if is_unit_start {
                let unit_size = measure(&skipped[..size]).unwrap_or(u64::MAX);
                decoder.next_unit = position.saturating_add(unit_size);
                let end = size.max(unit_size.min(START_SIZE).min(offset - position) as usize);
                self.fill(decoder, &mut skipped[size..end])?;
                self.keep_start(position, &skipped[..end]);
            }
        }
    }

    fn keep_start(&self, position: u64, start: &[u8]) {
        let starts = &mut self.decoders.lock().starts;
        if starts.len() as u64 * START_SIZE <= position / BYTES_PER_KEPT_BYTE
            && let Some(charge) = self.budget.try_reserve(START_SIZE as usize)
        {
            starts.entry(position).or_insert_with(|| (Bytes::copy_from_slice(start), charge));
        }
    }

    /// Keeps a copy of `decoder`, unless there is one shortly before it.
    fn save(&self, decoder: &UnitDecoder, is_unit_start: bool) -> Result<()> {
        let position = decoder.inflater.position();
        let mut decoders = self.decoders.lock();
        let near = self.near() * if decoders.are_returns_known { 4 } else { 1 };
        let charge = match (position - decoders.nearest_saved(position)) / near {
            1..FAR_FACTOR if is_unit_start => self.budget.try_reserve(self.state_size),
            FAR_FACTOR.. => Some(self.budget.charge(self.state_size)),
            _ => None,
        };
        // Only a thread that has been overtaken will come back, and not far.
        if self.parses_in_order() {
            decoders.saved.retain(|&saved, _| saved + 3 * near > position);
        }
        if let Some(charge) = charge {
            decoders.saved.insert(position, (decoder.fork()?, charge));
            self.progress.notify_all();
        }
        Ok(())
    }

    fn fill(&self, decoder: &mut UnitDecoder, output: &mut [u8]) -> Result<()> {
        counters::add(Counter::BytesInflated, output.len());
        match &mut decoder.inflater {
            Decoder::Zlib(decoder) => decoder.fill(&self.compressed, output),
            Decoder::Zstd(decoder) => {
                let (start, size) = (decoder.position(), output.len() as u64);
                let furthest = self.furthest.fetch_max(start + size, Relaxed);
                self.repeated.fetch_add(furthest.saturating_sub(start).min(size), Relaxed);
                let give_up = |_: &_| self.repeated.store(u64::MAX / 2, Relaxed);
                decoder.fill(&self.compressed, output).inspect_err(give_up)
            }
        }
    }
}
