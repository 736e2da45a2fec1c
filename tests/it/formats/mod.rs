//! Every container, and every place where debug data can be. `testdata/formats/build.sh` records
//! the address of one instruction in each function; what is expected there comes from the source.

mod agreement;
mod apple;
mod breakpad;
mod converted;
mod elf;
mod generated_pdb;
mod go;
mod objects;
mod pdb;
mod symbols;
mod variables;
mod wasm;
mod windows;
mod zstd;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, SectionKind};

use crate::support::{Run, Sandbox, fixture, line_of, quicksym};

const PERSONALITIES: [&str; 4] = ["", "llvm-symbolizer", "llvm-addr2line -fiC", "addr2line -fiC"];

/// The fixtures that have names but no lines.
const NAMES_ONLY: [&str; 4] =
    ["wasm/names.wasm", "stripped/symbols", "stripped/mini", "pe/exports.dll"];

const UNKNOWN: &str = "?? ??";

struct Probe {
    /// Under `testdata/formats`, perhaps with `:architecture`.
    fixture: String,
    function: String,
    section: String,
    address: String,
}

impl Probe {
    fn wanted(&self) -> Vec<String> {
        match (&*self.fixture, &*self.function) {
            ("pe/exports.dll", "hidden" | "elsewhere") => vec![UNKNOWN.to_owned()],
            (fixture, function) if NAMES_ONLY.contains(&fixture) => name_only(function),
            (_, function) => expected(function),
        }
    }
}

fn probes() -> Vec<Probe> {
    let text = fs::read_to_string(path("probes.txt")).unwrap();
    let probe = |line: &str| {
        let [fixture, function, section, address] =
            line.split(' ').map(String::from).collect::<Vec<_>>().try_into().unwrap();
        Probe { fixture, function, section, address }
    };
    text.lines().map(probe).collect()
}

fn fixtures() -> BTreeSet<String> {
    probes().into_iter().map(|probe| probe.fixture).collect()
}

fn address(fixture: &str, function: &str) -> String {
    probes()
        .into_iter()
        .find(|probe| probe.fixture == fixture && probe.function == function)
        .unwrap()
        .address
}

fn number(address: &str) -> u64 {
    u64::from_str_radix(address.trim_start_matches("0x"), 16).unwrap()
}

fn path(name: &str) -> PathBuf {
    fixture("formats").join(name)
}

/// The addresses of the sections of one kind.
fn ranges(fixture: &str, kind: SectionKind) -> Vec<Range<u64>> {
    let thin = match fixture {
        "macho/fat:arm64" => "macho/library.dylib",
        "macho/fat:x86_64" => "macho/program",
        _ if fixture.starts_with("object/gcc.ko") => "object/gcc.ko",
        _ => fixture,
    };
    let bytes = fs::read(path(thin)).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let range = |section: object::Section<'_, '_>| {
        let start = if fixture.ends_with(".wasm") {
            section.file_range().unwrap().0
        } else {
            section.address()
        };
        start..start + section.size()
    };
    file.sections()
        .filter(|section| section.kind() == kind && section.name() != Ok(".plt"))
        .map(range)
        .collect()
}

/// Copies a fixture, which may be a folder.
fn copy(sandbox: &Sandbox, name: &str, to: &str) -> PathBuf {
    for entry in walkdir::WalkDir::new(path(name))
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let below = entry.path().strip_prefix(path(name)).unwrap();
        sandbox.write(
            Path::new(to).iter().chain(below).collect::<PathBuf>(),
            fs::read(entry.path()).unwrap(),
        );
    }
    sandbox.path(to)
}

/// Changes the one place in `file` that holds `old`.
fn patch(file: &Path, old: &[u8], new: &[u8]) {
    let mut bytes = fs::read(file).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, old).collect();
    assert_eq!(places.len(), 1, "{}", old.escape_ascii());
    bytes[places[0]..][..new.len()].copy_from_slice(new);
    fs::write(file, bytes).unwrap();
}

/// What the source says about the probe in `function`, as `name file:line`, innermost first.
fn expected(function: &str) -> Vec<String> {
    let markers: &[&str] = match function {
        "outer" | "second" => &["inner", "middle", function],
        "setup" => &["inner", function],
        "crossing" => &["elsewhere", function],
        "area" => &["twice", "edge", function],
        _ => &[function],
    };
    let frame = |&marker: &&str| {
        let (name, file) = match marker {
            "inner" | "middle" => (marker, "sample.h"),
            "second" | "elsewhere" => (marker, "second.c"),
            "twice" => ("shapes::twice", "shapes.cpp"),
            "edge" => ("shapes::Square::edge", "shapes.cpp"),
            "area" => ("shapes::Square::area(int) const", "shapes.cpp"),
            _ => (marker, "sample.c"),
        };
        format!("{name} {file}:{}", line_of(&format!("formats/src/{file}"), marker))
    };
    markers.iter().map(frame).collect()
}

fn name_only(function: &str) -> Vec<String> {
    vec![format!("{function} ??")]
}

/// Any personality's reply in the form of [`expected`].
fn chain(reply: &str) -> Vec<String> {
    let lines: Vec<_> = reply.lines().filter(|line| !line.is_empty()).collect();
    let frame = |pair: &[&str]| {
        // gcc renames the functions that it specializes.
        let name = pair[0].split(".constprop").next().unwrap();
        let mut location = pair[1].rsplit(['/', '\\']).next().unwrap().split([':', ' ']);
        match (location.next().unwrap(), location.next().unwrap()) {
            (_, "0" | "?") => format!("{name} ??"),
            (file, line) => format!("{name} {file}:{line}"),
        }
    };
    lines.chunks(2).map(frame).collect()
}

/// The frames at the probe of `function` in `fixture`, looked up in `file`.
#[track_caller]
fn frames(run: Run, file: impl AsRef<Path>, fixture: &str, function: &str) -> Vec<String> {
    chain(&run.arg("-e").arg(file.as_ref()).arg(address(fixture, function)).succeeds())
}

/// Asserts that `file` gives `wanted` for the probe in `outer`, and that `--explain` gives `reason`.
#[track_caller]
fn assert_falls_back(file: &Path, fixture: &str, wanted: &[String], reason: &str) {
    let output = quicksym("--explain -e").arg(file).arg(address(fixture, "outer")).output();
    assert!(output.status.success() && output.stderr.contains(reason), "{output:#?}");
    assert_eq!(chain(&output.stdout), wanted);
}

/// `variables.rs` has the tests for its own fixtures.
fn assert_probes(personality: &str) {
    let probes = probes();
    let mut faults = Vec::new();
    for probe in probes.iter().filter(|probe| !probe.fixture.starts_with("variables/")) {
        let mut run = quicksym(personality).arg("-e").arg(path(&probe.fixture));
        if probe.fixture.starts_with("object/") && probe.section != ".text" {
            run = run.args(["-j", &probe.section]);
        }
        let output = run.arg(&probe.address).output();
        if chain(&output.stdout) != probe.wanted() || !output.stderr.is_empty() {
            faults.push(format!(
                "{} {}: {:?} {}",
                probe.fixture,
                probe.function,
                chain(&output.stdout),
                output.stderr
            ));
        }
    }
    assert!(probes.len() > 200 && faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_probe_has_the_lines_of_the_source_in_every_personality() {
    for personality in PERSONALITIES {
        assert_probes(personality);
    }
}
