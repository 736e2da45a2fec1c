//! Rust names, in the legacy mangling and in v0.

use std::io::Write;

use bstr::ByteSlice;

use crate::demangle::limits::DEMANGLED_LENGTH;

/// A legacy name is a C++ name whose last part is a hash. This gives it without any suffix.
pub(super) fn find_legacy(name: &[u8]) -> Option<&[u8]> {
    const HASH: usize = "17h0123456789abcdef".len();
    let ends_with_hash = |end: usize| match name.get(end.wrapping_sub(HASH)..=end) {
        Some([b'1', b'7', b'h', digits @ .., b'E']) => digits.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    };
    let dots = memchr::memchr_iter(b'.', name);
    let mut ends = dots.chain([name.len()]).filter(|&end| end > 0);
    let end = ends.find(|&end| ends_with_hash(end - 1))?;
    Some(&name[..end])
}

/// Appends the text of `name`, which has no suffix, without hashes.
pub(super) fn write(name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let symbol = rustc_demangle::try_demangle(name.to_str().ok()?).ok()?;
    let start = out.len();
    write!(out, "{symbol:#}").ok()?;
    // The crate reports the faults that it finds late in the text itself.
    let text = &out[start..];
    let faults = ["{invalid syntax}", " limit reached}"];
    let is_faulty = text.contains(&b'{') && faults.iter().any(|fault| text.contains_str(fault));
    (!is_faulty && text.len() <= DEMANGLED_LENGTH).then_some(())
}
