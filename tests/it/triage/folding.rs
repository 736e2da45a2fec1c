//! Functions that the linker has folded into one.

use super::{assert_crash, log, only_crash, text};

#[test]
fn the_caller_says_which_function_ran() {
    for linker in ["lld", "gold"] {
        for side in ["left", "right"] {
            let log = log(&format!("folded-{linker}-{side}"));
            let crash =
                assert_crash(&log, "backtrace", "folded.c", &format!("trace {side} main_{side}"));
            assert_eq!(crash["keys"], serde_json::json!(["trace", side, "main"]));
            assert!(!text(&log).contains("folded into"));
        }
    }
}

#[test]
fn after_an_indirect_call_both_are_shown() {
    for linker in ["lld", "gold"] {
        let log = log(&format!("folded-{linker}-either"));
        let crash = only_crash(&log);
        assert_eq!(crash["caveat"], "folded");
        let frame = &crash["frames"][1];
        assert_eq!(
            (frame["function"].as_str(), frame["alternatives"][0]["function"].as_str()),
            (Some("left"), Some("right"))
        );
        assert!(text(&log).contains(" [or, folded into the same code: right /ci/src/folded.c:"));
    }
}
