//! Looks up one frame.

use std::sync::{Arc, OnceLock};

use super::{Interrupted, Resolver};
use crate::demangle::tidy_rust;
use crate::model::address::{Evidence, Image, Place, Role, Site};
use crate::model::facts::Query;
use crate::model::frame::{Frame, InlineChain};
use crate::model::naming::Personality;
use crate::model::notice::printable;
use crate::stack::frame::SourceFrame;
use crate::stack::trampoline;
use crate::symbolize::build::Build;
use crate::symbolize::build_check::{ReturnAddress, Verdict};
use crate::symbolize::machine_code;
use crate::symbolize::module::{Address, Module};

/// The inline chain of each function that may have been running. Only folded code has several.
pub(crate) type Chains = Arc<[Vec<SourceFrame>]>;

/// What a frame's own address says, before the rest of its stack is seen.
#[derive(Clone, Default)]
pub(crate) struct ResolvedSite {
    /// Empty if the frame stays raw.
    pub chains: Chains,
    pub symbol_offset: u64,
    /// A signal handler returns here, so the next frame is not at a call.
    pub is_trampoline: bool,
    /// Nothing rules that out, as in a library of the system that is not at hand.
    pub(super) may_be_trampoline: bool,
    pub(super) is_scanned: bool,
    /// Why it stays raw.
    pub(super) warning: Option<String>,
    /// See [`StackFrame::unplaced`](crate::stack::frame::StackFrame::unplaced).
    pub(super) unplaced: Option<Arc<(Image, Option<u64>)>>,
    pub(super) located: Option<Located>,
    /// The names of its one chain under [`Query::ORIGINAL`], once a stack has asked for them.
    pub(super) original_names: OnceLock<Vec<String>>,
    /// Likewise, whether each of those functions has a namesake.
    pub(super) namesakes: OnceLock<Vec<bool>>,
}

/// Where a frame lies, for asking again when its stack is known.
#[derive(Clone)]
pub(super) struct Located {
    pub image: Image,
    /// Only for a frame that is not cached, since a build that is held cannot be closed. Any other
    /// is found again by its image.
    pub build: Option<Build>,
    /// Within the frame's instruction.
    pub address: Address,
    pub role: Role,
    pub verdict: Verdict,
    pub return_address: ReturnAddress,
    /// One of its functions is local to a file.
    pub has_local: bool,
}

impl ResolvedSite {
    /// For a frame whose log names its binary but no place in it.
    pub fn unplaced(image: Image, pc: Option<u64>) -> Self {
        let may_be_trampoline = image.is_system();
        Self { unplaced: Some(Arc::new((image, pc))), may_be_trampoline, ..Self::default() }
    }

    pub fn has_inlined_call(&self) -> bool {
        self.chains.first().is_some_and(|chain| chain.len() > 1)
    }

    /// No build ID confirms its file, so any other frame of its stack may show that to be another build.
    pub fn needs_whole_stack(&self) -> bool {
        self.located.as_ref().is_some_and(|located| located.verdict != Verdict::Confirmed)
    }

    /// About how many bytes it takes.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + 2 * size_of_chains(&self.chains)
            + self.warning.as_ref().map_or(0, String::len)
    }
}

impl Resolver {
    pub(super) fn look_up(&mut self, site: &Site, interrupted: Interrupted) -> ResolvedSite {
        let finding = self.symbolizer.find(&site.image);
        let located = finding.get().and_then(|build| {
            let address = match &site.place {
                Place::Printed(printed) => self.verifier.locate(build, printed),
                place => build.locate(place),
            };
            Ok((build, address?))
        });
        match located {
            Ok((build, address)) => {
                self.look_up_in(build, &finding.verdict, address, site, interrupted)
            }
            Err(miss) => ResolvedSite {
                warning: miss.warning(&site.image),
                is_trampoline: trampoline::may_be_at(site),
                may_be_trampoline: site.image.is_system(),
                ..ResolvedSite::default()
            },
        }
    }

    /// `address` is where `site` lies in `build`.
    pub(super) fn look_up_in(
        &self,
        build: &Build,
        verdict: &Verdict,
        address: Address,
        site: &Site,
        interrupted: Interrupted,
    ) -> ResolvedSite {
        let mut found = ResolvedSite::default();
        let mut is_return = site.role == Role::Return;
        if site.role == Role::Unwound {
            if trampoline::is_at(&build.program, address) {
                let source = SourceFrame::parse(trampoline::USUAL_NAME.as_bytes(), b"");
                return ResolvedSite {
                    is_trampoline: true,
                    chains: [vec![source]].into(),
                    ..found
                };
            }
            let before = build.program.code_around(address).map(|(before, _)| before);
            let follows_call = before.filter(|before| !before.is_empty()).and_then(|before| {
                machine_code::follows_call(build.program.binary().architecture, before)
            });
            found.is_trampoline = trampoline::may_be_at(site) && follows_call != Some(true);
            is_return = interrupted != Interrupted::Yes
                && !found.is_trampoline
                && follows_call != Some(false);
        } else if site.role == Role::Adjusted {
            // The producer has moved it back too, as if a call came before it.
            found.may_be_trampoline = site.image.is_system() && !build.program.has_code()
                || [1, 4]
                    .into_iter()
                    .any(|step| trampoline::is_at(&build.program, address.shifted(step)));
        }

        let (module, inside) = (&build.debug, address.shifted(-i64::from(is_return)));
        let has_local = module.answer(inside, Query::default(), |answer| {
            let start = answer.symbol.map(|symbol| symbol.address);
            found.symbol_offset =
                start.map_or(0, |start| module.stated(address.get()).wrapping_sub(start));
            found.chains =
                sorted_chains(&[Frame::named_as(personality(site.role), answer, &self.demangler)]);
            answer.frames.iter().any(|it| it.function.is_some_and(|it| it.local_file().is_some()))
        });
        if module.is_folded(inside) {
            found.chains =
                sorted_chains(&Module::symbolize_located_stack(&[Some((module, inside))])[0]);
        }
        let is_caller =
            site.role != Role::Exact && !found.is_trampoline && interrupted != Interrupted::Yes;
        // A symbol and an offset, which the verifier has tested, prove more than a call does.
        let is_verified = matches!(&site.place, Place::Printed(it) if matches!(it.evidence, Evidence::Symbol { .. }));
        let return_address = match is_caller && !is_verified && *verdict != Verdict::Confirmed {
            true => ReturnAddress::test(build, address),
            false => ReturnAddress::Untold,
        };
        found.located = Some(Located {
            image: site.image.clone(),
            build: None,
            address: inside,
            role: site.role,
            verdict: verdict.clone(),
            return_address,
            has_local,
        });
        found
    }
}

pub(super) fn personality(role: Role) -> Personality {
    if role == Role::Adjusted { Personality::Sanitizer } else { Personality::Llvm }
}

pub(super) fn size_of_chains(chains: &Chains) -> usize {
    let size =
        |source: &SourceFrame| size_of::<SourceFrame>() + source.function.len() + source.file.len();
    chains.iter().flatten().map(size).sum()
}

/// In order of name, so that a signature does not depend on which function the linker kept.
pub(super) fn sorted_chains(candidates: &[InlineChain]) -> Chains {
    let source = |frame: &Frame| SourceFrame {
        function: function_name(frame.function.as_deref().unwrap_or_default()),
        file: frame
            .file
            .as_ref()
            .map(|file| printable(&file.to_string_lossy()))
            .unwrap_or_default(),
        line: frame.line.unwrap_or(0),
        column: frame.column.unwrap_or(0),
        inlined: frame.is_inlined,
    };
    let mut chains: Vec<Vec<_>> =
        candidates.iter().map(|frames| frames.iter().map(source).collect()).collect();
    chains.retain(|chain| !chain.is_empty());
    chains.sort_by(|a, b| a.last().cmp(&b.last()));
    chains.into()
}

/// Without the prefix that sanitizers hide, and with a Rust name's escapes undone.
pub(super) fn function_name(name: &str) -> String {
    let hidden = name.trim_start_matches('_').strip_prefix("interceptor_");
    let name = hidden.filter(|_| name.starts_with("__")).unwrap_or(name);
    printable(&tidy_rust(name))
}
