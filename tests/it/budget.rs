//! Work and answers when modules do not fit in the memory budget.

use std::collections::HashMap;

use crate::generated::Shape;
use crate::support::{Run, Sandbox, address_list, counts, fixture, quicksym, section_range};

const MODULES: usize = 4;

/// Parsed, each of these takes about a megabyte.
const PLAIN: Shape = Shape { inline_depth: 12, rows: 2, ..Shape::SMALL };

/// Its `.debug_info` is too large to be kept whole under [`TIGHT`].
const COMPRESSED: Shape = Shape { ballast: 20_000, is_compressed: true, ..PLAIN };
const COMPRESSED_SIZE: usize = COMPRESSED.ballast * COMPRESSED.units as usize;

/// Too little for two modules' parsed units, and enough for all four to stay open.
const TIGHT: &str = "--cache-size=3M";

fn modules(shape: Shape) -> Sandbox {
    let (sandbox, bytes) = (Sandbox::new(), shape.build());
    for module in 0..MODULES {
        sandbox.write(format!("app{module}"), &bytes);
    }
    sandbox
}

/// Sends each request after the last reply, checks the replies, and gives the counts.
fn converse(tool: Run, shape: Shape, requests: &[(usize, u64)]) -> HashMap<String, usize> {
    counts(&tool.env("QUICKSYM_STATS", "1").stderr_after(|conversation| {
        for &(module, address) in requests {
            let lines = shape.inline_depth as usize + 1;
            let reply = conversation.ask(&format!("app{module} {address:#x}\n"), lines);
            assert_eq!(reply.join("\n") + "\n", shape.reply(address));
        }
    }))
}

/// Every unit of every module twice, with the modules in turn and the units in no order.
fn alternating(shape: Shape) -> Vec<(usize, u64)> {
    let mut units: Vec<_> = (0..shape.units).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut requests = Vec::new();
    for function in 0..2 {
        random.shuffle(&mut units);
        for &unit in &units {
            requests
                .extend((0..MODULES).map(|module| (module, shape.start_of(unit, function) + 5)));
        }
    }
    requests
}

#[test]
fn modules_that_do_not_fit_have_each_unit_parsed_once() {
    let sandbox = modules(PLAIN);
    for threads in ["1", "4"] {
        let tool = sandbox.quicksym("llvm-addr2line -fips").arg(TIGHT);
        let counts = converse(tool.env("QUICKSYM_THREADS", threads), PLAIN, &alternating(PLAIN));
        assert_eq!((counts["units_parsed"], counts["modules_opened"]), (400, MODULES));
        assert!(counts["bytes_spilled"] > 0);
    }
}

#[test]
fn modules_that_do_not_fit_are_inflated_little_more_than_once() {
    let sandbox = modules(COMPRESSED);
    // Each module's first request passes over the units before its own, without parsing them.
    let first = (0..MODULES).map(|module| (module, COMPRESSED.start_of(10, 0)));
    let requests: Vec<_> = first.chain(alternating(COMPRESSED)).collect();
    let tool = sandbox.quicksym("llvm-addr2line -fips").arg(TIGHT).env("QUICKSYM_THREADS", "1");
    let counts = converse(tool, COMPRESSED, &requests);
    // Besides `.debug_info`, there are the small sections.
    assert_eq!((counts["units_parsed"], counts["modules_opened"]), (400, MODULES));
    assert!(counts["bytes_inflated"] < MODULES * COMPRESSED_SIZE / 2 * 3, "{counts:?}");
    assert!(counts["bytes_spilled"] > 0);
}

#[test]
fn one_request_on_an_open_pipe_costs_what_an_argument_does() {
    let shape = Shape { ballast: 200_000, inline_depth: 1, ..COMPRESSED };
    let (sandbox, address) = (modules(shape), shape.start_of(50, 0));
    let tool = || sandbox.quicksym("llvm-addr2line -fips").env("QUICKSYM_THREADS", "4");
    let argument = tool().args(["-e", "app0", &format!("{address:#x}")]);
    let argument = counts(&argument.env("QUICKSYM_STATS", "1").output().stderr);
    let piped = converse(tool(), shape, &[(0, address)]);
    assert_eq!((piped["units_parsed"], argument["units_parsed"]), (1, 1));
    assert_eq!(piped["bytes_inflated"], argument["bytes_inflated"]);
}

#[test]
fn replies_that_do_not_fit_cost_no_second_parse() {
    let shape = Shape { inline_depth: 100, units: 20, ..Shape::SMALL };
    let sandbox = modules(shape);
    let mut addresses: Vec<_> = shape.code().step_by(4).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut addresses);
    let tool = sandbox.quicksym("llvm-addr2line -fips -e app0 --cache-size=1M");
    let list = address_list(addresses.iter().copied());
    let output = tool.env("QUICKSYM_STATS", "1").stdin(list).output();
    assert!(output.stdout == addresses.iter().map(|&it| shape.reply(it)).collect::<String>());
    assert_eq!(counts(&output.stderr)["units_parsed"], 20);
}

#[test]
#[cfg(unix)]
fn without_a_temporary_file_the_answers_are_the_same() {
    let sandbox = modules(PLAIN);
    let tool = sandbox.quicksym("llvm-addr2line -fips").arg(TIGHT).env("TMPDIR", "/nowhere");
    assert_eq!(converse(tool, PLAIN, &alternating(PLAIN))["bytes_spilled"], 0);
}

#[test]
fn the_temporary_file_gives_the_answers_that_memory_does() {
    let mut spilled = 0;
    for entry in std::fs::read_dir(fixture("elf")).unwrap() {
        let path = entry.unwrap().path();
        let bytes = std::fs::read(&path).unwrap_or_default();
        let has_text =
            |file: object::File<'_>| object::Object::section_by_name(&file, ".text").is_some();
        if !object::File::parse(&*bytes).is_ok_and(has_text) {
            continue;
        }
        let code = address_list(section_range(&path, ".text"));
        let frames: String = code.lines().step_by(16).map(|it| format!("FRAME {it}\n")).collect();
        for flags in ["--verbose --functions=short", "--output-style=JSON --skip-line-zero", ""] {
            let ask = |budget: &str| {
                let tool = quicksym(&format!("llvm-symbolizer {flags} --cache-size={budget} -e"));
                let tool = tool.arg(&path).current_dir(fixture("elf")).env("QUICKSYM_STATS", "1");
                tool.stdin(code.clone() + &frames).output()
            };
            let tight = ask("1");
            assert!(tight.stdout == ask("1G").stdout, "{path:?} {flags}");
            spilled += usize::from(!tight.stderr.contains("bytes_spilled 0"));
        }
    }
    assert!(spilled > 30, "{spilled}");
}
