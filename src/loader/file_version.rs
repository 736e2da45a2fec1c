//! Tells that a file has been written or replaced, without reading it.

use std::path::Path;
use std::time::SystemTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    size: u64,
    modified: Option<SystemTime>,
    /// On Unix: the device, the inode, and the time of its last change, which no tool can set back.
    node: [u64; 4],
}

impl FileVersion {
    /// `None` unless there is a regular file at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        #[cfg(unix)]
        let node = {
            use std::os::unix::fs::MetadataExt;
            [
                file.dev(),
                file.ino(),
                file.ctime().cast_unsigned(),
                file.ctime_nsec().cast_unsigned(),
            ]
        };
        #[cfg(not(unix))]
        let node = [0; 4];
        Some(Self { size: file.len(), modified: file.modified().ok(), node })
    }
}
