//! Turns the frame lines of a report into the frames of a crash.

use std::rc::Rc;

use super::assemble::{Entry, Report};
use super::resolve::Resolver;
use crate::model::address::{Place, Role, Site};
use crate::triage::crash::{Crash, Frame, KERNEL};
use crate::triage::frame::Source;

const TRAMPOLINES: [&str; 3] = ["__restore_rt", "__restore", "__kernel_rt_sigreturn"];

pub(crate) fn build_crash(report: Report, resolver: &mut Resolver) -> Crash {
    let mut crash = Crash {
        header: report.header,
        line: report.line,
        is_kernel: report.family == KERNEL,
        is_cut_off: report.is_cut_off,
        is_complete: report.is_complete,
        is_interleaved: report.is_interleaved,
        ..Crash::default()
    };
    for mut stack in report.stacks {
        look_up_symbolized(&mut stack.entries, resolver);
        let frames = flatten(stack.entries, resolver);
        match stack.label {
            None => crash.frames = frames,
            Some(label) => crash.related.push((label, frames)),
        }
    }
    crash
}

/// A log that was symbolized without inline frames, or with an arbitrary one of several folded
/// functions, has other frames than the raw log of the same crash. If its binary is at hand, the
/// frames are looked up again. A frame that names no binary is placed by one that does.
fn look_up_symbolized(entries: &mut [Entry], resolver: &mut Resolver) {
    let mut anchors: Vec<(u64, Rc<Site>)> = entries.iter().filter_map(anchor).collect();
    anchors.dedup_by_key(|(bias, _)| *bias);
    anchors.truncate(4);
    let same_address = |a: &Entry, b: &Entry| a.pc == b.pc && a.site == b.site && a.found.is_none();
    for run in entries.chunk_by_mut(same_address) {
        let [entry @ Entry { found: None, .. }] = run else {
            continue;
        };
        let [printed] = entry.printed.as_slice() else {
            continue;
        };
        let sites = match (&entry.site, entry.pc) {
            (Some(site), _) => vec![Site::clone(site)],
            (None, Some(pc)) => anchors
                .iter()
                .map(|(bias, site)| Site {
                    place: Place::Linked(pc.wrapping_sub(*bias)),
                    ..Site::clone(site)
                })
                .collect(),
            (None, None) => continue,
        };
        let agrees = |chain: &Vec<Source>| printed.line != 0 && chain[0].line == printed.line;
        let identified =
            sites.iter().filter(|site| !site.image.build_id.is_empty() && !site.image.is_system());
        entry.found = identified
            .map(|site| resolver.find(site, false))
            .find(|found| found.chains.iter().any(agrees));
    }
}

/// The load bias of the entry's binary.
fn anchor(entry: &Entry) -> Option<(u64, Rc<Site>)> {
    let site = entry.site.clone().filter(|site| site.role == Role::Adjusted)?;
    let Place::Linked(address) = site.place else {
        return None;
    };
    Some((entry.pc?.wrapping_sub(address), site))
}

fn flatten(entries: Vec<Entry>, resolver: &mut Resolver) -> Vec<Frame> {
    let found: Vec<_> = entries.iter().map(|entry| entry.found.as_deref()).collect();
    let settled = resolver.settle(&found);
    let mut frames: Vec<Frame> = Vec::new();
    let mut previous = None;
    for (entry, chains) in entries.into_iter().zip(settled) {
        let is_better = |chain: &&Vec<Source>| chain[0].has_file() || entry.printed.is_empty();
        let chosen = chains.first().filter(is_better);
        // A symbolized log gives each level of an inline chain a line, and all one address.
        let address = (entry.pc, entry.site.clone());
        if let Some(callee) = frames.last_mut().filter(|_| {
            chosen.is_none() && address != (None, None) && previous.as_ref() == Some(&address)
        }) {
            callee.source.inlined |= entry
                .printed
                .first()
                .is_some_and(|caller| caller.function != callee.source.function);
        }
        previous = Some(address);

        let mut sources = chosen.cloned().unwrap_or_else(|| {
            let respell =
                |source: Source| Source { function: resolver.respell(&source.function), ..source };
            entry.printed.into_iter().map(respell).collect()
        });
        if sources.is_empty() {
            sources.push(Source::default());
        }
        let is_trampoline = entry.found.is_some_and(|found| found.is_trampoline);
        frames.extend(sources.into_iter().map(|source| Frame {
            is_trampoline: is_trampoline || TRAMPOLINES.contains(&&*source.function),
            alternatives: if source.inlined {
                Vec::new()
            } else {
                chains.iter().skip(1).filter_map(|chain| chain.last().cloned()).collect()
            },
            site: entry.site.clone(),
            source,
        }));
    }
    frames
}
