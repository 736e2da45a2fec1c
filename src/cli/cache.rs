//! `quicksym cache`: shows and trims the folder of indexes.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use indicatif::{HumanBytes, HumanDuration};

use super::Run;
use crate::loader::index_store::{Store, StoredFile, open_index};
use crate::loader::options::{Options, parse_size};

/// A lock or temporary file that has not been touched for this long has no writer any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// List, measure, prune or clear the index cache
#[derive(clap::Parser)]
#[command(after_help = "The cache is QUICKSYM_CACHE_DIR, else the platform's cache folder.

Examples:
  quicksym cache
  quicksym cache prune --max-size 2G --max-age 30d")]
pub(super) struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the indexes, the most recently used first (the default)
    List,
    /// Print the size of the cache
    Size,
    /// Remove the least recently used indexes
    #[group(required = true, multiple = true)]
    Prune {
        /// Keep at most this much, such as 500M
        #[arg(long, visible_alias = "size", value_name = "SIZE", env = "QUICKSYM_CACHE_MAX_SIZE", value_parser = parse_size)]
        max_size: Option<u64>,

        /// Keep only what was used within this time, such as 30d
        #[arg(long, visible_aliases = ["age", "older-than"], value_name = "AGE", env = "QUICKSYM_CACHE_MAX_AGE", value_parser = humantime::parse_duration)]
        max_age: Option<Duration>,
    },
    /// Remove every index
    Clear,
}

impl Run for Cache {
    fn run(self, _: &str) -> Result<ExitCode> {
        let directory = Options::default()
            .cache_directory
            .context("there is no cache folder: set QUICKSYM_CACHE_DIR")?;
        let store = Store::new(&directory);
        let mut files = store.files().with_context(|| format!("'{}'", directory.display()))?;
        files.sort_by_key(|file| Reverse(file.last_used));

        let mut out = io::stdout().lock();
        let doomed = match self.action.unwrap_or(Action::List) {
            Action::List => {
                for file in files.iter().filter(|file| file.is_index) {
                    let (size, age) =
                        (HumanBytes(file.size).to_string(), HumanDuration(age(file)).to_string());
                    writeln!(
                        out,
                        "{size:>11}  {age:>10} ago  {}  {}",
                        binary_name(&file.path),
                        file.path.display()
                    )?;
                }
                None
            }
            Action::Size => None,
            Action::Prune { max_size, max_age } => {
                Some(take_surplus(&mut files, max_size, max_age))
            }
            Action::Clear => Some(std::mem::take(&mut files)),
        };
        if let Some(doomed) = doomed {
            for file in &doomed {
                store.remove(file).with_context(|| format!("'{}'", file.path.display()))?;
            }
            writeln!(out, "removed {}", summarize(&doomed))?;
        }
        writeln!(out, "{} in {}", summarize(&files), directory.display())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// `files` come with the most recently used first.
fn take_surplus(
    files: &mut Vec<StoredFile>,
    max_size: Option<u64>,
    max_age: Option<Duration>,
) -> Vec<StoredFile> {
    let mut size = 0;
    let is_surplus = |file: &mut StoredFile| {
        if !file.is_index {
            return age(file) > ABANDONED_AFTER;
        }
        size += file.size;
        max_size.is_some_and(|limit| size > limit) || max_age.is_some_and(|limit| age(file) > limit)
    };
    files.extract_if(.., is_surplus).collect()
}

fn age(file: &StoredFile) -> Duration {
    file.last_used.elapsed().unwrap_or_default()
}

fn summarize(files: &[StoredFile]) -> String {
    let count = files.iter().filter(|file| file.is_index).count();
    format!(
        "{count} {}, {}",
        if count == 1 { "index" } else { "indexes" },
        HumanBytes(files.iter().map(|file| file.size).sum())
    )
}

/// Reading the name must not count as a use, so the time of the last one is put back.
fn binary_name(path: &Path) -> String {
    let accessed = path.metadata().and_then(|metadata| metadata.accessed());
    let index = open_index(path);
    // In a cache that is not ours to change, the worst outcome is a later pruning.
    let _ = accessed.and_then(|time| {
        std::fs::File::open(path)?.set_times(std::fs::FileTimes::new().set_accessed(time))
    });
    index.map_or_else(
        |cause| format!("({cause})"),
        |index| index.description.name.to_str_lossy().escape_debug().to_string(),
    )
}
