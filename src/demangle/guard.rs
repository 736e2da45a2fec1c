//! Runs a demangling crate where it can do no harm: on a thread with a large stack, which is
//! abandoned if it takes too long. The crates offer no way to stop a parse.

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::limits::DEMANGLING_TIME;

/// Address space only: pages are not resident until a name needs them.
const STACK_SIZE: usize = 16 << 20;

/// Abandoned threads run on. While there are this many, further risky names stay mangled.
const MOST_ABANDONED: usize = 2;

static ABANDONED: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

type Job = Box<dyn FnOnce() -> Option<Vec<u8>> + Send>;

/// A thread that serves one caller. It starts on first use and ends when the caller does.
struct Companion {
    thread: JoinHandle<()>,
    jobs: Sender<Job>,
    texts: Receiver<Option<Vec<u8>>>,
}

thread_local! {
    static COMPANION: Cell<Option<Companion>> = const { Cell::new(None) };
}

impl Companion {
    fn start() -> Option<Self> {
        let mut abandoned = ABANDONED.lock();
        abandoned.retain(|thread| !thread.is_finished());
        if abandoned.len() >= MOST_ABANDONED {
            return None;
        }
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, texts) = mpsc::channel();
        let serve = move || _ = inbox.iter().try_for_each(|job| outbox.send(job()));
        let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(serve);
        Some(Self { thread: thread.ok()?, jobs, texts })
    }
}

/// Appends what `demangle` writes for `name`, unless it fails, panics or runs out of time.
pub(super) fn run(
    name: &[u8],
    out: &mut Vec<u8>,
    demangle: impl FnOnce(&[u8], &mut Vec<u8>) -> Option<()> + Send + 'static,
) -> Option<()> {
    let companion = COMPANION.take().or_else(Companion::start)?;
    let name = name.to_vec();
    let job = move || {
        let mut text = Vec::with_capacity(8 * name.len());
        demangle(&name, &mut text).map(|()| text)
    };
    companion.jobs.send(Box::new(job)).ok()?;
    match companion.texts.recv_timeout(DEMANGLING_TIME) {
        Ok(text) => {
            COMPANION.set(Some(companion));
            out.extend_from_slice(&text?);
            Some(())
        }
        Err(RecvTimeoutError::Timeout) => {
            ABANDONED.lock().push(companion.thread);
            None
        }
        Err(RecvTimeoutError::Disconnected) => None,
    }
}
