//! Finds the binary that a log names. The path in a log is often gone, or holds a newer build.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;

use super::frame::Image;
use super::search_path::SearchPath;
use crate::binary::{self, Contents, SectionKind};
use crate::module::Module;
use crate::symbolizer::Symbolizer;

/// Binaries kept open here. The symbolizer's budget decides about the others.
const REMEMBERED: usize = 128;

enum Place<'a> {
    File(&'a Path),
    /// The debug folders, the index cache and debuginfod.
    Stores,
}

pub(crate) struct Binaries {
    symbolizer: Symbolizer,
    search_path: SearchPath,
    sysroot: Option<PathBuf>,
    remembered: HashMap<Image, Rc<Outcome>>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub build: Option<Build>,
    pub warning: Option<String>,
}

/// The files of one build. A debug file has neither the code nor its offsets in the file.
pub(super) struct Build {
    pub program: Module,
    pub debug: Module,
}

impl Binaries {
    pub fn new(
        symbolizer: Symbolizer,
        search_path: Vec<PathBuf>,
        sysroot: Option<PathBuf>,
    ) -> Self {
        Self {
            symbolizer,
            search_path: SearchPath::new(search_path),
            sysroot,
            remembered: HashMap::default(),
        }
    }

    pub(super) fn find(&mut self, image: &Image) -> Rc<Outcome> {
        if let Some(outcome) = self.remembered.get(image) {
            return outcome.clone();
        }
        if self.remembered.len() == REMEMBERED {
            self.remembered.clear();
        }
        let outcome = Rc::new(if image.is_no_file() {
            Outcome::default()
        } else if image.build_id.is_empty() {
            self.find_by_name(image)
        } else {
            self.find_by_build_id(image)
        });
        self.remembered.insert(image.clone(), outcome.clone());
        outcome
    }

    fn find_by_build_id(&self, image: &Image) -> Outcome {
        let id = &image.build_id;
        let mut refusal = None;
        let mut open = |path: &Path| {
            self.open_build(path, id).map_err(|cause| refusal = refusal.take().or(cause)).ok()
        };
        let in_sysroot = self.in_sysroot(image);
        let places =
            (self.search_path.find_build_id(id).chain(in_sysroot.as_deref()).map(Place::File))
                .chain([Place::Stores, Place::File(Path::new(&image.path))])
                .chain(self.search_path.find_named(image.base_name()).map(Place::File));
        let mut needs_debug_data = true;
        let build = Build::gather(places.filter_map(|place| {
            let module = match place {
                Place::File(path) => open(path)?,
                Place::Stores => {
                    needs_debug_data.then(|| self.symbolizer.open_build_id(id))?.ok()?
                }
            };
            needs_debug_data &= !has_lines(&module);
            Some(module)
        }));
        let warning = build.is_none().then(|| {
            let cause = refusal.unwrap_or_else(|| "no file with that ID was found".to_owned());
            format!(
                "frames in '{}' with build ID {} stay raw: {cause}",
                image.path,
                hex::encode(id)
            )
        });
        Outcome { build, warning }
    }

    /// The error says what is wrong with a file that is there.
    fn open_build(&self, path: &Path, id: &[u8]) -> Result<Module, Option<String>> {
        let has_id = |module: &Module| module.build_id().is_some_and(|own| is_same_id(own, id));
        if let Ok(Some(slices)) =
            Contents::open(path).and_then(|contents| binary::slices(&contents))
        {
            let open = |slice: &binary::Slice| {
                self.symbolizer.open(format!("{}:{}", path.display(), slice.architecture)).ok()
            };
            return slices.iter().filter_map(open).find(has_id).ok_or(None);
        }
        let module = self.open(path)?;
        if has_id(&module) {
            return Ok(module);
        }
        let own = module.build_id().map_or("none".to_owned(), hex::encode);
        Err(Some(format!("'{}' is another build (its build ID is {own})", path.display())))
    }

    fn open(&self, path: &Path) -> Result<Module, Option<String>> {
        self.symbolizer
            .open(path)
            .map_err(|error| (!error.cause.is_not_found()).then(|| error.to_string()))
    }

    /// Nothing can confirm such a file, so the artifacts that the user names come before the
    /// log's path, and a choice between builds is never made silently.
    fn find_by_name(&self, image: &Image) -> Outcome {
        let stay_raw = |cause: &str| Outcome {
            build: None,
            warning: Some(format!("frames in '{}' stay raw: {cause}", image.path)),
        };
        let in_sysroot = self.in_sysroot(image).and_then(|path| self.open(&path).ok());
        // This machine's libraries are not those of the system that the sysroot stands for.
        let at_path = if self.sysroot.is_some() && image.is_system() {
            Err(None)
        } else {
            self.open(Path::new(&image.path))
        };
        let namesakes = if in_sysroot.is_some() { Vec::new() } else { self.find_namesakes(image) };

        let mut warning = None;
        let module = match (in_sysroot, namesakes.as_slice(), at_path) {
            (Some(module), ..) | (None, [], Ok(module)) => module,
            (None, [], Err(cause)) => {
                return stay_raw(
                    cause
                        .as_deref()
                        .unwrap_or("no such file was found; give its folder with --search-path"),
                );
            }
            (None, [only], at_path) => {
                if at_path.is_ok_and(|other| other.build_id() != only.build_id()) {
                    warning = Some(format!(
                        "the log has no build ID to tell '{}' from '{}', which is used",
                        image.path,
                        only.path().display()
                    ));
                }
                only.clone()
            }
            (None, _, Ok(module))
                if namesakes.iter().any(|other| other.build_id() == module.build_id()) =>
            {
                module
            }
            (None, [first, second, ..], _) => {
                return stay_raw(&format!(
                    "the log has no build ID to choose between '{}' and '{}'",
                    first.path().display(),
                    second.path().display()
                ));
            }
        };
        let id = module.build_id().map(<[u8]>::to_vec);
        let others = id.iter().flat_map(|id| {
            self.search_path.find_build_id(id).filter_map(|path| self.open_build(path, id).ok())
        });
        Outcome { build: Build::gather([module].into_iter().chain(others)), warning }
    }

    /// One file for each build, of those whose path ends most like the log's.
    fn find_namesakes(&self, image: &Image) -> Vec<Module> {
        let likeness = |module: &Module| {
            let folders = |path| Path::components(path).rev().skip(1);
            folders(module.path())
                .zip(folders(Path::new(&image.path)))
                .take_while(|(a, b)| a == b)
                .count()
        };
        let modules: Vec<_> = self
            .search_path
            .find_named(image.base_name())
            .filter_map(|path| self.open(path).ok())
            .collect();
        let best = modules.iter().map(likeness).max();
        let mut builds = BTreeMap::new();
        for module in modules.iter().filter(|module| Some(likeness(module)) == best) {
            // Without an ID, only the same bytes are the same build.
            let build = module.build_id().unwrap_or_else(|| module.binary().contents.bytes());
            builds.entry(build).or_insert(module);
        }
        builds.into_values().cloned().collect()
    }

    /// A `..` in the log's path cannot lead out of the sysroot.
    fn in_sysroot(&self, image: &Image) -> Option<PathBuf> {
        let mut inside = PathBuf::new();
        for component in Path::new(&image.path).components() {
            match component {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir => _ = inside.pop(),
                _ => {}
            }
        }
        Some(self.sysroot.as_ref()?.join(inside))
    }
}

impl Build {
    /// Takes files of one build until it has both the code and the debug data.
    fn gather(modules: impl Iterator<Item = Module>) -> Option<Self> {
        let detail =
            |module: &Module| (has_lines(module), module.binary().container.has_full_symbols());
        let mut build: Option<Self> = None;
        for module in modules {
            let build = build
                .get_or_insert_with(|| Self { program: module.clone(), debug: module.clone() });
            if !has_code(&build.program) && has_code(&module) {
                build.program = module.clone();
            }
            if !has_lines(&build.debug) && detail(&module) > detail(&build.debug) {
                build.debug = module;
            }
            if has_code(&build.program) && has_lines(&build.debug) {
                break;
            }
        }
        build
    }
}

fn has_code(module: &Module) -> bool {
    let sections = &module.binary().sections;
    sections
        .iter()
        .any(|section| section.kind == SectionKind::Code && !section.file_range.is_empty())
}

fn has_lines(module: &Module) -> bool {
    module.sources.backends().next().is_some()
}

/// Linux and perf pad a shorter ID with zeros to 20 bytes.
fn is_same_id(own: &[u8], logged: &[u8]) -> bool {
    logged.strip_prefix(own).is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}
