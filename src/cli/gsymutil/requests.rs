//! `--addresses-from-stdin`: each line is an address and the path of a GSYM file.

use std::io::{self, Write};

use bstr::ByteSlice;

use super::Stop;
use super::lookup::AnswerLayout;
use crate::format::gsym::Reader;
use crate::protocol::{self, Line, Output, Responder, parse_number};
use crate::runtime::limits;

pub(super) fn serve(program: &str, style: &AnswerLayout, output: &mut Output) -> Result<(), Stop> {
    let mut requests = Requests { program, style, current: None, stop: None };
    let result = protocol::serve(&mut requests, output);
    match requests.stop {
        Some(stop) => Err(stop),
        None => Ok(result?),
    }
}

struct Requests<'a> {
    program: &'a str,
    style: &'a AnswerLayout,
    /// The file of the last request, under the path as it was given.
    current: Option<(Vec<u8>, Reader)>,
    /// The first bad line ends the tool, as it ends llvm-gsymutil.
    stop: Option<Stop>,
}

impl Requests<'_> {
    fn answer(&mut self, line: Line<'_>, output: &mut Output) -> Result<(), Stop> {
        let Line::Text(line) = line else {
            let limit = limits::REQUEST_LENGTH;
            return Err(Stop::request(format_args!(
                "a line is longer than the limit of {limit} bytes"
            )));
        };
        let (address, path) = line.split_once_str(" ").unwrap_or((line, b""));
        let invalid = || {
            Stop::request(format_args!(
                "invalid address {}, expected: Address GsymFile",
                address.as_bstr()
            ))
        };
        let reader = match &self.current {
            Some((current, reader)) if current == path => reader,
            None if path.is_empty() => return Err(invalid()),
            _ => &self.current.insert((path.to_vec(), super::open(&path.to_path_lossy())?)).1,
        };
        self.style.write(reader, parse_number(address).ok_or_else(invalid)?, &mut output.buffer)?;
        output.buffer.push(b'\n');
        Ok(output.flush_if_full()?)
    }
}

impl Responder for Requests<'_> {
    fn accept(&mut self, line: Line<'_>, output: &mut Output) -> io::Result<()> {
        self.answer(line, output).map_err(|stop| {
            self.stop = Some(stop);
            io::ErrorKind::InvalidInput.into()
        })
    }

    /// Each request is answered as it arrives.
    fn catch_up(&mut self, _: &mut Output) -> io::Result<()> {
        Ok(())
    }

    fn warn(&mut self, message: &str) {
        let _ = writeln!(io::stderr(), "{}: warning: {message}", self.program);
    }
}
