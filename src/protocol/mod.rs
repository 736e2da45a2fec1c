//! The request protocols of addr2line and llvm-symbolizer: exactly one reply for each line.
//!
//! `stream` cuts stdin into lines and says when replies are due, `request` reads a line, `session`
//! finds its place in one of the `modules`, `replies` picks the kind of reply, and `batch` holds
//! those that are owed. There, a `group` renders the look-ups of one module, and writes them in `pieces`.

mod batch;
mod group;
mod markup;
mod modules;

pub(crate) mod output;
mod pasted;
mod pieces;
mod process;
mod rendered;
mod replies;
mod request;
mod session;
mod stream;
mod symbol_replies;
mod waiting;

pub(crate) use markup::MarkupFilter;
pub(crate) use process::Process;
pub(crate) use request::{ModuleName, Syntax, parse_number};
pub(crate) use session::{Session, Settings};
pub(crate) use stream::{Line, Output, Responder, serve};
