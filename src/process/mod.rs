//! Turns the run-time addresses of a process into files and link-time addresses.

mod files;
mod maps;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use crate::binary::{Binary, Segment};
use crate::error::{Cause, Error, Result};
use crate::limits;
use maps::Mapping;

/// How long the mappings of a running process are trusted: it may swap one library for another.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Where the mappings come from.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Running {
        pid: u32,
    },
    /// `root` is where the process's `/` is now.
    Saved {
        maps: PathBuf,
        root: Option<PathBuf>,
    },
}

#[derive(Debug)]
pub(crate) struct Process {
    source: Source,
    /// The user's copy of one of the files, if the original is gone or stripped.
    substitute: Option<PathBuf>,
    mappings: Vec<Mapping>,
    /// The file of each mapping, once it has been sought.
    files: Vec<Option<PathBuf>>,
    read_at: Instant,
    /// The process has had time to load a library since the mappings were read.
    may_have_grown: bool,
}

/// A run-time address, and the mapping that gives it its meaning.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    address: u64,
    mapping: usize,
}

impl Source {
    /// Where the process's `/` is, unless it is known to be ours.
    pub fn root(&self) -> Option<PathBuf> {
        match self {
            Self::Running { pid } => Some(format!("/proc/{pid}/root").into()),
            Self::Saved { root, .. } => root.clone(),
        }
    }

    fn read(&self) -> Result<Vec<Mapping>, Error> {
        let path = match self {
            Self::Running { pid } => format!("/proc/{pid}/maps").into(),
            Self::Saved { maps, .. } => maps.clone(),
        };
        let read = || {
            let mut text = Vec::new();
            fs::File::open(&path)?.take(limits::MAPS_SIZE + 1).read_to_end(&mut text)?;
            if text.len() as u64 > limits::MAPS_SIZE {
                let limit = limits::MAPS_SIZE;
                return Err(Cause::Limit(format!("it is longer than the limit of {limit} bytes")));
            }
            maps::parse(&text)
        };
        read().map_err(|cause| cause.at(&path))
    }
}

impl Process {
    /// `substitute` is used in place of the mapped file that has its name, which must exist.
    pub fn open(source: Source, substitute: Option<PathBuf>) -> Result<Self, Error> {
        let mappings = source.read()?;
        if let Some(path) = &substitute {
            check_substitute(path, &source, &mappings).map_err(|cause| cause.at(path))?;
        }
        Ok(Self {
            files: vec![None; mappings.len()],
            mappings,
            source,
            substitute,
            read_at: Instant::now(),
            may_have_grown: false,
        })
    }

    /// To be called before waiting for requests. Earlier places are then no longer valid.
    pub fn pause(&mut self) {
        self.may_have_grown = matches!(self.source, Source::Running { .. });
    }

    /// `None` if no file is mapped there.
    pub fn find(&mut self, address: u64) -> Option<Place> {
        let mut mapping = self.find_mapping(address);
        if self.may_have_grown && (mapping.is_none() || self.read_at.elapsed() > FRESH_FOR) {
            self.may_have_grown = false;
            self.read_at = Instant::now();
            // Once the process has ended, its last mappings stay in use.
            if let Ok(mappings) = self.source.read() {
                self.files = vec![None; mappings.len()];
                self.mappings = mappings;
            }
            mapping = self.find_mapping(address);
        }
        Some(Place { address, mapping: mapping? })
    }

    fn find_mapping(&self, address: u64) -> Option<usize> {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        let index = after.checked_sub(1)?;
        let mapping = Some(&self.mappings[index]).filter(|it| it.addresses.contains(&address))?;
        if !mapping.path.is_empty() {
            return Some(index);
        }
        // The pages of `.bss` are anonymous, and directly follow the file's.
        let before = &self.mappings[index.checked_sub(1)?];
        (before.addresses.end == mapping.addresses.start && !before.path.is_empty())
            .then(|| index - 1)
    }

    /// The path under which to open the file that is mapped at `place`.
    pub fn file(&mut self, place: Place) -> &Path {
        let mapping = &self.mappings[place.mapping];
        self.files[place.mapping].get_or_insert_with(|| {
            let substitute = self.substitute.clone().filter(|path| stands_for(path, mapping));
            substitute.unwrap_or_else(|| files::find(&self.source, mapping))
        })
    }

    /// The address that the linker gave to `place` in `binary`, which is the file mapped there.
    ///
    /// A file offset alone does not tell: lld packs segments without padding, so one page of the
    /// file is mapped at up to four addresses. But all segments move by the same amount, and the
    /// code's mapping shows by how much.
    pub fn link_address(&self, place: Place, binary: &Binary) -> Option<u64> {
        let own = &self.mappings[place.mapping];
        let is_same_file = |other: &&Mapping| other.path == own.path || other.path.is_empty();
        let (before, after) = self.mappings.split_at(place.mapping + 1);
        // Code comes before variables, and after the headers and constants.
        let before = before.iter().rev().take_while(is_same_file);
        let mut nearby = before.chain(after.iter().take_while(is_same_file));
        let code = nearby.find(|other| other.is_executable == Some(true) && !other.path.is_empty());
        let mapping = code.unwrap_or(own);
        let link = |segment: &Segment| {
            let offset = place
                .address
                .wrapping_sub(mapping.addresses.start)
                .wrapping_add(mapping.file_offset);
            offset.wrapping_sub(segment.file_offset).wrapping_add(segment.address)
        };
        let length = mapping.addresses.end - mapping.addresses.start;
        let is_mapped = |segment: &&Segment| {
            segment.file_offset < mapping.file_offset.saturating_add(length)
                && mapping.file_offset < segment.file_offset.saturating_add(segment.file_size)
                && (segment.is_executable || code.is_none())
        };
        let holds_place =
            |segment: &&Segment| link(segment).wrapping_sub(segment.address) < segment.file_size;
        let mut segments = binary.segments.iter().filter(is_mapped);
        let segment = segments.clone().find(holds_place);
        segment.or_else(|| code.and(segments.next())).map(link).or_else(|| {
            // A separate debug file keeps its segments' addresses but not their offsets. The first
            // mapping, which starts with the header, then shows where the file was put.
            let mut earlier = self.mappings[..=place.mapping].iter().rev().take_while(is_same_file);
            let first = earlier
                .by_ref()
                .filter(|other| other.file_offset == 0 && !other.path.is_empty())
                .last()?;
            let has_no_code =
                binary.segments.iter().any(|it| it.is_executable && it.file_size == 0);
            has_no_code
                .then(|| (place.address - first.addresses.start).wrapping_add(binary.base_address))
        })
    }
}

fn check_substitute(path: &Path, source: &Source, mappings: &[Mapping]) -> Result<()> {
    let unsuitable = |reason: &str| Cause::Unsuitable(reason.into());
    let mapping = mappings.iter().find(|mapping| stands_for(path, mapping));
    let mapping =
        mapping.ok_or_else(|| unsuitable("the process has mapped no file of this name"))?;
    // The file at the path in a saved list may be the one that is another build.
    if matches!(source, Source::Running { .. })
        && let (Ok(given), Ok(mapped)) =
            (Binary::open(path), Binary::open(&files::find(source, mapping)))
        && given.build_id != mapped.build_id
    {
        return Err(unsuitable("the process has mapped another build of it"));
    }
    Ok(())
}

/// Whether `path` has the mapped file's name, or that name with `.debug` added.
fn stands_for(path: &Path, mapping: &Mapping) -> bool {
    let mapped = mapping.path.rsplit_str("/").next().unwrap_or_default();
    let is_named = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        !mapped.is_empty() && (name == mapped || name.strip_suffix(b".debug") == Some(mapped))
    };
    // The kernel lists the name at the end of all links.
    is_named(path) || path.canonicalize().is_ok_and(|path| is_named(&path))
}
