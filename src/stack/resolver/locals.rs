//! What only a crash's signature needs to know about functions that are local to a file.

use super::site::{Located, ResolvedSite, function_name, personality};
use super::{Interrupted, Resolver};
use crate::demangle::{key, without_version};
use crate::model::address::{Site, base_name};
use crate::model::facts::{Function, PathStyle, Query, SourceFile};
use crate::model::frame::Frame;
use crate::stack::frame::StackFrame;
use crate::symbolize::module::Module;

impl Resolver {
    /// `frames` are those of the one chain that `found` has.
    pub(super) fn add_original_names(&self, found: &ResolvedSite, frames: &mut [StackFrame]) {
        let look_up = || {
            let located = found.located.as_ref()?;
            let module = self.build_of(located)?.debug;
            let chain = module.answer(located.address, Query::ORIGINAL, |mut answer| {
                answer.symbol.iter_mut().for_each(|it| it.name = without_version(it.name));
                Frame::named_as(personality(located.role), answer, &self.demangler)
            });
            let name = |frame: &Frame| function_name(frame.function.as_deref().unwrap_or_default());
            Some(chain.iter().map(name).collect())
        };
        let names = found.original_names.get_or_init(|| look_up().unwrap_or_default());
        for (frame, name) in frames.iter_mut().zip(names) {
            frame.unscoped = (*name != frame.source.function).then(|| name.clone());
        }
    }

    /// gcc's sanitizers print a local function without its scopes, and may print no build ID. If
    /// one of `sites` has that function at that line, the frame gets the name that a raw log gives.
    pub(super) fn add_scopes(&mut self, frame: &mut StackFrame, sites: impl Iterator<Item = Site>) {
        let printed = &mut frame.source;
        if printed.line == 0 || printed.function.contains("::") || printed.file.ends_with(".c") {
            return;
        }
        for site in sites {
            let (found, end) = (
                self.find_quietly(&site, Interrupted::No),
                format!("::{}", key(&printed.function)),
            );
            let [chain] = &*found.chains else { continue };
            let scoped = chain.iter().find(|it| {
                (it.line, base_name(&it.file)) == (printed.line, base_name(&printed.file))
                    && key(&it.function).ends_with(&end)
            });
            if let Some(scoped) = scoped {
                frame.unscoped =
                    Some(std::mem::replace(&mut printed.function, scoped.function.clone()));
                return;
            }
        }
    }

    /// `frames` are those of the one chain that `found` has.
    pub(super) fn mark_namesakes(&mut self, found: &ResolvedSite, frames: &mut [StackFrame]) {
        let Some(located) = &found.located else { return };
        let namesakes =
            found.namesakes.get_or_init(|| self.find_namesakes(located).unwrap_or_default());
        for (frame, &has_namesake) in frames.iter_mut().zip(namesakes) {
            frame.has_namesake = has_namesake;
        }
    }

    fn find_namesakes(&mut self, located: &Located) -> Option<Vec<bool>> {
        let build = self.build_of(located)?;
        // An answer may not ask its module for another, so the functions are copied out of it.
        let locals = build.debug.answer(located.address, Query::default(), |answer| {
            answer.frames.iter().map(|it| LocalFunction::new(&it.function?)).collect::<Vec<_>>()
        });
        // Two cores may have two builds at one path, and no build ID for either.
        let is_shared = located.build.is_none() || !located.image.build_id.is_empty();
        let mut has_namesake = |local| {
            let key = (located.image.clone(), local);
            if let Some(&known) = self.cache.namesakes.get(&key).filter(|_| is_shared) {
                return known;
            }
            let has_namesake = key.1.has_namesake_in(&build.debug);
            if is_shared {
                self.make_room(size_of_val(&key) + key.0.path.len() + key.1.size());
                self.cache.namesakes.insert(key, has_namesake);
            }
            has_namesake
        };
        Some(locals.into_iter().map(|local| local.is_some_and(&mut has_namesake)).collect())
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct LocalFunction {
    name: Vec<u8>,
    file: Vec<u8>,
    line: u32,
}

impl LocalFunction {
    fn new(function: &Function<'_>) -> Option<Self> {
        let file = function.local_file()?.to_vec(PathStyle::Full);
        Some(Self { name: function.best_name().to_vec(), file, line: function.declaration_line })
    }

    fn size(&self) -> usize {
        self.name.len() + self.file.len()
    }

    fn has_namesake_in(&self, module: &Module) -> bool {
        module.has_namesake(&Function {
            name: &self.name,
            is_local: true,
            declaration_file: SourceFile { name: &self.file, ..SourceFile::default() },
            declaration_line: self.line,
            ..Function::default()
        })
    }
}
