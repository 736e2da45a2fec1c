//! Finds the file behind a mapping, which may be deleted or lie in another root.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Source;
use super::maps::Mapping;

/// If the file is out of reach, this gives a path that fails to open and shows the user why. It
/// never gives a newer file that took the deleted one's name.
pub(super) fn find(source: &Source, mapping: &Mapping) -> PathBuf {
    let mut listed = mapping.path.clone();
    if mapping.is_deleted {
        listed.extend_from_slice(b" (deleted)");
    }
    let listed = listed.to_path_lossy().into_owned();
    let Some(root) = source.root() else {
        return listed;
    };
    let rooted = root.join(listed.strip_prefix("/").unwrap_or(&listed));
    let Source::Running { pid } = source else {
        return rooted;
    };

    let process = PathBuf::from(format!("/proc/{pid}"));
    let (start, end) = (mapping.addresses.start, mapping.addresses.end);
    let is_mapped_file =
        |path: &Path| identity(path).is_some_and(|(_, inode)| inode == mapping.inode);
    match (identity(&listed), identity(&rooted)) {
        // Debug files are found more easily beside the plain path.
        (Some(ours), Some(theirs)) if ours == theirs => return listed,
        // Under `chroot` the kernel lists the path as we see it.
        (Some(_), _) if is_mapped_file(&listed) && !is_mapped_file(&rooted) => return listed,
        (_, Some(_)) => return rooted,
        _ => {}
    }
    // Only a privileged user may open the first; the others need no more than reading the maps.
    let links = [process.join(format!("map_files/{start:x}-{end:x}")), process.join("exe")];
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    (links.into_iter().chain(descriptors.map(|entry| entry.path())))
        .find(|link| {
            fs::read_link(link).is_ok_and(|target| target == listed) && is_mapped_file(link)
        })
        .unwrap_or(rooted)
}

/// The device and the inode.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}
