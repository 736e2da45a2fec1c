//! `cargo bench --bench names -- BINARY`: the time to demangle the names in the frames at random
//! addresses of a C++ or Rust program, beside `llvm-cxxfilt` from `$LLVM_BIN`.

#[path = "../tests/it/names/labels.rs"]
mod labels;
#[allow(dead_code, reason = "it also serves the other benchmarks")]
mod support;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use self::support::{Figures, Job, QUICKSYM, sample};

const ADDRESSES: usize = 100_000;
const RUNS: usize = 9;

fn main() -> Result<()> {
    support::act_as_stopwatch()?;
    let binary = env::args_os().skip(1).find(|word| word != "--bench").map(PathBuf::from);
    let binary = binary.context("name a binary: cargo bench --bench names -- BINARY")?;
    let llvm = env::var_os("LLVM_BIN").map_or("/usr/lib/llvm-22/bin".into(), PathBuf::from);
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();

    let frames = Job::new(QUICKSYM, "llvm-symbolizer --no-demangle -e").path(&binary);
    let frames = frames.listing(&sample(&binary, ADDRESSES)?).output(scratch)?;
    let names = frames.lines().filter(|line| line.starts_with("_Z") || line.starts_with("_R"));
    let names: Vec<_> = names.collect::<BTreeSet<_>>().into_iter().collect();
    ensure!(!names.is_empty(), "{} has no mangled names", binary.display());
    let length = names.iter().map(|name| name.len()).sum::<usize>() / names.len();
    println!("{} distinct names of {length} bytes on average, median of {RUNS} runs", names.len());

    // Each name is asked for once, on one thread. The same run without demangling is subtracted.
    let object = scratch.join("names.o");
    fs::write(&object, labels::object_with(&names))?;
    let addresses: Vec<_> = (0..names.len() as u64).collect();
    let ours = |flag: &str| {
        let command = Job::new("env", "QUICKSYM_THREADS=1").path(Path::new(QUICKSYM));
        command.flags(flag).flags("-e").path(&object).listing(&addresses)
    };
    let report = |title: &str, job: Job, idle: Job| -> Result<()> {
        let median = |job: &Job| -> Result<f64> {
            let runs = (0..RUNS).map(|_| job.measure(scratch)).collect::<Result<Vec<_>>>()?;
            Ok(Figures::median(&runs).seconds)
        };
        let output = job.output(scratch)?;
        let mangled = output.lines().filter(|line| names.binary_search(line).is_ok()).count();
        let each = (median(&job)? - median(&idle)?) * 1e6 / names.len() as f64;
        println!("  {title:28}{each:6.2} µs a name, {mangled} left mangled");
        Ok(())
    };
    for spelling in ["llvm", "gnu", "readable", "short"] {
        let flag = format!("--names={spelling}");
        report(&format!("quicksym {flag}"), ours(&flag), ours("--no-demangle"))?;
    }

    // It reads the same lines with their first byte changed, and so finds nothing to demangle.
    let filter = |first: char| Job {
        requests: names.iter().map(|name| format!("{first}{}\n", &name[1..])).collect(),
        ..Job::new(llvm.join("llvm-cxxfilt"), "")
    };
    report("llvm-cxxfilt", filter('_'), filter('x'))
}
