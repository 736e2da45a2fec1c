//! Stops a parser that offers no way to be stopped, by wiping its input.
//!
//! On a damaged name, cpp_demangle can backtrack for ever and keep all that it has tried: 350 MB
//! a second, until the process is killed. Once it reads zeros, each alternative fails at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Fuse(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Lent(Arc<[AtomicU8]>),
    Blown,
}

impl Fuse {
    /// Gives `parse` a copy of `name`. If the fuse blows, its result means nothing.
    pub fn lend<R>(&self, name: &[u8], parse: impl FnOnce(&[u8]) -> R) -> R {
        let copy: Arc<[AtomicU8]> = match &mut *self.0.lock() {
            State::Blown => Arc::default(),
            state => {
                let copy: Arc<[_]> = name.iter().copied().map(AtomicU8::new).collect();
                *state = State::Lent(copy.clone());
                copy
            }
        };
        // SAFETY: the layouts are the same, and `copy` outlives the slice. Bytes that change under a
        // reader are outside Rust's rules, as they are in a mapped file, and as harmless here: the
        // length stays, the parser checks every index, and a zero is as valid UTF-8 as a digit.
        #[expect(unsafe_code, reason = "without it, one name can take all memory")]
        parse(unsafe { std::slice::from_raw_parts(copy.as_ptr().cast(), copy.len()) })
    }

    pub fn blow(&self) {
        if let State::Lent(copy) = std::mem::replace(&mut *self.0.lock(), State::Blown) {
            copy.iter().for_each(|byte| byte.store(0, Relaxed));
        }
    }
}
