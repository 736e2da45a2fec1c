//! Crash triage: symbolizes the frames in logs, and groups the crashes into bugs.
//!
//! ```text
//! chunks ─▶ scan ─▶ formats ─▶ events ─▶ resolve ─┬▶ rewrite ─▶ the log, symbolized
//!                                                 └▶ assemble ─▶ stack ─▶ signature ─▶ report
//! ```
//!
//! Logs are untrusted and endless: whatever is kept of one has a bound in `limits.rs`.

// Each module uses only those above it.
mod cursor;
mod line;

mod chunks;
mod event;
mod frame;
mod list;
mod name;

mod crash;
mod markup;

mod formats;
mod marks;
mod scan;

mod code;
mod search_path;

mod binaries;
mod resolve;

mod assemble;
mod rewrite;
mod stack;

mod skip;

mod signature;

mod report;

mod session;

pub(crate) use binaries::Binaries;
pub(crate) use list::read_list;
pub(crate) use markup::Filter as MarkupFilter;
pub(crate) use report::Layout;
pub(crate) use search_path::is_binary;
pub(crate) use session::{FailOn, Failure, Settings, Triage};
pub(crate) use signature::{Recipe, Signature};
pub(crate) use skip::SkipList;
