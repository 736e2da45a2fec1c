//! The flags that quicksym adds to every tool that looks addresses up.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bstr::ByteVec;
use clap::builder::FalseyValueParser;

use crate::generate::index as indexer;
use crate::loader::options::Options;
use crate::model::address::Place;
use crate::protocol::{ModuleName, Process};
use crate::symbolize::address_space::AddressSpace;
use crate::symbolize::symbolizer::Symbolizer;

#[derive(clap::Args, Debug, Default)]
pub(super) struct LookupFlags {
    /// Take addresses as offsets into this section
    #[arg(short = 'j', long, value_name = "NAME", env = "QUICKSYM_SECTION")]
    section: Option<OsString>,

    /// Take addresses as offsets into the file, as perf script and simpleperf print them
    #[arg(long, env = "QUICKSYM_FILE_OFFSETS", value_parser = FalseyValueParser::new())]
    file_offsets: bool,

    /// Take addresses as those of this running process, and find the file for each
    #[arg(long, env = "QUICKSYM_PID", conflicts_with = "maps")]
    pid: Option<u32>,

    /// The same, from a saved copy of /proc/PID/maps
    #[arg(long, value_name = "FILE", env = "QUICKSYM_MAPS")]
    maps: Option<PathBuf>,

    /// Look for the files that --maps lists under this folder
    #[arg(long, value_name = "DIR", env = "QUICKSYM_MAPS_ROOT")]
    maps_root: Option<PathBuf>,

    /// Say on stderr where each binary's debug data was sought, and why it was passed over
    /// [env: QUICKSYM_EXPLAIN]
    #[arg(long)]
    explain: bool,
}

impl LookupFlags {
    /// `None` if neither flag was given.
    pub fn origin(&self) -> Option<Place> {
        let section = self.section.as_deref().filter(|name| !name.is_empty());
        let name = section.map(|name| Vec::from_os_str_lossy(name).into_owned().into());
        let start = name.map(|name| Place::InSection { name, offset: 0 });
        start.or(self.file_offsets.then_some(Place::FileOffset(0)))
    }

    pub fn has_process(&self) -> bool {
        self.pid.is_some() || self.maps.is_some()
    }

    /// `None` unless addresses are run-time ones. `file` is the one that the command line names.
    pub fn process(&self, file: Option<&OsString>) -> Result<Option<Process>> {
        ensure!(
            !self.has_process() || self.origin().is_none(),
            "--pid and --maps take run-time addresses, not offsets into a section or file"
        );
        let mut space = match (self.pid, &self.maps) {
            (Some(pid), _) => AddressSpace::of_process(pid)?,
            (_, Some(maps)) => AddressSpace::from_maps_under(maps, self.maps_root.clone())?,
            _ => return Ok(None),
        };
        file.map(|file| space.substitute(file.into())).transpose()?;
        Ok(Some(Process::new(space)))
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.explain |= self.explain;
        let root = match self.pid {
            Some(pid) => AddressSpace::of_process(pid).ok().and_then(|space| space.root()),
            None => self.maps_root.clone().filter(|_| self.maps.is_some()),
        };
        options.debug_file_directories.extend(root.map(|root| root.join("usr/lib/debug")));
        options
    }
}

pub(super) fn module_at(path: OsString) -> ModuleName<'static> {
    ModuleName::Path(Vec::from_os_str_lossy(&path).into_owned().into())
}

// Where our own commands look for debug data. clap would show a doc comment as their description.
#[derive(clap::Args)]
pub(super) struct PlaceFlags {
    /// Also search this folder for separate debug files [env: QUICKSYM_DEBUG_FILE_DIRECTORY]
    #[arg(long, value_name = "DIR")]
    debug_file_directory: Vec<PathBuf>,

    /// Also try this dSYM bundle [env: QUICKSYM_DSYM_HINT]
    #[arg(long, value_name = "PATH")]
    dsym_hint: Vec<PathBuf>,

    /// The architecture to take from a fat Mach-O file [env: QUICKSYM_DEFAULT_ARCH]
    #[arg(long, value_name = "ARCH")]
    default_arch: Option<String>,

    /// Ask no debuginfod server [env: QUICKSYM_DEBUGINFOD=0]
    #[arg(long)]
    no_debuginfod: bool,
}

impl PlaceFlags {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.debug_file_directories.extend_from_slice(&self.debug_file_directory);
        options.dsym_hints.extend_from_slice(&self.dsym_hint);
        options.default_architecture = self.default_arch.clone().or(options.default_architecture);
        if self.no_debuginfod {
            options.debuginfod = Some(false);
        }
        options
    }
}

/// A symbolizer for a command that looks addresses up.
pub(super) fn symbolizer(mut options: Options) -> Symbolizer {
    options.skips_scopes = options.spelling.is_imitation();
    let mut symbolizer = Symbolizer::new(options);
    symbolizer.on_open = crate::loader::options::is_on("QUICKSYM_AUTO_INDEX")
        .then_some(indexer::index_in_background);
    symbolizer
}
