//! Identical code folding. The same objects linked without it say what each function's answer is.

use std::fs;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, SymbolKind};
use quicksym::{Frame, Module, Options, Symbolizer};

use crate::support::{Sandbox, address_of, fixture, outside_tool, quicksym, section_range};

const BUILDS: [&str; 4] = ["clang-lld", "clang-gold", "gcc-lld", "gcc-gold"];

fn open(path: &Path) -> Module {
    let options = Options::default().ignore_indexes().on_warning(|message| panic!("{message}"));
    Symbolizer::new(options).open(path).unwrap()
}

/// The binary, its index, and a GSYM file with its merged functions and call sites.
fn from_each_source(binary: &Path) -> [Module; 3] {
    let sandbox = Sandbox::new();
    let words = "llvm-gsymutil --merged-functions --dwarf-callsites -o out.gsym --convert";
    sandbox.quicksym(words).arg(binary).succeeds();
    sandbox.quicksym("index -o out.index").arg(binary).succeeds();
    [binary, &sandbox.path("out.index"), &sandbox.path("out.gsym")].map(open)
}

/// Each function's name, address and size.
fn functions(binary: &Path) -> Vec<(String, u64, u64)> {
    let bytes = fs::read(binary).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    functions
        .map(|symbol| (symbol.name().unwrap().to_owned(), symbol.address(), symbol.size()))
        .collect()
}

/// What all sources know of a chain of frames.
fn outline(frames: &[Frame]) -> Vec<(Option<String>, Option<PathBuf>, Option<u32>)> {
    frames.iter().map(|frame| (frame.function.clone(), frame.file.clone(), frame.line)).collect()
}

fn names(candidates: &[Vec<Frame>]) -> Vec<&str> {
    let mut names: Vec<_> = candidates
        .iter()
        .map(|frames| frames.last().unwrap().function.as_deref().unwrap())
        .collect();
    names.sort_unstable();
    names
}

/// Throughout every function that kept its symbol: its answer in `unfolded` is a candidate
/// in `folded`, and the ordinary answer there is that of some function. Returns the most candidates.
fn compare(unfolded: &Path, folded: &Path) -> usize {
    let (reference, module) = (open(unfolded), open(folded));
    let (originals, mut most) = (functions(unfolded), 0);
    for (name, start, size) in functions(folded) {
        for (_, original, _) in originals.iter().filter(|other| other.0 == name) {
            // Every byte of a small function, and a few hundred of a large one.
            for offset in (0..size).step_by(1 + size as usize / 200) {
                let expected = outline(&reference.symbolize(original + offset));
                let candidates = module.candidates(start + offset);
                // The start-up files have no debug data.
                if expected.iter().all(|(_, file, _)| file.is_some()) {
                    let outlines: Vec<_> =
                        candidates.iter().map(|frames| outline(frames)).collect();
                    assert!(
                        outlines.contains(&expected),
                        "{} {name}+{offset}: {expected:?} is not in {outlines:?}",
                        folded.display()
                    );
                    assert_eq!(candidates[0], module.symbolize(start + offset));
                    most = most.max(candidates.len());
                }
            }
        }
    }
    most
}

#[test]
fn every_folded_function_is_a_candidate_with_its_own_lines_and_inlines() {
    for (source, most) in [("fold", 3), ("templates", 2)] {
        for build in BUILDS {
            let (compiler, _) = build.split_once('-').unwrap();
            let unfolded = fixture(&format!("gsym/{source}-{compiler}-unfolded"));
            assert_eq!(
                compare(&unfolded, &fixture(&format!("gsym/{source}-{build}"))),
                most,
                "{source}-{build}"
            );
        }
    }
    assert_eq!(compare(&fixture("gsym/fold-clang-unfolded"), &fixture("gsym/fold-sequences")), 3);
}

#[test]
#[ignore = "needs clang++, g++, lld and gold"]
fn so_it_is_in_the_standard_library() {
    let sandbox = Sandbox::new();
    let lld = outside_tool("ld.lld");
    for (compiler, flag) in [("clang++", "-fno-addrsig"), ("g++", "-fno-ipa-icf")] {
        let run = || sandbox.program(outside_tool(compiler));
        run()
            .args(["-c", "-g", "-O2", "-ffunction-sections", flag])
            .arg(fixture("gsym/containers.cpp"))
            .succeeds();
        let link = |linker: &str, folding: &str| {
            let output = sandbox.path(format!("{linker}-{folding}"));
            let flags = [format!("-fuse-ld={linker}"), format!("-Wl,--icf={folding}")];
            run()
                .args(flags)
                .arg("-B")
                .arg(lld.parent().unwrap())
                .args(["containers.o", "-o"])
                .arg(&output)
                .succeeds();
            output
        };
        for linker in ["lld", "gold"] {
            assert!(compare(&link(linker, "none"), &link(linker, "all")) >= 3);
        }
    }
}

#[test]
fn an_index_has_the_candidates_that_dwarf_has() {
    for source in ["fold", "templates"] {
        for build in BUILDS {
            let binary = fixture(&format!("gsym/{source}-{build}"));
            let [dwarf, index, _] = from_each_source(&binary);
            for address in section_range(&binary, ".text") {
                let [from_dwarf, from_index] =
                    [&dwarf, &index].map(|module| module.candidates(address));
                assert_eq!(from_index, from_dwarf, "{source}-{build} at {address:#x}");
            }
        }
    }
}

#[test]
fn every_tool_takes_name_and_line_from_one_function() {
    let own_lines = [("mid_a", 26..=29), ("mid_b", 31..=34)];
    for build in BUILDS {
        let binary = fixture(&format!("gsym/fold-{build}"));
        let address = format!("{:#x}", address_of(&binary, "mid_a"));
        for tool in
            ["addr2line -f", "llvm-addr2line -f", "llvm-symbolizer", "llvm-symbolizer --no-inlines"]
        {
            let reply = quicksym(&format!("{tool} {address} -e")).arg(&binary).succeeds();
            let (name, place) = reply.split_once('\n').unwrap();
            let line = place.trim().split(':').nth(1).unwrap().parse().unwrap();
            assert!(
                own_lines.iter().any(|(own, lines)| *own == name && lines.contains(&line)),
                "{build}, {tool}: {reply}"
            );
        }
    }
}

#[test]
fn true_aliases_keep_the_name_that_llvm_gives_them() {
    // Of aliases, llvm-symbolizer takes the last in the symbol table.
    for (source, one) in [("fold", "alone"), ("templates", "_ZN5ShapeC1Ei")] {
        for build in BUILDS {
            let binary = fixture(&format!("gsym/{source}-{build}"));
            let address = address_of(&binary, one);
            let (last, ..) =
                functions(&binary).into_iter().rfind(|function| function.1 == address).unwrap();
            let reply = quicksym(&format!("llvm-symbolizer --no-demangle {address} -e"))
                .arg(&binary)
                .succeeds();
            assert_eq!(reply.lines().next(), Some(&*last), "{source}-{build}");
            assert_eq!(open(&binary).candidates(address).len(), 1, "{source}-{build}");
        }
    }
}

/// The return address of each call in the function at `start`, with the names of its callees.
fn calls_in(module: &Module, start: u64, size: u64) -> Vec<(u64, Vec<String>)> {
    let calls = (start + 1..=start + size).map(|address| (address, module.callees(address)));
    calls.filter(|(_, callees)| !callees.is_empty()).collect()
}

/// The address in `caller` to which its call of `callee` returns.
fn return_from(module: &Module, binary: &Path, caller: &str, callee: &str) -> u64 {
    let (_, start, size) =
        functions(binary).into_iter().find(|function| function.0 == caller).unwrap();
    let calls = calls_in(module, start, size);
    let found = calls.iter().find(|(_, callees)| callees.iter().any(|name| name.contains(callee)));
    found.unwrap_or_else(|| panic!("{}: no call of {callee} in {calls:?}", binary.display())).0
}

#[test]
fn call_sites_include_those_in_inlines_and_at_the_very_end() {
    for build in BUILDS {
        let binary = fixture(&format!("gsym/fold-{build}"));
        let (_, start, size) =
            functions(&binary).into_iter().find(|function| function.0 == "main").unwrap();
        for module in from_each_source(&binary) {
            let calls = calls_in(&module, start, size);
            let callees: Vec<_> = calls.iter().flat_map(|(_, callees)| callees).collect();
            assert_eq!(
                callees,
                ["mid_a", "mid_b", "twin", "other_entry", "alone", "ends_in_call"],
                "{build}"
            );
            assert_eq!(calls[5].0, start + size, "{build}");
            assert_eq!(
                module.callees(return_from(&module, &binary, "mid_a", "leaf_a")),
                ["leaf_a", "leaf_b"],
                "{build}"
            );
        }
    }
}

#[test]
fn a_stack_is_narrowed_down_from_the_outside_in() {
    for build in BUILDS {
        let binary = fixture(&format!("gsym/fold-{build}"));
        for module in from_each_source(&binary) {
            let from = |caller, callee| return_from(&module, &binary, caller, callee);
            let symbolize = |addresses: &[u64]| {
                Module::symbolize_stack(
                    &addresses.iter().map(|&address| (&module, address)).collect::<Vec<_>>(),
                )
            };
            let (leaf, mid) = (address_of(&binary, "leaf_a"), from("mid_a", "leaf_a"));
            for (callee, expected, line) in [("mid_a", "leaf_a", 27), ("mid_b", "leaf_b", 32)] {
                let stack = symbolize(&[leaf, mid, from("main", callee)]);
                assert_eq!(
                    stack.iter().map(|entry| names(entry)).collect::<Vec<_>>(),
                    [[expected], [callee], ["main"]],
                    "{build}"
                );
                assert_eq!(stack[1][0][0].line, Some(line), "{build}");
            }

            // Nothing calls leaf_c from there, but which of the other two it was stays open.
            let stack = symbolize(&[leaf, mid]);
            assert_eq!(
                [names(&stack[0]), names(&stack[1])],
                [["leaf_a", "leaf_b"], ["mid_a", "mid_b"]],
                "{build}"
            );
            // The caller names a function that is not there, as it does before a tail call.
            assert_eq!(symbolize(&[leaf, from("main", "alone")])[0].len(), 3, "{build}");

            for (caller, file) in [("main", "/src/fold.c"), ("other_entry", "/src/other.c")] {
                let stack = symbolize(&[address_of(&binary, "twin"), from(caller, "twin")]);
                let files: Vec<_> =
                    stack[0].iter().map(|frames| frames[0].file.as_deref()).collect();
                assert_eq!(files, [Some(Path::new(file))], "{build}");
            }
        }
    }
}

#[test]
fn instances_of_a_template_and_functions_without_linkage_names_are_told_apart() {
    const WALK: &str = "_Z4walkI4LeftEii";
    for build in BUILDS {
        let binary = fixture(&format!("gsym/templates-{build}"));
        let module = open(&binary);
        let from = |caller, callee| (&module, return_from(&module, &binary, caller, callee));
        let finish = (&module, address_of(&binary, "_ZN4Left6finishEi"));
        for side in ["Left", "Right"] {
            let stack =
                Module::symbolize_stack(&[finish, from(WALK, "finish"), from("main", side)]);
            assert_eq!(names(&stack[0]), [format!("{side}::finish(int)")], "{build}");
            assert_eq!(names(&stack[1]), [format!("int walk<{side}>(int)")], "{build}");
        }
        // gold keeps the symbol of only one of the two.
        let is_local = |name: &str| name.starts_with("_ZN12_GLOBAL__N_1");
        let (_, local, _) =
            functions(&binary).into_iter().find(|function| is_local(&function.0)).unwrap();
        for name in ["first", "second"] {
            let stack = Module::symbolize_stack(&[(&module, local), from("main", name)]);
            assert!(
                matches!(names(&stack[0])[..], [only] if only.contains(name)),
                "{build}: {stack:?}"
            );
        }
    }
}

#[test]
fn mach_o_has_candidates_with_lines_if_the_link_kept_their_stabs_and_else_by_name() {
    for (name, with_lines) in [("fold-macho", 2), ("fold-macho-symbols", 1)] {
        let bundle = fixture(&format!("gsym/{name}.dSYM"));
        let file = bundle.join("Contents/Resources/DWARF").join(name);
        let (module, mid) = (open(&bundle), address_of(&file, "_mid_a"));
        let candidates = module.candidates(mid);
        assert_eq!(names(&candidates), ["mid_a", "mid_b"]);
        assert_eq!(candidates.iter().filter(|frames| frames[0].line.is_some()).count(), with_lines);

        let calls = calls_in(&module, address_of(&file, "_main"), 64);
        let (caller, _) = calls.iter().find(|(_, callees)| callees == &["mid_b"]).unwrap();
        assert_eq!(
            names(&Module::symbolize_stack(&[(&module, mid), (&module, *caller)])[0]),
            ["mid_b"]
        );

        let reply = quicksym(&format!("llvm-symbolizer {mid} -e")).arg(&bundle).succeeds();
        assert_eq!(reply, "mid_a\n/src/fold.c:26:0\n\n");
    }
}
