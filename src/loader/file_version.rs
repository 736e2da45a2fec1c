//! Tells that a file has been written or replaced, without reading it.

use std::path::Path;
use std::time::{Duration, SystemTime};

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

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether it was last changed so long before `time` that any change since shows. File systems
    /// round times to a tick of the system's clock, and some to two seconds.
    pub fn is_settled_by(&self, time: SystemTime) -> bool {
        let since_1970 = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        let changed = match self.node {
            _ if !cfg!(unix) => self.modified.and_then(since_1970),
            [.., seconds, nanoseconds] => {
                Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
            }
        };
        changed.zip(since_1970(time)).is_some_and(|(changed, time)| {
            let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2000 } else { 20 });
            changed.saturating_add(tick) < time
        })
    }
}
