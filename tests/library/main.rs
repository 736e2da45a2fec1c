//! Tests of the crate as another program uses it. They need none of its features.

mod address_space;
mod opening;
mod released;

use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol};
use quicksym::{Frame, Options, Symbolizer};

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(path)
}

fn symbolizer() -> Symbolizer {
    Symbolizer::new(Options::without_environment())
}

/// Reads a fixture without quicksym.
fn read<T>(name: &str, ask: impl FnOnce(&object::File<'_>) -> T) -> T {
    ask(&object::File::parse(&*std::fs::read(fixture(name)).unwrap()).unwrap())
}

fn address_of(name: &str, symbol: &str) -> u64 {
    read(name, |file| file.symbol_by_name(symbol).unwrap().address())
}

/// The name of the function that the others were inlined into.
fn outermost(frames: &[Frame]) -> &str {
    frames.last().and_then(|frame| frame.function.as_deref()).unwrap_or("??")
}
