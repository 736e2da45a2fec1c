//! What the targets in `fuzz/` run. Each function uses one input in every way that a command can.

mod binaries;
mod cores;
mod logs;
mod names;
mod profiles;

pub use self::{binaries::*, cores::*, logs::*, names::*, profiles::*};

use std::path::Path;

use bstr::ByteSlice;

use crate::model::facts::PathStyle;
use crate::protocol::output::{Names, Printer, Style};
use crate::protocol::{Line, ModuleName, Output, Process, Responder, Session, Settings, Syntax};
use crate::runtime::contained;
use crate::{AddressSpace, Options, Symbolizer};

/// libFuzzer's panic hook ends the process, even for a panic that would have been contained.
pub fn allow_contained_panics() {
    contained::silence();
}

/// They use neither the network nor the user's cache.
fn options() -> Options {
    Options::without_environment().on_warning(|_| {})
}

fn symbolizer() -> Symbolizer {
    Symbolizer::new(options())
}

fn printer(choice: usize) -> Printer {
    let has = |bit: u32| choice >> bit & 1 != 0;
    Printer {
        style: [Style::Llvm, Style::LlvmGnu, Style::Json, Style::Binutils][choice % 4],
        names: [Names::Linkage, Names::Short][usize::from(has(2))],
        paths: [PathStyle::Full, PathStyle::Relative][usize::from(has(3))],
        addresses: true,
        inlines: true,
        pretty: has(4),
        verbose: has(5),
        skip_line_zero: has(6),
        ..Printer::default()
    }
}

/// Request lines about `binary`, or about the modules that they name.
pub fn requests(choice: u8, text: &[u8], binary: &Path) {
    let syntaxes = [Syntax::LlvmSymbolizer, Syntax::LlvmAddr2line, Syntax::Binutils];
    let syntax = syntaxes[usize::from(choice) % syntaxes.len()];
    let name = ModuleName::Path(binary.as_os_str().as_encoded_bytes().to_vec().into());
    let settings = Settings {
        syntax,
        module: (syntax == Syntax::Binutils || choice >= 128).then_some(name),
        has_end_markers: true,
        ..Settings::default()
    };
    answer(settings, printer(choice.into()), text);
}

/// A saved list of mappings, which also serves as the requests.
pub fn maps(path: &Path, text: &[u8]) {
    if let Ok(space) = AddressSpace::from_maps_under(path, Some(".".into())) {
        let settings = Settings {
            syntax: Syntax::LlvmAddr2line,
            process: Some(Process::new(space)),
            ..Settings::default()
        };
        answer(settings, printer(0), &text.replace("-", "\n"));
    }
}

fn answer(settings: Settings, printer: Printer, requests: &[u8]) {
    let mut session = Session::new("fuzz", settings, printer, symbolizer());
    let output = &mut Output::default();
    for line in requests.lines() {
        let _ = session.accept(Line::Text(line), output);
    }
    let _ = session.catch_up(output);
}
