//! The index: a GSYM file, followed by an extension that holds every answer about code.
//!
//! GSYM drops columns, discriminators, declarations and all but one name. The extension does not
//! patch those in: it is the whole function from address to answer, cut into *runs* of addresses
//! that share one. It borrows only the GSYM's strings. `docs/index-format.md` specifies it.
//!
//! A look-up bisects the directory to find a block, steps through at most a few dozen runs, and
//! follows the run's chain of nodes from the innermost frame to the symbols. Each page that it
//! reads is checked against its CRC the first time.

// Each module uses only those above it.
mod description;
mod layout;
mod pages;
mod piece;

mod reader;
mod writer;

mod finder;

pub(crate) use self::description::{Checksums, Description, Provenance, Rank};
pub(crate) use self::layout::is_index;
pub(crate) use self::piece::Piece;
pub(crate) use self::reader::Index;
pub(crate) use self::writer::Extension;
