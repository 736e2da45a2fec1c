//! The memory budget: what is held is charged to it, and what can be loaded again is dropped,
//! least recently used first, when the charges pass the limit.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// The entries used during the last few loads are spared, so that a budget too small for one
/// look-up does not load the same unit again for every address.
const SPARED_LOADS: u64 = 8;

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// Counts loads, not uses: a use then only reads it, which costs nothing between threads.
    clock: AtomicU64,
    loaded: Mutex<Vec<Weak<dyn Entry>>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), clock: 0.into(), loaded: Mutex::default() })
    }

    /// Counts `bytes` as held until the result is dropped.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let charge = Charge { budget: self.clone(), bytes: 0.into() };
        charge.add(bytes);
        charge
    }

    /// Whether loading what nobody has asked for yet would push out nothing.
    pub fn has_room(&self) -> bool {
        self.used.load(Relaxed) < self.limit / 4 * 3
    }

    /// Drops everything that is not in use, to free file descriptors or address space.
    pub fn clear(&self) {
        self.shrink(0, u64::MAX);
    }

    fn admit(&self, entry: Weak<dyn Entry>) {
        let now = self.clock.fetch_add(1, Relaxed);
        self.loaded.lock().push(entry);
        if self.used.load(Relaxed) > self.limit {
            // Going an eighth below the limit spreads the cost of sorting over many loads.
            self.shrink(self.limit / 8 * 7, now.saturating_sub(SPARED_LOADS));
        }
    }

    fn shrink(&self, target: usize, used_before: u64) {
        let mut loaded = self.loaded.lock();
        loaded.sort_by_cached_key(|entry| entry.upgrade().map(|entry| entry.last_used()));
        loaded.retain(|entry| {
            entry.upgrade().is_some_and(|entry| {
                self.used.load(Relaxed) <= target
                    || entry.last_used() >= used_before
                    || !entry.evict()
            })
        });
        drop(loaded);
        return_free_pages();
    }
}

/// glibc keeps what a thread frees for that thread. Without this, a batch in a large program under a
/// budget of 256 MB takes a third more at its peak.
fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "the standard library has no such call")]
    // SAFETY: it takes the allocator's locks, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Bytes counted against a [`Budget`].
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Charge {
    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.budget.used.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

trait Entry: Send + Sync {
    fn last_used(&self) -> u64;
    /// Returns false if the value is being loaded or used.
    fn evict(&self) -> bool;
}

/// A value that is loaded on first use, and again if the budget has dropped it.
pub(crate) struct Slot<T> {
    value: Mutex<Option<Arc<T>>>,
    last_used: AtomicU64,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { value: Mutex::default(), last_used: 0.into() }
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    /// Threads that ask during a load wait for it. A failure is not remembered.
    pub fn get_or_try_load<E>(
        self: &Arc<Self>,
        budget: &Budget,
        load: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let mut guard = self.value.lock();
        let is_new = guard.is_none();
        let value = match &*guard {
            Some(value) => value.clone(),
            None => guard.insert(Arc::new(load()?)).clone(),
        };
        self.last_used.store(budget.clock.load(Relaxed), Relaxed);
        drop(guard);
        if is_new {
            budget.admit(Arc::<Self>::downgrade(self));
        }
        Ok(value)
    }

    pub fn get_or_load(self: &Arc<Self>, budget: &Budget, load: impl FnOnce() -> T) -> Arc<T> {
        let Ok(value) = self.get_or_try_load(budget, || Ok::<_, std::convert::Infallible>(load()));
        value
    }

    /// Whether the value is there or on its way.
    pub fn is_taken(&self) -> bool {
        self.value.try_lock().is_none_or(|value| value.is_some())
    }
}

impl<T: Send + Sync> Entry for Slot<T> {
    fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    fn evict(&self) -> bool {
        let Some(mut value) = self.value.try_lock() else {
            return false;
        };
        value.take_if(|value| Arc::strong_count(value) == 1);
        value.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_the_least_recently_used_and_keeps_what_is_held() {
        let budget = Budget::new(20_000);
        let slots: Vec<Arc<Slot<Charge>>> = (0..100).map(|_| Arc::default()).collect();
        let load = |index: usize| slots[index].get_or_load(&budget, || budget.charge(1000));
        let _held = load(1);
        for index in 2..100 {
            load(0);
            load(index);
            assert!(budget.used.load(Relaxed) <= 20_000);
        }
        let taken = |index: usize| slots[index].is_taken();
        assert!(taken(0) && taken(1) && taken(99));
        assert!(!taken(2) && !taken(50));
    }
}
