//! A zlib decoder whose state can be saved and resumed.
//!
//! zlib-rs offers `inflateCopy` only through its C interface, hence the `unsafe`. The gain: any
//! unit of a 381 MB `.debug_info` can be reached again for 17 MB of saved states, where keeping
//! the section would take all 381, and the safe decoder that can be cloned runs at half the speed.

#![allow(unsafe_code)]

use std::ffi::c_int;

use libz_rs_sys as zlib;

use super::Contents;
use crate::model::error::{Cause, Result};
use crate::runtime::system::out_of_memory;

/// What a saved state holds: the 32 kB window and the code tables.
pub(super) const STATE_SIZE: usize = 48 << 10;

const INPUT_SIZE: u64 = 64 << 10;

/// An initialised stream. Its buffer pointers are set afresh before every call that reads them.
struct ZlibStream(Box<zlib::z_stream>);

// SAFETY: the stream owns its state, and nothing in it is tied to a thread.
unsafe impl Send for ZlibStream {}

impl Drop for ZlibStream {
    fn drop(&mut self) {
        // SAFETY: the stream was initialised, and is not used again.
        unsafe { zlib::inflateEnd(&mut *self.0) };
    }
}

pub(super) struct Inflater {
    stream: ZlibStream,
    input: Vec<u8>,
    /// Where `input` starts in the compressed bytes.
    input_offset: u64,
    input_used: usize,
    position: u64,
}

impl Inflater {
    pub fn new() -> Result<Self> {
        let mut stream = Box::<zlib::z_stream>::default();
        let size = size_of::<zlib::z_stream>() as c_int;
        // SAFETY: a default stream is what this call expects, with the library's own version.
        check(unsafe { zlib::inflateInit_(&mut *stream, zlib::zlibVersion(), size) })?;
        Ok(Self {
            stream: ZlibStream(stream),
            input: Vec::new(),
            input_offset: 0,
            input_used: 0,
            position: 0,
        })
    }

    /// For a stream that is used before its end, where the checksum is. It saves a tenth.
    pub fn without_checksum(mut self) -> Self {
        // SAFETY: the stream is initialised.
        unsafe { zlib::inflateValidate(&mut *self.stream.0, 0) };
        self
    }

    /// A second decoder at the same position.
    pub fn fork(&self) -> Result<Self> {
        // zlib-rs refuses to copy a stream that has never been given an output buffer.
        if self.position == 0 {
            return Self::new();
        }
        let mut stream = Box::<zlib::z_stream>::default();
        // SAFETY: the source is initialised, and the destination is ours to overwrite.
        check(unsafe { zlib::inflateCopy(&mut *stream, &*self.stream.0) })?;
        let input_offset = self.input_offset + self.input_used as u64;
        Ok(Self {
            stream: ZlibStream(stream),
            input: Vec::new(),
            input_offset,
            input_used: 0,
            position: self.position,
        })
    }

    /// How many bytes have come out.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Fills `output` with the next bytes. The checksum is tested on reaching the stream's end.
    pub fn fill(&mut self, compressed: &Contents, mut output: &mut [u8]) -> Result<()> {
        while !output.is_empty() {
            if self.input_used == self.input.len() {
                self.input_offset += self.input.len() as u64;
                self.input_used = 0;
                self.input.resize(INPUT_SIZE.min(compressed.len() - self.input_offset) as usize, 0);
                compressed.copy_to(self.input_offset, &mut self.input)?;
            }
            let input = &self.input[self.input_used..];
            let room = output.len().min(1 << 30);
            let stream = &mut *self.stream.0;
            (stream.next_in, stream.avail_in) = (input.as_ptr(), input.len() as _);
            (stream.next_out, stream.avail_out) = (output.as_mut_ptr(), room as _);
            // SAFETY: the stream is initialised, and points at two live buffers of the given sizes.
            let status = unsafe { zlib::inflate(stream, zlib::Z_NO_FLUSH) };
            let written = room - stream.avail_out as usize;
            self.input_used += input.len() - stream.avail_in as usize;
            self.position += written as u64;
            output = &mut output[written..];
            if status != zlib::Z_STREAM_END || !output.is_empty() {
                check(status)?;
            }
        }
        Ok(())
    }
}

fn check(status: c_int) -> Result<()> {
    match status {
        zlib::Z_OK => Ok(()),
        zlib::Z_MEM_ERROR => out_of_memory(STATE_SIZE),
        zlib::Z_STREAM_END | zlib::Z_BUF_ERROR => Err(Cause::damaged("the zlib stream ends early")),
        _ => Err(Cause::damaged("the zlib stream is damaged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unused_decoder_can_be_forked() {
        // The zlib header, and one stored block of two bytes.
        let compressed = bytes::Bytes::from_static(b"\x78\x01\x01\x02\0\xfd\xffhi");
        let (mut fork, mut output) = (Inflater::new().unwrap().fork().unwrap(), [0; 2]);
        fork.fill(&compressed.into(), &mut output).unwrap();
        assert_eq!(&output, b"hi");
    }
}
