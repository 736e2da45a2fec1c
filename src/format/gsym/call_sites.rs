//! A record's call sites: for each return address, patterns for the name of the function called.

use gimli::Reader as _;
use smallvec::SmallVec;

use super::encoding::{Encoder, Encoding, Fault, Input};

/// One call that a function makes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallSite {
    /// The return address less the record's start.
    pub return_offset: u64,
    pub flags: u8,
    /// Regular expressions, as offsets into the string table. An indirect call has none.
    pub patterns: SmallVec<[u64; 2]>,
}

impl CallSite {
    /// The flags by name: the callee is in this image, or in another.
    pub const FLAGS: [(&str, u8); 2] = [("InternalCall", 1), ("ExternalCall", 2)];
}

/// The sites in the order stored, which need not be that of their addresses.
pub(super) fn read(
    mut input: Input<'_>,
    encoding: Encoding,
) -> Result<impl Iterator<Item = Result<CallSite, Fault>>, Fault> {
    let count = input.read_u32()?;
    Ok((0..count).map(move |_| {
        let mut site = CallSite {
            return_offset: input.read_u64()?,
            flags: input.read_u8()?,
            patterns: SmallVec::new(),
        };
        for _ in 0..input.read_u32()? {
            site.patterns.push(encoding.read_offset(&mut input)?);
        }
        Ok(site)
    }))
}

pub(super) fn write(sites: &[CallSite], out: &mut Encoder<'_>) {
    out.u32(sites.len() as u32);
    for site in sites {
        out.uint(site.return_offset, 8);
        out.u8(site.flags);
        out.u32(site.patterns.len() as u32);
        for &pattern in &site.patterns {
            out.offset(pattern);
        }
    }
}
