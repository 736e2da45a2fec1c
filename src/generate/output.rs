//! Replaces a file in one step, so that a kill or a full disk leaves the old one whole.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::model::error::Result;

const BUFFER_SIZE: usize = 128 << 10;

/// Whether writing `output` would destroy `input`. Comparing opens both, which would wait on a
/// named pipe, so only regular files are compared.
pub(crate) fn would_replace(output: &Path, input: &Path) -> bool {
    output.is_file() && input.is_file() && same_file::is_same_file(output, input).unwrap_or(false)
}

/// Has `write` fill a temporary file beside `path`, which then takes its place.
pub(crate) fn write_atomically<T>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, file);
        let result = write(&mut out)?;
        out.flush()?;
        Ok(result)
    };
    // `/dev/null`, pipes and files that the shell has opened are written to, never replaced.
    let is_open = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|it| path.starts_with(it));
    if is_open || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return fill(&File::options().append(true).open(path)?);
    }
    // A symbolic link stays, and the file behind it is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    // `make_in`, because the usual constructors hide the file from other users.
    let temporary = tempfile::Builder::new()
        .prefix(".quicksym-")
        .make_in(directory, |path| File::create_new(path))?;
    let result = fill(temporary.as_file())?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::error::Cause;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        write_atomically(&path, |out| Ok(out.write_all(b"old")?)).unwrap();
        let failed = write_atomically(&path, |out| {
            out.write_all(&vec![1; 2 * BUFFER_SIZE])?;
            assert_eq!(fs::read(&path).unwrap(), b"old");
            Err::<(), _>(Cause::damaged("the disk is full"))
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
