//! Truncated and mutated copies of each kind of file: no command crashes or hangs, and every
//! request still gets its one reply.

use std::fs;
use std::path::Path;

use object::{Object, ObjectSection, SectionKind};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use walkdir::WalkDir;

use crate::support::{Output, Sandbox, fixture};

/// Binaries that are damaged themselves.
const BINARIES: &str = "elf/aarch64-be elf/clang-cpp elf/gcc-cpp elf/gcc-dwarf2 elf/gcc-dwarf64 \
    elf/i386 elf/rust-v0 elf/zdebug elf/zlib elf/zstd gsym/fold-clang-lld gsym/fold-gcc-gold \
    formats/lto/gcc formats/variables/gcc formats/stripped/mini formats/macho/program \
    formats/macho/fat:arm64 formats/map-x86_64/program formats/object/riscv64.ko \
    formats/object/gcc.ko.xz formats/pe/x86_64.exe formats/pe/dwarf-i686.exe \
    formats/pe/exports.dll formats/pe/sample.o formats/wasm/dwarf.wasm formats/wasm/names.wasm";

/// A binary, and the file beside it that is damaged.
const COMPANIONS: [(&str, &str); 9] = [
    ("elf/linked", "linked.debug"),
    ("formats/stripped/symbols", "symbols.debug"),
    ("formats/split/gcc5", "gcc5-sample.dwo"),
    ("formats/package/clang5", "clang5.dwp"),
    ("formats/dwz/gnu", "gnu.shared"),
    ("formats/macho/program", "program.dSYM/Contents/Resources/DWARF/program"),
    ("formats/map-x86_64/program", "sample.o"),
    ("formats/map-arm64/program", "libsecond.a"),
    ("formats/pe/x86_64.exe", "x86_64.pdb"),
];

/// Commands that make `FILE.gsym`, which is then damaged.
const CONVERSIONS: [&str; 3] = [
    "llvm-gsymutil --merged-functions --output-version=1 --convert",
    "llvm-gsymutil --merged-functions --output-version=2 --convert",
    "index",
];

/// Each copy also goes to one of these, which read all of it.
const BINARY_READERS: [&str; 3] = [
    "index --verify -o out",
    "inspect",
    "llvm-gsymutil --merged-functions --verify -o out --convert",
];

/// Of all files together. `QUICKSYM_TEST_MUTATIONS` asks for another number.
const COPIES: usize = 200;

const ADDRESSES: usize = 100;

struct Victim {
    sandbox: Sandbox,
    binary: String,
    file: String,
    intact: Vec<u8>,
    /// The offsets to damage. Most of a PDB or Mach-O file is padding.
    used: Vec<usize>,
    requests: Vec<String>,
}

impl Victim {
    /// `file` is in the folder of `binary`, once the `conversion` has run.
    fn new(binary: &str, file: Option<&str>, conversion: Option<&str>) -> Self {
        let (sandbox, (folder, binary)) = (Sandbox::new(), binary.rsplit_once('/').unwrap());
        let folder = fixture(folder);
        for entry in WalkDir::new(&folder).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file() {
                let name = entry.path().strip_prefix(&folder).unwrap();
                sandbox.write(name, fs::read(entry.path()).unwrap());
            }
        }
        let file = file.unwrap_or(binary.trim_end_matches(":arm64"));
        if let Some(command) = conversion {
            let run = sandbox.capped(command).args([binary, "-o", file]);
            run.succeeds();
        }
        let intact = fs::read(sandbox.path(file)).unwrap();
        let is_used = |&offset: &usize| {
            let recent = &intact[offset.saturating_sub(3)..=offset];
            recent.iter().any(|&byte| !matches!(byte, 0 | 0xff))
        };
        let places = addresses(&folder, binary).into_iter();
        let places = places.map(|address| format!("{address:#x}"));
        let ask =
            |place| ["CODE", "DATA", "FRAME"].map(|verb| format!("{verb} {binary} {place}\n"));
        Self {
            used: (0..intact.len()).filter(is_used).collect(),
            requests: places.chain(["main".into()]).flat_map(ask).collect(),
            binary: binary.to_owned(),
            file: file.to_owned(),
            sandbox,
            intact,
        }
    }

    /// Changes up to 16 bytes, and cuts one copy in eight short.
    fn damage(&self, seed: usize) {
        let seed = (seed as u64).to_le_bytes().repeat(4);
        let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let place = |random: &mut TestRng| self.used[random.random_range(0..self.used.len())];
        let mut bytes = self.intact.clone();
        for _ in 0..1 << random.random_range(0..5) {
            bytes[place(random)] = [0, 0xff, random.random()][random.random_range(0..3)];
        }
        if random.random_ratio(1, 8) {
            bytes.truncate(place(random));
        }
        self.sandbox.write(&self.file, bytes);
    }

    fn ask(&self) -> Output {
        let run = self.sandbox.capped("llvm-symbolizer --output-style=JSON");
        run.stdin(self.requests.concat()).output()
    }

    fn read_whole(&self, turn: usize) -> Output {
        let run = if self.file.ends_with(".gsym") {
            self.sandbox.capped("llvm-gsymutil").arg(&self.file)
        } else {
            let command = BINARY_READERS[turn % BINARY_READERS.len()];
            self.sandbox.capped(command).arg(&self.binary)
        };
        run.output()
    }
}

/// Spread over the code and the variables.
fn addresses(folder: &Path, binary: &str) -> Vec<u64> {
    let plain = binary.replace("fat:arm64", "library.dylib");
    let bytes = fs::read(folder.join(plain.trim_end_matches(".xz"))).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let all: Vec<_> = file
        .sections()
        .filter(|section| matches!(section.kind(), SectionKind::Text | SectionKind::Data))
        .flat_map(|section| {
            let start = match file.format() {
                object::BinaryFormat::Wasm => section.file_range().unwrap().0,
                _ => section.address(),
            };
            start..start + section.size()
        })
        .collect();
    let step = all.len().div_ceil(ADDRESSES);
    all.into_iter().step_by(step).collect()
}

fn victims() -> Vec<Victim> {
    let binaries = BINARIES.split(' ').map(|binary| (binary, None, None));
    let companions = COMPANIONS.map(|(binary, file)| (binary, Some(file), None));
    let converted = CONVERSIONS
        .map(|command| ("gsym/fold-clang-lld", Some("fold-clang-lld.gsym"), Some(command)));
    let all = binaries.chain(companions).chain(converted);
    all.map(|(binary, file, conversion)| Victim::new(binary, file, conversion)).collect()
}

#[test]
fn damage_costs_no_reply_and_causes_no_crash() {
    let copies =
        std::env::var("QUICKSYM_TEST_MUTATIONS").map_or(COPIES, |count| count.parse().unwrap());
    let victims = victims();
    let sound: Vec<_> = victims.iter().map(|victim| victim.ask().stdout).collect();
    let (mut faults, mut noticed) = (Vec::new(), 0);
    for seed in 0..copies {
        let (turn, position) = (seed / victims.len(), seed % victims.len());
        let victim = &victims[position];
        victim.damage(seed);
        let (replies, report) = (victim.ask(), victim.read_whole(turn));
        noticed += usize::from(replies.stdout != sound[position]);
        let is_answered =
            replies.status.success() && replies.stdout.lines().count() == victim.requests.len();
        let has_ended = matches!(report.status.code(), Some(0 | 1));
        for (output, is_well) in [(replies, is_answered), (report, has_ended)] {
            if !is_well || output.stderr.contains("panicked") {
                let (file, Output { status, stderr, .. }) = (&victim.file, output);
                faults.push(format!("{file}, seed {seed}: {status}: {stderr}"));
            }
        }
    }
    println!("the damage changed a reply in {noticed} of {copies} copies");
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(noticed > copies / 10);
}
