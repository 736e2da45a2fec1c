//! Runs a demangling crate where it can do no harm: on a thread with a large stack, which is
//! stopped if it takes too long.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use super::fuse::Fuse;
use crate::demangle::limits::{DEMANGLING_TIME, SLOW_NAMES};

/// Address space only: pages are not resident until a name needs them.
const STACK_SIZE: usize = 16 << 20;

/// Several, so that a busy machine does not pass for a slow name.
const TRIES: usize = 3;

/// A thread that has not stopped this long after its fuse blew is abandoned.
const STOPPING_TIME: Duration = Duration::from_secs(2);

/// The names that have run out of time.
static GIVEN_UP: AtomicUsize = AtomicUsize::new(0);

type Job = Box<dyn FnOnce() -> Option<Vec<u8>> + Send>;

/// A thread that serves one caller. It starts on first use and ends when the caller does.
struct Companion {
    jobs: Sender<Job>,
    texts: Receiver<Option<Vec<u8>>>,
}

thread_local! {
    static COMPANION: Cell<Option<Companion>> = const { Cell::new(None) };
}

impl Companion {
    fn start() -> Option<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, texts) = mpsc::channel();
        let serve = move || _ = inbox.iter().try_for_each(|job| outbox.send(job()));
        thread::Builder::new().stack_size(STACK_SIZE).spawn(serve).ok()?;
        Some(Self { jobs, texts })
    }
}

/// Appends what `demangle` writes for `name`, unless it fails, panics or runs out of time.
pub(super) fn run(
    name: &[u8],
    out: &mut Vec<u8>,
    demangle: impl Fn(&[u8], &Fuse, &mut Vec<u8>) -> Option<()> + Copy + Send + 'static,
) -> Option<()> {
    (GIVEN_UP.load(Relaxed) < SLOW_NAMES).then_some(())?;
    let companion = COMPANION.take().or_else(Companion::start)?;
    for _ in 0..TRIES {
        let fuse = Arc::<Fuse>::default();
        let (name, lent) = (name.to_vec(), fuse.clone());
        let job = move || {
            let mut text = Vec::with_capacity(8 * name.len());
            demangle(&name, &lent, &mut text).map(|()| text)
        };
        companion.jobs.send(Box::new(job)).ok()?;
        match companion.texts.recv_timeout(DEMANGLING_TIME) {
            Ok(text) => {
                COMPANION.set(Some(companion));
                return text.map(|text| out.extend_from_slice(&text));
            }
            Err(RecvTimeoutError::Timeout) => fuse.blow(),
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        if companion.texts.recv_timeout(STOPPING_TIME).is_err() {
            break;
        }
    }
    GIVEN_UP.fetch_add(1, Relaxed);
    None
}
