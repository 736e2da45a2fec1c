//! The flags that quicksym adds to every tool that looks addresses up.

use std::ffi::OsString;

use bstr::ByteVec;
use clap::builder::FalseyValueParser;

use crate::options::Options;
use crate::protocol::{ModuleName, Origin};

#[derive(clap::Args)]
pub(super) struct LookupFlags {
    /// Take addresses as offsets into this section
    #[arg(short = 'j', long, value_name = "NAME", env = "QUICKSYM_SECTION")]
    section: Option<OsString>,

    /// Take addresses as offsets into the file, as perf script and simpleperf print them
    #[arg(long, env = "QUICKSYM_FILE_OFFSETS", value_parser = FalseyValueParser::new())]
    file_offsets: bool,

    /// Say on stderr where each binary's debug data was sought, and why it was passed over
    /// [env: QUICKSYM_EXPLAIN]
    #[arg(long)]
    explain: bool,
}

impl LookupFlags {
    /// `None` if neither flag was given.
    pub fn origin(&self) -> Option<Origin> {
        let section = self.section.as_deref().filter(|name| !name.is_empty());
        let section =
            section.map(|name| Origin::Section(Vec::from_os_str_lossy(name).into_owned()));
        section.or(self.file_offsets.then_some(Origin::FileStart))
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.explain |= self.explain;
        options
    }
}

pub(super) fn module_at(path: OsString) -> ModuleName<'static> {
    ModuleName::Path(Vec::from_os_str_lossy(&path).into_owned().into())
}
