//! Names that were demangled before. A batch asks for each name about five times.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

/// Enough that two threads seldom want the same lock.
const SHARDS: usize = 32;

/// A larger arena is given all its room at once. Doubling would leave as much again in holes.
const GROWS_UP_TO: usize = 64 << 10;

/// A map from mangled to demangled text, shared by threads and bounded in bytes.
pub(super) struct Cache {
    hasher: RandomState,
    shard_budget: usize,
    shards: Box<[Mutex<Shard>]>,
}

#[derive(Default)]
struct Shard {
    /// By the name's hash. Of two names with one hash, the later replaces the earlier.
    entries: HashMap<u64, Entry, RandomState>,
    /// Each name, directly followed by its text.
    arena: Vec<u8>,
}

/// Offsets into [`Shard::arena`].
#[derive(Clone, Copy)]
struct Entry {
    name: u32,
    text: u32,
    end: u32,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self {
            hasher: RandomState::default(),
            shard_budget: (budget / SHARDS).min(u32::MAX as usize),
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
        }
    }

    /// Appends the text remembered for `name`, or has `demangle` append it and remembers that.
    pub fn write(&self, name: &[u8], out: &mut Vec<u8>, demangle: impl FnOnce(&mut Vec<u8>)) {
        let hash = self.hasher.hash_one(name);
        let shard = &self.shards[hash as usize % SHARDS];
        if let Some(text) = shard.lock().find(hash, name) {
            return out.extend_from_slice(text);
        }
        let start = out.len();
        demangle(out);
        let text = &out[start..];
        shard.lock().insert(hash, name, text, self.shard_budget);
    }
}

impl Shard {
    /// A hash table is between a third and seven eighths full.
    const ENTRY_COST: usize = 3 * size_of::<(u64, Entry)>();

    fn find(&self, hash: u64, name: &[u8]) -> Option<&[u8]> {
        let entry = self.entries.get(&hash)?;
        (self.arena[entry.name as usize..entry.text as usize] == *name)
            .then(|| &self.arena[entry.text as usize..entry.end as usize])
    }

    fn size(&self) -> usize {
        self.arena.len() + self.entries.len() * Self::ENTRY_COST
    }

    /// A full shard starts afresh: that costs a look-up nothing, and hot names are soon back.
    fn insert(&mut self, hash: u64, name: &[u8], text: &[u8], budget: usize) {
        let cost = name.len() + text.len() + Self::ENTRY_COST;
        if cost > budget {
            return;
        }
        if self.size() + cost > budget {
            self.entries.clear();
            self.arena.clear();
        }
        if self.arena.len() > GROWS_UP_TO {
            // Where address space is short, it goes on growing instead.
            let _ = self.arena.try_reserve_exact(budget - self.arena.len());
        }
        let start = self.arena.len();
        self.arena.extend_from_slice(name);
        self.arena.extend_from_slice(text);
        let entry = Entry {
            name: start as u32,
            text: (start + name.len()) as u32,
            end: self.arena.len() as u32,
        };
        self.entries.insert(hash, entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for `count` names, checks each answer, and returns how many were not remembered.
    fn misses(cache: &Cache, count: usize) -> usize {
        let mut misses = 0;
        for number in 0..count {
            let (name, text) = (format!("name{number}"), format!("text of {number}"));
            let mut out = b"before ".to_vec();
            cache.write(name.as_bytes(), &mut out, |out| {
                misses += 1;
                out.extend_from_slice(text.as_bytes());
            });
            assert_eq!(out, format!("before {text}").as_bytes());
        }
        misses
    }

    #[test]
    fn each_name_is_demangled_once() {
        let cache = Cache::new(1 << 20);
        assert_eq!(misses(&cache, 1000), 1000);
        assert_eq!(misses(&cache, 1000), 0);
    }

    #[test]
    fn a_small_budget_holds_and_changes_no_answer() {
        for budget in [0, 10_000] {
            let cache = Cache::new(budget);
            misses(&cache, 5000);
            assert!(misses(&cache, 5000) > 4000);
            let size: usize = cache.shards.iter().map(|shard| shard.lock().size()).sum();
            assert!(size <= budget);
        }
    }

    #[test]
    fn a_name_with_another_name_s_hash_is_a_miss() {
        let mut shard = Shard::default();
        shard.insert(7, b"one", b"1", 1000);
        assert_eq!(shard.find(7, b"one"), Some(&b"1"[..]));
        assert_eq!(shard.find(7, b"two"), None);
    }
}
