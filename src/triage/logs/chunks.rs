//! Reads a log in runs of whole lines, through one buffer of bounded size.

use std::io::{self, Read};

use super::line;
use crate::triage::limits;

const FIRST_SIZE: usize = 64 << 10;

pub(crate) struct Chunks<'a, R> {
    input: R,
    buffer: &'a mut Vec<u8>,
    /// How much of the buffer holds input, and how much of that has been handed out.
    filled: usize,
    taken: usize,
}

pub(crate) enum Chunk<'a> {
    /// The last line of the input may lack its ending.
    Lines(&'a [u8]),
    /// A piece of a line that is longer than [`limits::LOG_LINE`].
    Overlong(&'a [u8]),
}

impl<'a, R: Read> Chunks<'a, R> {
    /// One buffer serves log after log, since most logs are smaller than it.
    pub fn new(input: R, buffer: &'a mut Vec<u8>) -> Self {
        buffer.resize(FIRST_SIZE, 0);
        Self { input, buffer, filled: 0, taken: 0 }
    }

    /// Blocks only until one line is complete.
    pub fn read(&mut self) -> io::Result<Option<Chunk<'_>>> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= std::mem::take(&mut self.taken);
        loop {
            if self.filled == self.buffer.len() {
                if self.filled >= limits::LOG_LINE {
                    self.taken = self.filled;
                    return Ok(Some(Chunk::Overlong(self.buffer)));
                }
                self.buffer.resize(self.filled * 2, 0);
            }
            let searched = self.filled.saturating_sub(1);
            match self.input.read(&mut self.buffer[self.filled..]) {
                Ok(0) => {
                    self.taken = self.filled;
                    return Ok((self.taken > 0).then(|| Chunk::Lines(&self.buffer[..self.taken])));
                }
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            }
            // A CR at the very end may be the first half of a CRLF.
            let fresh = &self.buffer[searched..self.filled];
            let settled = fresh.iter().rposition(|&byte| byte != b'\r').map_or(0, |at| at + 1);
            let end = line::last_start(&fresh[..settled]);
            if end > 0 {
                self.taken = searched + end;
                return Ok(Some(Chunk::Lines(&self.buffer[..self.taken])));
            }
        }
    }
}

/// Why a file that starts like this would be read as holding nothing, if it would.
pub(crate) fn find_obstacle(start: &[u8]) -> Option<&'static str> {
    match start {
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [9..=126, 0, 9..=126, 0, 9..=126, 0, ..]
        | [0, 9..=126, 0, 9..=126, 0, 9..=126, ..] => {
            Some("the text is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`")
        }
        [0x1f, 0x8b, 8, ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..]
        // LZ4, its legacy frame, and the skippable frame that pzstd starts with.
        | [0x04 | 0x50..=0x5f, 0x22 | 0x2a, 0x4d, 0x18, ..]
        | [0x02, 0x21, 0x4c, 0x18, ..]
        // zlib, compress and lzma.
        | [0x78, 0x01 | 0x9c | 0xda, ..]
        | [0x1f, 0x9d, ..]
        | [0x5d, 0, 0, ..]
        | [b'L', b'Z', b'I', b'P', 1, ..]
        | [0x89, b'L', b'Z', b'O', ..]
        | [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..]
        | [b'7', b'z', 0xbc, 0xaf, ..]
        | [b'R', b'a', b'r', b'!', 0x1a, ..]
        | [b'P', b'K', 3, 4, ..] => Some("the file is compressed; unpack it first"),
        _ => None,
    }
}
