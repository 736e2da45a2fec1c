//! Long lists of addresses in a program that has nothing but a large symbol table.

use object::build::elf::Builder;
use object::elf;

use super::*;
use crate::generated::Shape;
use crate::support::address_list;

const SHAPE: Shape = Shape { units: 1, functions: 6000, ..Shape::SMALL };

/// Up to 1,500 bytes, so that the names take 4 MB.
fn name(function: u64) -> String {
    format!("f{function}_{}", "x".repeat(function as usize * 7 % 1500))
}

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
    for (number, place) in (0..).zip(functions) {
        let symbol = file.symbols.add();
        symbol.name = name(number).into_bytes().into();
        (symbol.section, symbol.st_value, symbol.st_size) = place;
        symbol.set_st_info([elf::STB_LOCAL, elf::STB_GLOBAL][number as usize % 2], elf::STT_FUNC);
    }
    let mut bytes = Vec::new();
    file.write(&mut bytes).unwrap();
    bytes
}

#[test]
fn each_address_gets_its_own_name_and_file() {
    let sandbox = Sandbox::new();
    sandbox.write("app", build());
    let mut random = fastrand::Rng::with_seed(1);
    // A few functions have most of the addresses, as in a profile.
    let functions = (0..30_000).map(|turn| random.u64(..[SHAPE.functions, 50, 50][turn % 3]));
    let asked: Vec<_> =
        functions.zip(0..).map(|(it, turn)| (it, SHAPE.start_of(0, it) + turn % 32)).collect();
    for (threads, flags) in [("1", "-fp"), ("4", "-fp"), ("4", "-afp")] {
        let reply = |&(function, address): &(u64, u64)| {
            let header = if flags == "-afp" { format!("{address:#x}: ") } else { String::new() };
            format!("{header}{} at {}:0\n", name(function), ["shop.c", "??"][function as usize % 2])
        };
        let tool =
            sandbox.quicksym("llvm-addr2line -e app").arg(flags).env("QUICKSYM_THREADS", threads);
        let replies = tool.stdin(address_list(asked.iter().map(|it| it.1))).succeeds();
        assert!(replies == asked.iter().map(reply).collect::<String>(), "{replies:.300}");
    }
}
