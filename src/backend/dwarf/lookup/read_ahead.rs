//! Loads units on other cores before they are asked for.
//!
//! It matters most for a large compressed `.debug_info`, which can only be inflated in order: one
//! thread inflates the next unit while another digests the last, and nothing is inflated twice.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::unit_map::UnitSlot;
use crate::runtime::workers;

#[derive(Default)]
pub(crate) struct ReadAhead {
    state: Mutex<State>,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    /// The units still to load, the next one last.
    waiting: Vec<Arc<UnitSlot>>,
    threads: usize,
}

impl ReadAhead {
    /// Has up to `threads` threads pass `units`, in order, to `load`, until that returns false.
    /// Does nothing while an earlier list is being worked on.
    pub fn start(
        self: &Arc<Self>,
        mut units: Vec<Arc<UnitSlot>>,
        threads: usize,
        load: impl Fn(&UnitSlot) -> bool + Clone + Send + 'static,
    ) {
        let mut state = self.state.lock();
        if state.threads > 0 {
            return;
        }
        units.retain(|unit| !unit.digest.is_taken());
        for _ in 0..threads.min(units.len()) {
            let (this, load) = (self.clone(), load.clone());
            state.threads += usize::from(workers::in_background(move || Worker(this).run(load)));
        }
        if state.threads > 0 {
            units.reverse();
            state.waiting = units;
        }
    }

    pub fn stop(&self) {
        self.state.lock().waiting.clear();
        self.progress.notify_all();
    }

    /// Waits until every unit up to `offset` has been taken up, so that reading that one does not
    /// rush the stream past them.
    pub fn wait_for(&self, offset: u64) {
        let is_behind =
            |state: &mut State| state.waiting.last().is_some_and(|next| next.offset <= offset);
        self.progress.wait_while(&mut self.state.lock(), is_behind);
    }
}

/// However it ends, it releases those who wait.
struct Worker(Arc<ReadAhead>);

impl Worker {
    fn run(self, load: impl Fn(&UnitSlot) -> bool) {
        while self.next().is_some_and(|unit| load(&unit)) {}
    }

    fn next(&self) -> Option<Arc<UnitSlot>> {
        let next = self.0.state.lock().waiting.pop();
        self.0.progress.notify_all();
        next
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.stop();
        self.0.state.lock().threads -= 1;
    }
}
