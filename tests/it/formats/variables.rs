//! `DATA` and `FRAME`.

use super::*;
use crate::support::address_of;

const SOURCE: &str = "formats/src/variables.cpp";
const BUILDS: [&str; 4] =
    ["variables/clang", "variables/clang-optimized", "variables/split", "variables/gcc"];

fn ask(fixture: &str, request: String) -> Vec<String> {
    let reply = quicksym("llvm-symbolizer -e").arg(path(fixture)).arg(request).succeeds();
    reply.trim_end().lines().map(|line| line.rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn data_gives_the_declaration_for_every_byte_of_a_global() {
    let globals = [
        ("table", "table", 60),
        ("_ZN5Tally9instancesE", "Tally::instances", 8),
        ("_ZN5space4pairE", "space::pair", 8),
        ("_ZL4flag", "flag", 1),
    ];
    // gcc's DWARF 5 gives the file in a form that LLVM does not report; `agreement.rs` covers it.
    for build in BUILDS.into_iter().filter(|&build| build != "variables/gcc") {
        for (symbol, name, size) in globals {
            let (start, line) = (
                address_of(path(build), symbol),
                line_of(SOURCE, name.rsplit(':').next().unwrap()),
            );
            for address in [start, start + size - 1] {
                let wanted =
                    [name.to_owned(), format!("{start} {size}"), format!("variables.cpp:{line}")];
                assert_eq!(ask(build, format!("DATA {address:#x}")), wanted, "{build}");
            }
        }
    }
}

#[test]
fn data_finds_a_declaration_wherever_the_dwarf_is() {
    let builds = [
        "macho/program",
        "map-x86_64/program",
        "map-arm64/program",
        "package/gcc4",
        "package/clang5",
        "dwz/gnu",
        "pe/dwarf-x86_64.exe",
    ];
    for build in builds {
        let start =
            address_of(path(build), if build.starts_with("ma") { "_origin" } else { "origin" });
        let reply = ask(build, format!("DATA {:#x}", start + 8));
        assert_eq!(
            [&*reply[0], &reply[2]],
            ["origin", &format!("sample.c:{}", line_of("formats/src/sample.c", "origin"))],
            "{build}"
        );
    }
}

#[test]
fn an_upper_bound_is_unsigned() {
    let reply = ask("variables/gcc", format!("FRAME {}", address("variables/gcc", "wide")));
    assert!(reply[1] == "buffer" && reply[3].ends_with(" 256 ??"), "{reply:?}");
}

#[test]
fn frame_lists_each_local_with_its_place_and_size() {
    for build in BUILDS.into_iter().chain(["variables/tagged"]) {
        let reply = ask(build, format!("FRAME {}", address(build, "locals")));
        let find = |name: &str| {
            reply
                .chunks(4)
                .find(|local| local[1] == name)
                .unwrap_or_else(|| panic!("{build}: {name}"))
        };
        let numbers = |name| {
            find(name)[3].split(' ').map(|number| number.parse::<i64>().ok()).collect::<Vec<_>>()
        };
        for (function, name) in [("locals", "grid"), ("locals", "constant"), ("nested", "scratch")]
        {
            assert_eq!(
                find(name)[..3],
                [function, name, &format!("variables.cpp:{}", line_of(SOURCE, name))],
                "{build}"
            );
            assert_eq!(
                numbers(name)[2].is_some(),
                build == "variables/tagged",
                "{build}: the tag of {name}"
            );
        }
        for (name, size) in [
            ("grid", 24),
            ("constant", 8),
            ("colour", 2),
            ("field", 8),
            ("method", 16),
            ("text", 8),
            ("reference", 8),
        ] {
            assert_eq!(numbers(name)[1], Some(size), "{build}: {name}");
        }
        let (grid, constant) = (numbers("grid")[0].unwrap(), numbers("constant")[0].unwrap());
        assert!(constant + 8 <= grid || grid + 24 <= constant, "{build}");
        assert_eq!(numbers("calls")[0], None, "{build}");
    }
}
