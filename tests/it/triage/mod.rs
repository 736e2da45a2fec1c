//! `quicksym triage`, on the logs that `testdata/triage/build.sh` recorded from real crashes.

mod binaries;
mod damage;
mod deaths;
mod folding;
mod formats;
mod kernel;
mod keys;
mod live;
mod markup;
mod packed;
mod producers;
mod recipe;
mod reports;
mod saved;
mod written;

use std::fs;

use serde_json::Value;

use crate::support::{Run, fixture, line_of, quicksym};

fn log(name: &str) -> String {
    fs::read_to_string(fixture(&format!("triage/logs/{name}.log"))).unwrap()
}

/// With the fixtures' binaries in reach.
fn triage(flags: &str) -> Run {
    quicksym(&format!("triage {flags} --search-path")).arg(fixture("triage/bin"))
}

fn text(log: &str) -> String {
    triage("").stdin(log).succeeds()
}

fn parse_lines(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn crashes(log: &str) -> Vec<Value> {
    parse_lines(&triage("--format json").stdin(log).succeeds())
}

#[track_caller]
fn only_crash(log: &str) -> Value {
    let mut crashes = crashes(log);
    assert_eq!(crashes.len(), 1, "{crashes:#?}");
    crashes.remove(0)
}

fn signatures(log: &str) -> Vec<String> {
    crashes(log).iter().map(|crash| crash["signature"].as_str().unwrap().to_owned()).collect()
}

/// Asserts that the frames that lie in `source` are on the lines with these marks.
#[track_caller]
fn assert_lines(frames: &Value, source: &str, marks: &str) {
    let name = source.rsplit('/').next().unwrap();
    let is_in_source =
        |frame: &&Value| frame["file"].as_str().is_some_and(|file| file.ends_with(name));
    let found: Vec<_> = frames
        .as_array()
        .unwrap()
        .iter()
        .filter(is_in_source)
        .map(|frame| frame["line"].as_u64().unwrap_or(0) as usize)
        .collect();
    let expected: Vec<_> =
        marks.split(' ').map(|mark| line_of(&format!("triage/{source}"), mark)).collect();
    assert_eq!(found, expected, "{frames:#}");
}

/// Asserts that the log holds one crash, which is the same once the log is symbolized.
#[track_caller]
fn assert_crash(log: &str, kind: &str, source: &str, marks: &str) -> Value {
    let crash = only_crash(log);
    assert_eq!(crash["kind"], kind);
    assert_lines(&crash["frames"], source, marks);

    let symbolized = text(log);
    let without_binaries =
        parse_lines(&quicksym("triage --format json").stdin(&*symbolized).succeeds());
    assert_eq!(without_binaries.len(), 1, "{symbolized}");
    assert_eq!(without_binaries[0]["keys"], crash["keys"], "{symbolized}");
    assert_lines(&without_binaries[0]["frames"], source, marks);
    assert_eq!(text(&symbolized), symbolized);
    crash
}
