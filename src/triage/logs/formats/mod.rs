//! The log formats. Each reads lines into [`Event`]s and writes frames back in its own style.
//!
//! A format never assumes that its text starts the line: whatever comes before is the margin.

mod annotation;
mod apple;
mod dmesg;
mod esp;
mod gdb;
mod glibc;
mod ips;
mod kernel;
pub(super) mod kind;
mod languages;
mod llvm;
mod markup;
mod messages;
mod numbered;
mod perf;
mod sanitizer;
mod shape;
mod tombstone;
mod tools;

use self::shape::{Shape, ShapeReader};
use super::event::Event;
use super::line::LogLine;

/// A fresh reader for each format. Of those that see a frame in a line, the first has it.
pub(crate) fn all() -> Vec<Box<dyn LogFormat>> {
    let mut formats: Vec<Box<dyn LogFormat>> = vec![
        Box::<gdb::Gdb>::default(),
        Box::<sanitizer::Sanitizer>::default(),
        Box::<llvm::Llvm>::default(),
        Box::<markup::Markup>::default(),
        Box::<tombstone::Tombstone>::default(),
        Box::<apple::Apple>::default(),
        Box::<ips::Ips>::default(),
        Box::<glibc::Glibc>::default(),
        Box::<dmesg::Dmesg>::default(),
        Box::<perf::Perf>::default(),
        Box::<kernel::Kernel>::default(),
        Box::<annotation::Annotation>::default(),
        Box::<esp::Esp>::default(),
        Box::<languages::NodeException>::default(),
    ];
    formats.extend(SHAPES.iter().map(|shape| Box::new(ShapeReader::new(shape)) as _));
    formats
}

const SHAPES: &[&Shape] = &[
    &languages::RUST,
    &languages::GO,
    &languages::PYTHON,
    &languages::JAVA,
    &languages::NODE,
    &tools::GLOG,
    &tools::VALGRIND,
    &tools::SYSTEMD,
    &tools::EU_STACK,
    &tools::LLDB,
    &tools::GFORTRAN,
    &tools::STACKTRACE,
    &tools::DARWIN,
    &messages::ASSERT,
    &messages::TERMINATE,
    &messages::ABORT,
    &messages::RUNTIME,
    &messages::SANITIZER,
    &messages::SHELL,
    &messages::CTEST,
    &messages::TEST_RUNNER,
    &messages::PARENT,
    &messages::STATUS,
];

pub(crate) trait LogFormat {
    /// A frame joins only a report that a format of its own family began.
    fn family(&self) -> &'static str;

    /// The format sees only lines that match one of these regular expressions, in which `\h` is a
    /// hex digit. The fewer other lines they match, the faster a log passes. But a counted
    /// repetition or `.*` after text as common as an address multiplies the states of the search.
    fn marks(&self) -> &'static [&'static str];

    fn read(&mut self, line: &LogLine<'_>, events: &mut Vec<Event>);

    /// It is within a report, and reads the next line whether that has a mark or not.
    fn follows(&self) -> bool {
        false
    }

    /// For a format whose frames depend on later lines. From a marked line on, it is shown every
    /// line for as long as it asks; then it reads all of those, marked or not.
    fn preview(&mut self, _line: &LogLine<'_>) -> Preview {
        Preview::No
    }

    /// The preview is over, perhaps because the log is.
    fn end_preview(&mut self) {}
}

/// Whether a line belongs to the passage that a format previews.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preview {
    No,
    More,
    Last,
}
