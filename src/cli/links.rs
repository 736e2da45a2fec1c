//! `quicksym links`: links that carry the names of the tools that quicksym stands in for.

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::{Run, personalities};

/// Make links named after the tools that quicksym stands in for
#[derive(clap::Parser)]
#[command(after_help = "Example:\n  quicksym links ~/.local/bin")]
pub(super) struct Links {
    /// Where to put the links; created if missing
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Run for Links {
    fn run(self, _program: &str) -> Result<ExitCode> {
        for link in make_links(&self.directory, [])? {
            writeln!(io::stdout(), "{}", link.display())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Makes a link for each tool and for each of `other_names`, or none if another program's file is
/// in the way.
pub(super) fn make_links<'a>(
    directory: &Path,
    other_names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<PathBuf>> {
    let program = env::current_exe().context("cannot find quicksym's own file")?;
    let names = personalities().map(|tool| format!("{}{EXE_SUFFIX}", tool.name));
    let names = names.chain(other_names.into_iter().cloned());
    let links: Vec<_> = names.map(|name| directory.join(name)).collect();
    for link in &links {
        ensure!(
            link.symlink_metadata().is_err() || is_own_link(link, &program),
            "'{}' exists and is not a link to quicksym: remove it or choose another directory",
            link.display()
        );
    }
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create '{}'", directory.display()))?;
    for link in &links {
        replace_link(link, &program)
            .with_context(|| format!("cannot create '{}'", link.display()))?;
    }
    Ok(links)
}

/// A link to this program, or to a quicksym that was installed elsewhere and may be gone.
fn is_own_link(link: &Path, program: &Path) -> bool {
    let is_ours = |name: &OsStr| name.as_encoded_bytes().starts_with(b"quicksym");
    fs::read_link(link)
        .is_ok_and(|target| target == program || target.file_name().is_some_and(is_ours))
}

fn replace_link(link: &Path, program: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    if fs::read_link(link).is_ok_and(|target| target == program) {
        return Ok(());
    }
    // Renamed into place, so that a client running meanwhile never finds the tool missing.
    let directory = link.parent().unwrap_or(link);
    let fresh = tempfile::Builder::new().make_in(directory, |path| symlink(program, path))?;
    Ok(fresh.into_temp_path().persist(link)?)
}
