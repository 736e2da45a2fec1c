//! Long lists of addresses in a program that has nothing but a large symbol table.

use object::build::elf::Builder;
use object::elf;

use super::*;
use crate::generated::Shape;
use crate::support::{address_list, counts};

const SHAPE: Shape = Shape { units: 1, functions: 6000, ..Shape::SMALL };

/// Up to 1,500 bytes, so that the names take 4 MB.
fn name(function: u64) -> String {
    format!("f{function}_{}", "x".repeat(function as usize * 7 % 1500))
}

/// The bytes of each function that belong to a symbol within it.
const NESTED: Range<u64> = 8..16;

/// Every other function is local to `shop.c`.
fn build() -> Vec<u8> {
    let plain = SHAPE.build();
    let mut file = Builder::read(&*plain).unwrap();
    file.sections.iter_mut().for_each(|it| it.delete = it.name.starts_with(b".debug"));
    let functions: Vec<_> =
        file.symbols.iter().map(|it| (it.section, it.st_value, it.st_size)).collect();
    file.symbols.iter_mut().for_each(|symbol| symbol.delete = true);
    let source = file.symbols.add();
    (source.name, source.st_shndx) = ("shop.c".into(), elf::SHN_ABS);
    source.set_st_info(elf::STB_LOCAL, elf::STT_FILE);
    for (number, (section, start, size)) in (0..).zip(functions) {
        let nested = (format!("nested{number}"), start + NESTED.start, NESTED.end - NESTED.start);
        for (name, start, size) in [(name(number), start, size), nested] {
            let symbol = file.symbols.add();
            symbol.name = name.into_bytes().into();
            (symbol.section, symbol.st_value, symbol.st_size) = (section, start, size);
            let binding = [elf::STB_LOCAL, elf::STB_GLOBAL][number as usize % 2];
            symbol.set_st_info(binding, elf::STT_FUNC);
        }
    }
    let mut bytes = Vec::new();
    file.write(&mut bytes).unwrap();
    bytes
}

/// The name and file at `offset` in `function`.
fn place(function: u64, offset: u64) -> (String, &'static str) {
    let name = if NESTED.contains(&offset) { format!("nested{function}") } else { name(function) };
    (name, ["shop.c", "??"][function as usize % 2])
}

/// Functions, and offsets in them. A few have most of the addresses, as in a profile.
fn requests(count: usize, functions: u64) -> Vec<(u64, u64)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|turn| (random.u64(..[functions, 50, 50][turn % 3]), random.u64(..32))).collect()
}

fn address_of(&(function, offset): &(u64, u64)) -> u64 {
    SHAPE.start_of(0, function) + offset
}

#[test]
fn each_address_gets_its_own_name_and_file() {
    let sandbox = Sandbox::new();
    sandbox.write("app", build());
    let asked = requests(45_000, SHAPE.functions);
    for (threads, budget, command) in [
        ("1", "1G", "llvm-addr2line -fp"),
        ("4", "1G", "llvm-addr2line -fp"),
        ("4", "1M", "llvm-addr2line -fp"),
        ("4", "1G", "llvm-addr2line -afp"),
        ("4", "1G", "addr2line -afp"),
    ] {
        let reply = |request: &(u64, u64)| {
            let ((name, file), address) = (place(request.0, request.1), address_of(request));
            match command {
                "addr2line -afp" => format!("{address:#018x}: {name} at {file}:?\n"),
                "llvm-addr2line -afp" => format!("{address:#x}: {name} at {file}:0\n"),
                _ => format!("{name} at {file}:0\n"),
            }
        };
        let tool = sandbox.quicksym(command).args(["-e", "app"]);
        let tool = tool.env("QUICKSYM_THREADS", threads).env("QUICKSYM_CACHE_SIZE", budget);
        let replies = tool.stdin(address_list(asked.iter().map(address_of))).succeeds();
        let expected: String = asked.iter().map(reply).collect();
        let fault = replies.lines().zip(expected.lines()).find(|(ours, right)| ours != right);
        assert!(replies == expected, "{command}: {fault:?}");
    }
}

#[test]
fn replies_are_kept_for_later_batches_and_repeat_each_address() {
    let sandbox = Sandbox::new();
    sandbox.write("app", build());
    let asked = requests(45_000, 100);
    let tool = sandbox.quicksym("llvm-symbolizer --output-style=JSON -e app");
    let tool = tool.env("QUICKSYM_STATS", "1").env("QUICKSYM_THREADS", "1");
    let output = tool.stdin(address_list(asked.iter().map(address_of))).output();
    assert_eq!(output.stdout.lines().count(), asked.len());
    for (line, request) in output.stdout.lines().zip(&asked) {
        let reply: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(reply["Address"], format!("{:#x}", address_of(request)));
        assert_eq!(reply["Symbol"][0]["FunctionName"], place(request.0, request.1).0);
    }
    // Each of the five batches has 300 spans: a nested symbol, and what lies before and after it.
    assert!((300..750).contains(&counts(&output.stderr)["symbols_rendered"]), "{}", output.stderr);
}
