//! `cargo bench --bench cores`: one core to its stack, beside gdb and eu-stack. It needs those two
//! and g++. With the C library's debug file installed (`libc6-dbg`), all three read it.

#[allow(dead_code, reason = "the benchmarks share it")]
mod support;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::support::{Figures, Job, QUICKSYM};

const RUNS: usize = 11;

/// Each with a function that its stack must show.
const BUGS: [(&str, &str); 4] =
    [("segv", "audit"), ("assert", "restock"), ("thread", "audit"), ("deep", "nest")];

fn main() -> Result<()> {
    support::act_as_stopwatch()?;
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/cores/hosted.cpp");
    let (program, core) = (scratch.join("app"), scratch.join("dump"));
    let mut compiler = Command::new("g++");
    compiler.args(["-g", "-O1", "-pthread", "-Wl,--build-id", "-o"]).args([&program, &source]);
    ensure!(compiler.status().context("cannot run g++")?.success(), "g++ failed");

    println!("Median of {RUNS} runs");
    for (bug, function) in BUGS {
        dump(scratch, bug)?;
        let gdb = Job::new("gdb", "-q -nx -batch -ex").path(Path::new("bt 256"));
        let mut eu_stack = Job::new("eu-stack", "-s -i -e").path(&program).flags("--core");
        if matches!(bug, "thread" | "deep") {
            // It fails at its limit of 256 frames, and for a thread that is still within `clone3`.
            eu_stack.words.splice(..0, ["sh", "-c", r#""$0" "$@" || :"#].map(Into::into));
        }
        let jobs = [
            ("quicksym", Job::new(QUICKSYM, "triage").path(&core)),
            ("gdb", gdb.path(&program).path(&core)),
            ("eu-stack", eu_stack.path(&core)),
        ];
        println!("{bug}, {} kB", core.metadata()?.len() >> 10);
        let mut ours = None;
        for (name, job) in jobs {
            ensure!(job.output(scratch)?.contains(function), "{name} does not show {function}");
            let runs: Result<Vec<_>> = (0..RUNS).map(|_| job.measure(scratch)).collect();
            let Figures { seconds, memory } = Figures::median(&runs?);
            let ratio = seconds / *ours.get_or_insert(seconds);
            println!("  {name:10}{:8.1} ms {ratio:6.1}x {memory:6.0} MiB", seconds * 1e3);
        }
    }
    Ok(())
}

/// Leaves the kernel's core in `dump`, or gdb's where the kernel puts none in the working folder.
fn dump(scratch: &Path, bug: &str) -> Result<()> {
    let script = "rm -f dump; (ulimit -c unlimited; ./app $0); mv core* dump || \
        gdb -q -nx -batch -ex run -ex 'gcore dump' --args ./app $0";
    Command::new("sh").args(["-c", script, bug]).current_dir(scratch).output()?;
    ensure!(scratch.join("dump").exists(), "'{bug}' left no core");
    Ok(())
}
