//! Crash triage: symbolizes the frames in logs, and groups the crashes into bugs.
//!
//! ```text
//! logs ─▶ lines ─▶ evidence ─▶ incidents ─▶ signature ─▶ report
//!                     │            ▲
//!                     ▼            └─ cores and minidumps
//!            the log, symbolized
//! ```
//!
//! Logs are untrusted and endless: whatever is kept of one has a bound in `limits.rs`.

// Each module uses only those above it.
mod limits;

mod lines;

mod evidence;

mod incidents;
mod log;

mod signature;

mod report;

mod known;
mod session;

mod catch;

pub(crate) use self::catch::{KeptCores, RunningCommand};
pub(crate) use self::evidence::scan::prepare_in_background;
pub(crate) use self::known::KnownList;
pub(crate) use self::report::ReportFormat;
pub(crate) use self::session::{FailOn, InputPath, Session, Settings};
pub(crate) use self::signature::Recipe;
pub(crate) use self::signature::skip::SkipList;
