//! The files of one build of a binary, and the outcome of looking for them.

use super::module::{Address, Module};
use crate::model::address::Place;
use crate::model::error::Error;

/// A stripped program has the code, and its debug file the rest. Both may be one file, and
/// `program` is a debug file or an index where no better was found.
#[derive(Clone, Debug)]
pub(crate) struct Build {
    pub program: Module,
    pub debug: Module,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Finding {
    pub build: Option<Build>,
    /// Why there is none, unless the name is not that of a file.
    pub error: Option<Error>,
    /// For the user: why frames stay raw, or that the choice of file was a guess.
    pub warning: Option<String>,
}

impl From<Module> for Build {
    fn from(module: Module) -> Self {
        Self { program: module.clone(), debug: module }
    }
}

impl From<Result<Build, Error>> for Finding {
    fn from(outcome: Result<Build, Error>) -> Self {
        let error = outcome.as_ref().err().cloned();
        let warning = error.as_ref().map(|error| format!("frames stay raw: {error}"));
        Self { build: outcome.ok(), error, warning }
    }
}

impl Build {
    /// Takes files of one build until it has both the code and the debug data.
    pub(super) fn gather(modules: impl Iterator<Item = Module>) -> Option<Self> {
        let detail =
            |module: &Module| (has_lines(module), module.binary().container.has_full_symbols());
        let mut build: Option<Self> = None;
        for module in modules {
            let build = build.get_or_insert_with(|| module.clone().into());
            if !build.program.has_code() && module.has_code() {
                build.program = module.clone();
            }
            if !has_lines(&build.debug) && detail(&module) > detail(&build.debug) {
                build.debug = module;
            }
            if build.program.has_code() && has_lines(&build.debug) {
                break;
            }
        }
        build.map(|build| Self::new(build.program, build.debug))
    }

    pub(super) fn new(program: Module, debug: Module) -> Self {
        // Only the program has the code of its stubs.
        debug.sources.take_stubs_from(&program.sources);
        Self { program, debug }
    }

    /// The error says how the binary differs from the one that the place was taken from.
    pub fn locate(&self, place: &Place) -> Result<Address, Option<String>> {
        let is_in_file = matches!(place, Place::FileOffset(_) | Place::InCode { .. });
        if is_in_file { &self.program } else { &self.debug }.locate_place(place, 0)
    }
}

pub(super) fn has_lines(module: &Module) -> bool {
    module.sources.backends().next().is_some()
}
