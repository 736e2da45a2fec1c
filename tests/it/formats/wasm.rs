//! WebAssembly.

use super::*;

/// `names.wasm` with one more custom section.
fn with_section(sandbox: &Sandbox, name: &str, text: &str) -> PathBuf {
    let counted = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let section = counted(&[counted(name.as_bytes()), counted(text.as_bytes())].concat());
    sandbox.write(
        "module.wasm",
        [fs::read(path("wasm/names.wasm")).unwrap(), vec![0], section].concat(),
    )
}

#[test]
fn an_address_in_a_linked_module_is_a_file_offset() {
    const NOP: u8 = 1;
    let offset = number(&address("wasm/dwarf.wasm", "outer"));
    assert_eq!(fs::read(path("wasm/dwarf.wasm")).unwrap()[offset as usize], NOP);
    assert_eq!(chain(&quicksym("0x20 -e").arg(path("wasm/dwarf.wasm")).succeeds()), [UNKNOWN]);
}

#[test]
fn separate_dwarf_must_have_the_same_code() {
    let sandbox = Sandbox::new();
    let module = with_section(&sandbox, "external_debug_info", "module.debug.wasm");
    copy(&sandbox, "wasm/dwarf.wasm", "module.debug.wasm");
    assert_eq!(frames(quicksym(""), &module, "wasm/dwarf.wasm", "outer"), expected("outer"));
    copy(&sandbox, "wasm/sample.o", "module.debug.wasm");
    assert_falls_back(
        &module,
        "wasm/dwarf.wasm",
        &name_only("outer"),
        "its code is not the module's",
    );
}

#[test]
fn without_a_name_section_the_exports_remain() {
    let sandbox = Sandbox::new();
    let module = copy(&sandbox, "wasm/names.wasm", "module.wasm");
    patch(&module, b"\x04name", b"\x04none");
    assert_eq!(frames(quicksym(""), &module, "wasm/names.wasm", "outer"), name_only("outer"));
    assert_eq!(frames(quicksym(""), &module, "wasm/names.wasm", "hidden"), [UNKNOWN]);
}
