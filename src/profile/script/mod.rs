//! The text of `perf script`. `triage` reads it with the same parts, a line at a time.

mod context;
mod lines;
mod repeats;
mod verifier;

mod reader;

pub(crate) use self::context::ScriptContext;
pub(crate) use self::lines::{ADDRESS_WIDTH, FrameLine, HeaderLine, MmapLine, SourceLine};
pub(super) use self::reader::read;
pub(super) use self::repeats::join_pairs;
pub(crate) use self::repeats::lines_per_frame;
pub(crate) use self::verifier::Verifier;
