//! Truncated and mutated copies of each kind of file: every request still gets its one reply.

use super::*;

/// A fixture, and the file of its folder to damage.
const TARGETS: [(&str, &str); 16] = [
    ("macho/program", "program"),
    (
        "macho/program",
        "program.dSYM/Contents/Resources/DWARF/program",
    ),
    ("macho/fat:arm64", "fat"),
    ("map-x86_64/program", "program"),
    ("map-x86_64/program", "sample.o"),
    ("map-arm64/program", "libsecond.a"),
    ("pe/x86_64.exe", "x86_64.exe"),
    ("pe/x86_64.exe", "x86_64.pdb"),
    ("pe/exports.dll", "exports.dll"),
    ("pe/sample.o", "sample.o"),
    ("wasm/dwarf.wasm", "dwarf.wasm"),
    ("object/riscv64.ko", "riscv64.ko"),
    ("split/gcc5", "gcc5-sample.dwo"),
    ("package/clang5", "clang5.dwp"),
    ("dwz/gnu", "gnu.shared"),
    ("variables/gcc", "gcc"),
];

/// `QUICKSYM_TEST_MUTATIONS` asks for a longer run.
const COPIES_OF_EACH: u64 = 8;

#[test]
fn damage_costs_no_reply_and_causes_no_crash() {
    let copies = std::env::var("QUICKSYM_TEST_MUTATIONS")
        .map_or(COPIES_OF_EACH, |count| count.parse().unwrap());
    let mut faults = Vec::new();
    for (fixture, target) in TARGETS {
        let (sandbox, (folder, _)) = (Sandbox::new(), fixture.split_once('/').unwrap());
        let target = copy(&sandbox, folder, folder).join(target);
        let intact = fs::read(&target).unwrap();
        // Most of a PDB or Mach-O file is padding.
        let used: Vec<_> = (0..intact.len())
            .filter(|&offset| {
                intact[offset.saturating_sub(3)..=offset]
                    .iter()
                    .any(|&byte| !matches!(byte, 0 | 0xff))
            })
            .collect();
        let ranges = [SectionKind::Text, SectionKind::Data].map(|kind| ranges(fixture, kind));
        let addresses = ranges.into_iter().flatten().flatten().step_by(11);
        let requests: Vec<_> = addresses
            .flat_map(|address| {
                ["CODE", "DATA", "FRAME"]
                    .map(|command| format!("{command} {fixture} {address:#x}\n"))
            })
            .collect();

        for seed in 0..copies {
            let mut state = seed;
            let mut random = || {
                state = state
                    .wrapping_mul(6_364_136_223_846_793_005)
                    .wrapping_add(1_442_695_040_888_963_407);
                (state >> 33) as usize
            };
            let mut bytes = intact.clone();
            (0..4).for_each(|_| {
                bytes[used[random() % used.len()]] = [0, 0xff, random() as u8][random() % 3]
            });
            if seed % 8 == 7 {
                bytes.truncate(used[random() % used.len()]);
            }
            fs::write(&target, bytes).unwrap();
            let output = sandbox
                .quicksym("llvm-symbolizer --output-style=JSON")
                .stdin(requests.concat())
                .output();
            if !output.status.success()
                || output.stdout.lines().count() != requests.len()
                || output.stderr.contains("panicked")
            {
                faults.push(format!(
                    "{}, seed {seed}: {}",
                    target.display(),
                    output.stderr
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
