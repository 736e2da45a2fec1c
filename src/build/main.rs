//! The build script. On Linux it has the linker put the code that runs at start-up in one place.
//!
//! Linux makes 64 kB resident around each page that is touched. Left in the compiler's order, the
//! code of one look-up is spread over 44 such stretches, which is 2 MB and a tenth of its time.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=src/build");
    let variable = |name| env::var(name).unwrap_or_default();
    // GNU ld and lld, which are the defaults, can add a script to their own. gold and mold cannot.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_default_linker = variable("RUSTC_LINKER").is_empty() && !flags.contains("link");
    let is_native_linux = variable("TARGET") == variable("HOST") && cfg!(target_os = "linux");
    if is_native_linux && has_default_linker && variable("PROFILE") == "release" {
        let folder = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{folder}/src/build/start-up.ld");
    }
}
