//! Makes a stack of raw frames, with a frame for each inlined call.

use std::sync::Arc;

use bstr::ByteSlice;

use super::site::ResolvedSite;
use super::{Interrupted, Resolver};
use crate::demangle::tidy_rust;
use crate::model::address::{Place, Role, Site};
use crate::stack::frame::{SourceFrame, Stack, StackFrame};
use crate::stack::trampoline;

/// How many binaries are tried for a frame that names none.
const ANCHORS: usize = 4;

/// How many frames with a local function are tested for a namesake, from the top of a crash's own
/// stack. A signature takes only a few, and each test reads a symbol table.
const NAMESAKE_TESTS: usize = 8;

/// A frame of a stack, before its inline frames are added.
pub(crate) struct RawFrame {
    pub pc: Option<u64>,
    pub site: Option<Arc<Site>>,
    pub found: Option<Arc<ResolvedSite>>,
    /// What a log says, innermost first.
    pub printed: Vec<SourceFrame>,
}

impl RawFrame {
    pub fn is_any_of(&self, functions: &[&str]) -> bool {
        let found = self.found.iter().flat_map(|found| found.chains.iter().flatten());
        self.printed.iter().chain(found).any(|source| functions.contains(&&*source.function))
    }

    /// An unwinder has found it to be a signal's trampoline, which has this name on its machine.
    pub fn trampoline(mut self, name: &str) -> Self {
        self.printed = vec![SourceFrame::parse(name.as_bytes(), b"")];
        self.found = Some(ResolvedSite { is_trampoline: true, ..ResolvedSite::default() }.into());
        self
    }

    /// An unwinder has found it by searching the stack. See [`StackFrame::is_scanned`].
    pub fn scanned(mut self) -> Self {
        Arc::make_mut(self.found.get_or_insert_default()).is_scanned = true;
        self
    }
}

impl Resolver {
    /// Gives each level of each frame's inline chain a frame of its own.
    pub fn flatten(&mut self, label: &'static str, mut raw: Vec<RawFrame>) -> Stack {
        let mut anchors: Vec<_> = raw.iter().filter_map(anchor).collect();
        anchors.retain(|(_, site)| !site.image.is_system());
        anchors.dedup_by_key(|(bias, _)| *bias);
        anchors.truncate(ANCHORS);
        self.look_up_symbolized(&mut raw, &anchors);
        let found: Vec<_> = raw.iter().map(|frame| frame.found.as_deref()).collect();
        let doubtful = self.check_builds(&found);
        let settled = self.choose_chains(&found);

        let mut frames: Vec<StackFrame> = Vec::with_capacity(raw.len());
        let mut previous = None;
        let mut namesake_tests = if label.is_empty() { NAMESAKE_TESTS } else { 0 };
        for (RawFrame { pc, site, found, printed }, chains) in raw.into_iter().zip(settled) {
            let chosen = chains.first().filter(|chain| chain[0].has_file() || printed.is_empty());
            // A symbolized log gives each level of an inline chain a line, and all one address.
            let address = (pc, site.clone());
            let is_same_address = address != (None, None) && previous.as_ref() == Some(&address);
            if let (true, None, Some(callee), Some(caller)) =
                (is_same_address, chosen, frames.last_mut(), printed.first())
            {
                callee.source.inlined |= caller.function != callee.source.function;
            }
            previous = Some(address);

            let mut sources = match chosen {
                Some(chain) => chain.clone(),
                None => printed.into_iter().map(|source| self.respell(source)).collect(),
            };
            if sources.is_empty() {
                sources.push(SourceFrame::default());
            }
            let found = found.as_deref();
            let located =
                found.and_then(|found| found.located.as_ref()).filter(|_| chosen.is_some());
            let others = || chains.iter().skip(1).filter_map(|chain| chain.last().cloned());
            let inferred_site = located.filter(|_| site.is_none()).map(|located| {
                let (image, place) = (located.image.clone(), Place::Linked(located.address.get()));
                Arc::new(Site { image, place, role: Role::Exact })
            });
            let start = frames.len();
            frames.extend(sources.into_iter().map(|source| StackFrame {
                site: site.clone(),
                inferred_site: inferred_site.clone(),
                unplaced: found.and_then(|found| found.unplaced.clone()),
                alternatives: if source.inlined { Vec::new() } else { others().collect() },
                is_trampoline: found.is_some_and(|it| it.is_trampoline)
                    || trampoline::is_named(&source.function),
                is_scanned: found.is_some_and(|found| found.is_scanned),
                is_doubtful: located.is_some_and(|located| doubtful.contains(&located.image)),
                source,
                ..StackFrame::default()
            }));
            if let (Some(found), Some(located)) = (found, located)
                && found.chains.len() == 1
            {
                self.add_original_names(found, &mut frames[start..]);
                if located.has_local && namesake_tests > 0 && !located.image.is_system() {
                    namesake_tests -= 1;
                    self.mark_namesakes(found, &mut frames[start..]);
                }
            } else if let (None, [frame]) = (chosen, &mut frames[start..]) {
                let own =
                    site.as_deref().filter(|it| it.role == Role::Adjusted && !it.image.is_system());
                self.add_scopes(frame, own.cloned().into_iter().chain(place(pc, &anchors)));
            }
        }
        Stack { label, frames }
    }

    /// A frame from a log, as a look-up would have spelled it. glibc and old tombstones do not demangle.
    fn respell(&self, printed: SourceFrame) -> SourceFrame {
        let mut name = Vec::new();
        self.demangler.write(printed.function.as_bytes(), &mut name);
        SourceFrame { function: tidy_rust(&name.to_str_lossy()).into_owned(), ..printed }
    }

    /// A log that was symbolized without inline frames, or with an arbitrary one of several folded
    /// functions, has other frames than the raw log of the same crash. If its binary is at hand, the
    /// frames are looked up again. A frame that names no binary is placed by one that does.
    fn look_up_symbolized(&mut self, raw: &mut [RawFrame], anchors: &[(u64, Arc<Site>)]) {
        let same_address =
            |a: &RawFrame, b: &RawFrame| a.pc == b.pc && a.site == b.site && a.found.is_none();
        for run in raw.chunk_by_mut(same_address) {
            let [frame @ RawFrame { found: None, .. }] = run else { continue };
            let [printed] = frame.printed.as_slice() else { continue };
            let sites = match &frame.site {
                Some(site) => vec![Site::clone(site)],
                None => place(frame.pc, anchors).collect(),
            };
            let agrees =
                |chain: &Vec<SourceFrame>| printed.line != 0 && chain[0].line == printed.line;
            let identified = sites
                .iter()
                .filter(|site| !site.image.build_id.is_empty() && !site.image.is_system());
            frame.found = identified
                .map(|site| self.find_quietly(site, Interrupted::No))
                .find(|found| found.chains.iter().any(agrees));
        }
    }
}

/// Where the run-time address `pc` would lie in each of the binaries that `anchors` name.
fn place(pc: Option<u64>, anchors: &[(u64, Arc<Site>)]) -> impl Iterator<Item = Site> {
    anchors.iter().filter_map(move |(bias, site)| {
        Some(Site { place: Place::Linked(pc?.wrapping_sub(*bias)), ..Site::clone(site) })
    })
}

/// The load bias of the frame's binary.
fn anchor(frame: &RawFrame) -> Option<(u64, Arc<Site>)> {
    let site = frame.site.clone().filter(|site| site.role == Role::Adjusted)?;
    let Place::Linked(address) = site.place else {
        return None;
    };
    Some((frame.pc?.wrapping_sub(address), site))
}
