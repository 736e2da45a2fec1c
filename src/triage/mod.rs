//! Crash triage: symbolizes the frames in logs, and groups the crashes into bugs.
//!
//! ```text
//! chunks ─▶ scan ─▶ formats ─▶ events ─▶ resolve ─┬▶ rewrite ─▶ the log, symbolized
//!                                                 └▶ assemble ─▶ stack ─▶ signature ─▶ report
//! ```
//!
//! Logs are untrusted and endless: whatever is kept of one has a bound in `limits.rs`.

// Each module uses only those above it.
mod limits;

mod frame;
mod list;

mod crash;
mod signature;

mod cores;
mod logs;
mod report;

mod session;

pub(crate) use self::list::read_list;
pub(crate) use self::logs::markup::Filter as MarkupFilter;
pub(crate) use self::report::Layout;
pub(crate) use self::session::{FailOn, Failure, Settings, Triage};
pub(crate) use self::signature::skip::SkipList;
pub(crate) use self::signature::{Recipe, Signature};
pub(crate) use crate::loader::search_path::is_binary;
