//! `outer;inner COUNT` lines, the input of flamegraph.pl, inferno and speedscope.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Finding, Report, printable};
use crate::triage::crash::Frame;
use crate::triage::limits;

#[derive(Default)]
pub(super) struct Folded {
    counts: BTreeMap<String, u64>,
    size: usize,
}

impl Report for Folded {
    fn add(&mut self, finding: Finding<'_>, out: &mut dyn Write) -> io::Result<()> {
        let names: Vec<_> = finding.crash.frames.iter().rev().map(name).collect();
        let stack = if names.is_empty() {
            printable(&finding.title()).replace(';', ":")
        } else {
            names.join(";")
        };
        let count = self.counts.entry(stack).or_insert_with_key(|stack| {
            self.size += stack.len() + 64;
            0
        });
        *count += 1;
        // Those tools add up repeated lines, so writing early changes no graph.
        if self.size > limits::REPORT_SIZE {
            Box::new(std::mem::take(self)).finish(out)
        } else {
            Ok(())
        }
    }

    fn finish(self: Box<Self>, out: &mut dyn Write) -> io::Result<()> {
        self.counts.iter().try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
    }
}

/// Open candidates for folded code are joined by `|`.
fn name(frame: &Frame) -> String {
    let others = frame.alternatives.iter().take(3).map(|other| other.name());
    let name = others.fold(frame.title(), |names, other| names + "|" + other);
    printable(&name).replace(';', ":")
}
