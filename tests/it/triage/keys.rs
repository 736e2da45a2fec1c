//! Which frames of a stack tell its bug from others.

use serde_json::{Value, json};

use super::only_crash;

/// An ASan report with these frames, each a function and its place.
fn asan(frames: &[&str]) -> Value {
    let line = |(number, frame)| format!("    #{number} 0x{} in {frame}\n", 1000 + number);
    let stack: String = frames.iter().enumerate().map(line).collect();
    only_crash(&format!(
        "==1==ERROR: AddressSanitizer: SEGV on unknown address\n{stack}SUMMARY: AddressSanitizer: SEGV\n"
    ))
}

/// A tombstone with these frames, each a path and its function.
fn tombstone(frames: &[&str]) -> Value {
    let line = |(number, frame)| format!("  #{number:02} pc {number:08}  {frame}\n");
    let stack: String = frames.iter().enumerate().map(line).collect();
    only_crash(&format!("signal 6 (SIGABRT), code -1 (SI_QUEUE)\nbacktrace:\n{stack}"))
}

#[test]
fn mangled_names_in_a_log_are_demangled() {
    let glibc = "/gone/app(_ZN4shop4sellEi+0x7)[0x402899]\n/gone/app(main+0x1ba)[0x40318a]\n";
    assert_eq!(only_crash(glibc)["keys"], json!(["shop::sell", "main"]));
    assert_eq!(
        tombstone(&["/data/x (1)/libx.so (_ZN4shop4sellEi+24)"])["keys"],
        json!(["shop::sell"])
    );
}

#[test]
fn legacy_rust_names_lose_their_escapes_and_hash() {
    let crash = asan(&[
        "_$LT$shop..Cart$LT$T$GT$$u20$as$u20$shop..Pay$GT$::pay::h0123456789abcdef /src/a.rs:1",
        "_ZN4shop4sell17h0123456789abcdefE /src/a.rs:2",
    ]);
    assert_eq!(crash["frames"][0]["function"], "<shop::Cart<T> as shop::Pay>::pay");
    assert_eq!(crash["frames"][1]["function"], "shop::sell");
    assert_eq!(crash["keys"], json!(["shop::Cart::pay", "shop::sell"]));
}
