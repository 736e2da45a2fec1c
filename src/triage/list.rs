//! The lists that users keep: known signatures and frames to skip.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::logs::chunks;
use crate::model::error::{Cause, Error};
use crate::triage::limits;

/// The entries of a list with their line numbers. `#` starts a comment.
pub(crate) fn read_list(path: &Path) -> Result<Vec<(usize, String)>, Error> {
    let read = || -> Result<Vec<u8>, Cause> {
        let mut bytes = Vec::new();
        File::open(path)?.take(limits::LIST_SIZE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limits::LIST_SIZE {
            return Err(Cause::Limit(format!(
                "a list may have at most {} MiB",
                limits::LIST_SIZE >> 20
            )));
        }
        chunks::find_obstacle(&bytes)
            .map_or(Ok(bytes), |obstacle| Err(Cause::Unsuitable(obstacle.to_owned())))
    };
    let bytes = read().map_err(|cause| cause.at(path))?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\u{feff}', "");
    let entries = text
        .split(['\n', '\r'])
        .map(|line| line.split('#').next().unwrap_or_default().trim().to_owned());
    Ok((1..).zip(entries).filter(|(_, entry)| !entry.is_empty()).collect())
}
