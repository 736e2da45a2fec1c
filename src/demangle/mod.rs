//! Turns mangled C++ and Rust names into text, spelled as the imitated tool spells them.

mod cache;
mod cpp;
mod fuse;
mod guard;
mod limits;
mod msvc;
mod rust;
#[cfg(test)]
mod tests;

use bstr::ByteSlice;

use self::cache::Cache;
use crate::demangle::limits::NAME_LENGTH;
use crate::runtime::contained;

/// Whose spelling to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Llvm,
    Gnu,
}

/// Which manglings to read, as GNU's `--demangle=STYLE` chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Languages {
    #[default]
    All,
    /// `gnu-v3`: a legacy Rust name is read as the C++ name that it imitates.
    Cpp,
    Rust,
}

/// Demangles names and remembers the results. One serves all threads.
pub(crate) struct Demangler {
    dialect: Dialect,
    languages: Languages,
    /// The longest C++ name that GNU's dialect demangles.
    longest: usize,
    cache: Cache,
}

impl Demangler {
    const DEFAULT_CACHE_SIZE: usize = 96 << 20;
    const GNU_LONGEST: usize = 1024;

    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            languages: Languages::All,
            longest: Self::GNU_LONGEST,
            cache: Cache::new(Self::DEFAULT_CACHE_SIZE),
        }
    }

    pub fn with_languages(self, languages: Languages) -> Self {
        Self { languages, ..self }
    }

    /// GNU's `--no-recurse-limit`. Without it, GNU leaves long C++ names mangled.
    pub fn with_long_names(self, allowed: bool) -> Self {
        let longest = if allowed { NAME_LENGTH } else { Self::GNU_LONGEST };
        Self { longest, ..self }
    }

    /// Takes an eighth of the process's memory budget, if that is less than the usual size.
    pub fn within_budget(self, budget: u64) -> Self {
        let size = (budget / 8).min(Self::DEFAULT_CACHE_SIZE as u64);
        let cache = Cache::new(size as usize);
        Self { cache, ..self }
    }

    /// Appends the demangled name, or `name` itself if it is not mangled or cannot be read.
    #[inline]
    pub fn write(&self, name: &[u8], out: &mut Vec<u8>) {
        if self.may_be_mangled(name) && name.len() <= NAME_LENGTH {
            self.write_mangled(name, out);
        } else {
            out.extend_from_slice(name);
        }
    }

    #[inline(never)]
    fn write_mangled(&self, name: &[u8], out: &mut Vec<u8>) {
        self.cache.write(name, out, |out| {
            let start = out.len();
            // The crates panic on a few malformed names.
            let written = contained::run(|| match self.dialect {
                _ if name[0] == b'?' => msvc::write(name, out),
                Dialect::Llvm => write_as_llvm(name, out),
                Dialect::Gnu => write_as_gnu(name, self.languages, self.longest, out),
            });
            if written.flatten().is_none() {
                out.truncate(start);
                out.extend_from_slice(name);
            }
        });
    }

    fn may_be_mangled(&self, name: &[u8]) -> bool {
        match name {
            [b'_', b'Z' | b'R', ..] | [b'.' | b'$', b'_' | b'.', ..] => true,
            [b'?', ..] => self.languages != Languages::Rust,
            [b'_', b'_', b'Z' | b'_', ..] => self.dialect == Dialect::Llvm,
            _ => self.dialect == Dialect::Gnu && name.starts_with(b"_GLOBAL_"),
        }
    }
}

fn write_as_llvm(name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // On PowerPC a function's code has its name with a dot in front.
    let name = copy_prefix(name, usize::from(name.starts_with(b".")), out);
    let suffix = match name {
        [b'?', ..] => return msvc::write(name, out),
        [b'_', b'R', ..] => write_before_suffix(name, out, rust::write)?,
        // Mach-O adds an underscore, and a block two more.
        _ if name.trim_start_with(|c| c == '_').starts_with(b"Z") && name[0] == b'_' => {
            write_before_suffix(name, out, |name, out| cpp::write(Dialect::Llvm, name, out))?
        }
        _ => return None,
    };
    if !suffix.is_empty() {
        out.extend([b" (", suffix, b")"].into_iter().flatten());
    }
    Some(())
}

fn write_as_gnu(
    name: &[u8],
    languages: Languages,
    longest: usize,
    out: &mut Vec<u8>,
) -> Option<()> {
    let name = copy_prefix(name, name.find_not_byteset(b".$")?, out);
    let (name, version) = name.split_at(name.find_byte(b'@').unwrap_or(name.len()));
    let start = out.len();
    let rust_name = match name {
        _ if languages == Languages::Cpp => None,
        [b'_', b'R', ..] => name.split_str(".").next(),
        [b'_', b'Z', b'N', ..] => rust::find_legacy(name),
        _ => None,
    };
    if rust_name.and_then(|name| rust::write(name, out)).is_none() {
        out.truncate(start);
        if languages == Languages::Rust || name.len() > longest {
            return None;
        }
        write_cpp_as_gnu(name, out)?;
    }
    out.extend_from_slice(version);
    Some(())
}

fn write_cpp_as_gnu(name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if let Some([b'_' | b'.' | b'$', kind @ (b'I' | b'D'), b'_', key @ ..]) =
        name.strip_prefix(b"_GLOBAL_")
    {
        out.extend_from_slice(match kind {
            b'I' => b"global constructors keyed to ",
            _ => b"global destructors keyed to ",
        });
        return match key {
            [b'_', b'Z', ..] => cpp::write(Dialect::Gnu, key, out),
            _ => copy_prefix(key, key.len(), out).is_empty().then_some(()),
        };
    }
    name.strip_prefix(b"_Z")?;
    let mut suffix =
        write_before_suffix(name, out, |name, out| cpp::write(Dialect::Gnu, name, out))?;
    // A clone is a word with any numbers after it: `.isra.0.cold` is two.
    while !suffix.is_empty() {
        let starts_clone =
            |&at: &usize| at > 0 && !suffix.get(at + 1).is_some_and(u8::is_ascii_digit);
        let end = memchr::memchr_iter(b'.', suffix).find(starts_clone);
        let (clone, rest) = suffix.split_at(end.unwrap_or(suffix.len()));
        out.extend([b" [clone ", clone, b"]"].into_iter().flatten());
        suffix = rest;
    }
    Some(())
}

/// Appends the first `length` bytes of `name` and gives the rest.
fn copy_prefix<'a>(name: &'a [u8], length: usize, out: &mut Vec<u8>) -> &'a [u8] {
    out.extend_from_slice(&name[..length]);
    &name[length..]
}

/// Demangles the part of `name` before a suffix such as `.cold`, and gives the suffix.
fn write_before_suffix<'a>(
    name: &'a [u8],
    out: &mut Vec<u8>,
    demangle: impl Fn(&[u8], &mut Vec<u8>) -> Option<()>,
) -> Option<&'a [u8]> {
    /// GCC names anonymous types `._0`, so a dot need not begin the suffix.
    const TRIES: usize = 4;
    let start = out.len();
    let from = rust::find_legacy(name).map_or(0, <[u8]>::len);
    let dots = memchr::memchr_iter(b'.', &name[from..]).map(|at| from + at);
    let end = dots.take(TRIES).chain([name.len()]).find(|&end| {
        out.truncate(start);
        demangle(&name[..end], out).is_some()
    })?;
    Some(&name[end..])
}
