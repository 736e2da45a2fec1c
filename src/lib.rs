//! A fast symbolizer: it turns addresses into functions, files, lines and inlined frames.

#![deny(unsafe_code)]
#![warn(missing_docs)]

// Each module uses only those above it.
mod counters;
mod error;
mod limits;
mod memory;
mod workers;

mod demangle;
mod facts;

mod binary;
mod gsym;

mod cli;

#[doc(hidden)]
pub use cli::main;
pub use error::Error;
