//! A folder of indexes: the cache, or a shared one laid out like it.
//!
//! `indexes/BUILD_ID.gsym`, and for a binary without a build ID `indexes/size-N/HASH.gsym`, where
//! `N` is the size of its code. Hashing a binary takes time, and the folder says at once whether
//! that could be worth it. Small files with other extensions keep checksums and the queue of
//! automatic indexing.

use std::cell::OnceCell;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::binary::{Binary, Contents, SectionKind};
use crate::format::index::Index;
use crate::model::error::Result;

/// Longer build IDs are hashed, to fit in a file name.
const LONGEST_BUILD_ID: usize = 64;

/// The extensions of a request to index a binary, and of one that has not succeeded.
pub(crate) const QUEUED: &str = "queued";
pub(crate) const FAILED: &str = "failed";
const CHECKSUMS: &str = "checksums";
const QUEUE_LOCK: &str = "queue.lock";

/// What a binary's index is filed under.
pub(crate) struct Key<'a> {
    build_id: &'a [u8],
    /// For a binary without a build ID.
    binary: Option<&'a Binary>,
    content_hash: OnceCell<Result<Bytes>>,
}

impl<'a> Key<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        Self {
            binary: Some(binary).filter(|binary| binary.build_id.is_empty()),
            ..Self::of_build_id(&binary.build_id)
        }
    }

    pub fn of_build_id(build_id: &'a [u8]) -> Self {
        Self { build_id, binary: None, content_hash: OnceCell::new() }
    }

    /// Identifies a binary that has no build ID, also once it is stripped. Empty for any other.
    pub fn content_hash(&self) -> Result<Bytes> {
        let hash = |binary: &Binary| {
            let mut hasher = Sha256::new();
            for section in binary.section_map().iter() {
                hasher.update([section.address, section.size].map(u64::to_le_bytes).as_flattened());
                binary
                    .stored(section)?
                    .for_each_piece(128 << 10, |_, piece| hasher.update(piece))?;
            }
            Ok(Bytes::copy_from_slice(&hasher.finalize()))
        };
        self.content_hash.get_or_init(|| self.binary.map_or(Ok(Bytes::new()), hash)).clone()
    }

    fn folder(&self) -> String {
        let code_size = |binary: &Binary| {
            let code = binary.sections.iter().filter(|section| section.kind == SectionKind::Code);
            code.fold(0u64, |size, section| size.wrapping_add(section.size))
        };
        self.binary.map(|binary| format!("size-{}", code_size(binary))).unwrap_or_default()
    }

    fn file_name(&self) -> Result<String> {
        let name = match self.build_id.len() {
            0 => hex::encode(self.content_hash()?),
            1..=LONGEST_BUILD_ID => hex::encode(self.build_id),
            _ => hex::encode(Sha256::digest(self.build_id)),
        };
        Ok(name + ".gsym")
    }
}

pub(crate) fn open_index(path: &Path) -> Result<Index> {
    Index::parse(Contents::open(path)?.bytes())
}

pub(crate) struct Store {
    root: PathBuf,
}

/// A file of ours in a store.
pub(crate) struct StoredFile {
    pub path: PathBuf,
    pub size: u64,
    /// When it was last read, as far as the file system tells, or else written.
    pub last_used: SystemTime,
    /// Not a lock or a record, nor what a killed writer left behind.
    pub is_index: bool,
}

impl Store {
    pub fn new(directory: &Path) -> Self {
        Self { root: directory.join("indexes") }
    }

    pub fn path_for(&self, key: &Key<'_>) -> Result<PathBuf> {
        Ok(self.root.join(key.folder()).join(key.file_name()?))
    }

    /// Likewise, but the folder's absence saves hashing the binary. Then that is the path given.
    pub fn place_to_look(&self, key: &Key<'_>) -> Result<PathBuf> {
        let folder = self.root.join(key.folder());
        if key.binary.is_none() || folder.is_dir() { self.path_for(key) } else { Ok(folder) }
    }

    /// Where the checksums of the debug data that `key` stands for are remembered.
    pub fn checksums_path(&self, key: &[u8]) -> PathBuf {
        self.root.join(hex::encode(&Sha256::digest(key)[..16])).with_extension(CHECKSUMS)
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root.join(QUEUE_LOCK)
    }

    /// The request that has waited longest.
    pub fn next_queued(&self) -> Option<PathBuf> {
        let is_queued = |file: &StoredFile| file.path.extension().is_some_and(|end| end == QUEUED);
        let queued = self.files().ok()?.into_iter().filter(is_queued);
        Some(queued.min_by_key(|file| file.last_used)?.path)
    }

    /// Only what has the name of one of ours, in a place of ours, and is no link.
    pub fn files(&self) -> io::Result<Vec<StoredFile>> {
        let is_ours = |entry: &walkdir::DirEntry| {
            let size = entry.file_name().to_str().and_then(|name| name.strip_prefix("size-"));
            entry.depth() == 0
                || !entry.file_type().is_dir()
                || size.is_some_and(|size| size.parse::<u64>().is_ok())
        };
        let mut files = Vec::new();
        for entry in
            walkdir::WalkDir::new(&self.root).max_depth(2).into_iter().filter_entry(is_ours)
        {
            match entry.map_err(io::Error::from).and_then(|entry| describe(&entry)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => files.extend(file?),
            }
        }
        Ok(files)
    }

    /// Removes `file`, and its folder if that leaves it empty.
    pub fn remove(&self, file: &StoredFile) -> io::Result<()> {
        match fs::remove_file(&file.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        if let Some(folder) = file.path.parent().filter(|&folder| folder != self.root) {
            // This fails, as it should, while anything is left in it.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

fn describe(entry: &walkdir::DirEntry) -> io::Result<Option<StoredFile>> {
    let name = entry.file_name().to_str().unwrap_or_default();
    let (key, extension) = name.split_once('.').unwrap_or_default();
    let has_key = !key.is_empty() && hex::decode(key).is_ok();
    let is_index = has_key && extension == "gsym";
    let is_record = has_key && [QUEUED, FAILED, CHECKSUMS, "lock"].contains(&extension);
    if !entry.file_type().is_file()
        || !(is_index || is_record || name == QUEUE_LOCK || name.starts_with(".quicksym-"))
    {
        return Ok(None);
    }
    let metadata = entry.metadata()?;
    let modified = metadata.modified()?;
    let last_used = metadata.accessed().map_or(modified, |accessed| accessed.max(modified));
    Ok(Some(StoredFile {
        path: entry.path().to_owned(),
        size: metadata.len(),
        last_used,
        is_index,
    }))
}
