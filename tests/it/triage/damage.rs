//! Whatever a log holds, no line is lost and nothing grows without bound.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{log, triage, written};

fn output_bytes(flags: &str, input: &[u8]) -> Vec<u8> {
    let mut run = triage(flags);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, input).unwrap();
    let output = run.command.arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Stretches of real logs, with lines cut short, spliced and mixed with any bytes.
fn damaged_log() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let names = [
        "asan-overflow.color",
        "tsan-race",
        "ubsan-add",
        "asan-null.markup",
        "fixed-handler",
        "folded-lld-left",
        "dmesg",
        "perf-chain",
        "perf-flat",
    ];
    let text = names.map(log).concat()
        + &written::samples().concat()
        + &super::deaths::FILES.map(log).concat();
    let lines: Vec<Vec<u8>> = text.lines().map(Into::into).collect();
    let junk = prop_oneof![
        prop::collection::vec(
            any::<u8>().prop_filter("within a line", |byte| !b"\r\n".contains(byte)),
            0..6
        ),
        select(vec!["\x1b[", "ffffffffffffffff", "(", ")", " ", "é", "#0 ", "+0x", "{{{"])
            .prop_map(Vec::from),
    ];
    let edit = prop::option::weighted(0.3, (any::<Index>(), 0..40_usize, junk));
    let stretch =
        (0..lines.len(), prop::collection::vec(edit, 1..30)).prop_map(move |(start, edits)| {
            let mut stretch: Vec<_> = lines[start..].iter().take(edits.len()).cloned().collect();
            for (line, edit) in stretch.iter_mut().zip(edits) {
                if let Some((at, length, junk)) = edit {
                    let at = at.index(line.len() + 1);
                    line.splice(at..line.len().min(at + length), junk);
                }
            }
            stretch
        });
    prop::collection::vec(stretch, 40)
        .prop_map(|stretches| [vec![b"start".to_vec()], stretches.concat()].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..ProptestConfig::default() })]

    #[test]
    fn every_line_that_is_not_a_frame_is_kept(lines in damaged_log()) {
        let input = lines.join(&b'\n');
        let output = output_bytes("", &input);
        let mut kept = output.split(|&byte| byte == b'\n');
        prop_assert!(kept.clone().count() >= lines.len());
        // A frame has a hexadecimal address, perf's tab, or the brace of a JSON object.
        let may_be_frame = |line: &[u8]| line.windows(2).any(|pair| pair == b"0x") || line.iter().any(|byte| b"\t{[".contains(byte)) || line.ends_with(b")");
        for line in lines.iter().filter(|line| !may_be_frame(line)) {
            prop_assert!(kept.any(|other| other == line), "lost {}", line.escape_ascii());
        }
        for line in output_bytes("--format json", &input).split_inclusive(|&byte| byte == b'\n') {
            prop_assert!(serde_json::from_slice::<serde_json::Value>(line).is_ok());
        }
    }

    #[test]
    fn any_bytes_pass_unchanged(bytes in prop::collection::vec(any::<u8>(), 0..100_000)) {
        let input = [b"start\n", &bytes[..]].concat();
        prop_assert!(output_bytes("", &input) == input);
    }
}

#[test]
fn a_line_past_the_limit_is_copied_and_the_log_goes_on() {
    let long = "x".repeat(20 << 20) + "\n";
    let output = triage("").stdin(long.clone() + &log("asan-null")).output();
    assert!(output.stdout.strip_prefix(&long).is_some_and(|rest| rest.contains("write_to")));
    assert_eq!(output.stderr.matches("a line of more than 8 MiB").count(), 1);
}

#[test]
fn an_endless_stack_is_kept_only_in_part() {
    let frames: String =
        (0..20_000).map(|number| format!("    #{number} 0x10 in f{number} a.c:1\n")).collect();
    let output = triage("--format json").stdin(frames).output();
    let crashes = super::parse_lines(&output.stdout);
    assert_eq!(crashes[0]["keys"], serde_json::json!(["f0", "f1", "f2"]));
    assert!(crashes[0]["frames"].as_array().unwrap().len() < 20_000);
    assert!(output.stderr.contains("more than 1 MiB"), "{}", output.stderr);
}

#[test]
fn output_is_not_held_back_while_input_is_awaited() {
    let report = log("asan-null");
    let mut lines = report.split_inclusive('\n');
    let mut filter = triage("").converse();
    for line in lines.by_ref().take_while(|line| !line.contains("#2")) {
        assert_eq!(filter.ask(line, 1)[0].contains("bugs.cpp"), line.contains("#"), "{line}");
    }
    let until_summary = &report[..report.rfind("==").unwrap()];
    assert!(triage("--format json").converse().ask(until_summary, 1)[0].contains("SEGV"));
}
