//! A fast symbolizer: it turns addresses into functions, files, lines and inlined frames.
//!
//! Make a [`Symbolizer`], open a binary to get a [`Module`], and ask that for [`Frame`]s:
//!
//! ```
//! let symbolizer = quicksym::Symbolizer::default();
//! let module = symbolizer.open("testdata/elf/gcc-cpp")?;
//! for frame in module.symbolize(0x11c0) {
//!     println!("{:?} at {:?}:{:?}", frame.function, frame.file, frame.line);
//! }
//! # Ok::<(), quicksym::Error>(())
//! ```

#![deny(unsafe_code)]
#![warn(missing_docs)]

// Each module uses only those above it.
mod contained;
mod counters;
mod limits;
mod memory;
mod workers;

mod cursor;
mod error;

mod demangle;
mod facts;

mod gsym;

mod binary;
mod index;

mod backend;
mod options;

mod loader;

mod convert;
mod frame;
mod module;
mod symbolizer;

mod indexer;
mod inspect;
mod output;
mod process;
mod protocol;
mod triage;

mod cli;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

#[doc(hidden)]
pub use cli::main;
pub use error::Error;
pub use frame::Frame;
pub use module::{Module, Span};
pub use options::Options;
pub use symbolizer::Symbolizer;
