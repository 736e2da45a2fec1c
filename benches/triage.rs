//! `cargo bench --bench triage`: 1,000 ASan logs beside LLVM's `asan_symbolize`, and the rate at
//! which lines without frames pass. It needs clang with its sanitizers, in `$LLVM_BIN`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const QUICKSYM: &str = env!("CARGO_BIN_EXE_quicksym");
const LOGS: usize = 1000;
const BUGS: [&str; 4] = ["overflow", "use-after-free", "null", "leak"];
const RUNS: usize = 5;
const PLAIN_SIZE: usize = 200 << 20;

/// Lines without frames. The later kinds hold marks that make quicksym look at each line.
const PLAIN: [(&str, &str); 3] = [
    (
        "build and test output",
        "2026-01-02T03:04:05.1234567Z [ 41%] Building CXX object src/store/CMakeFiles/store.dir/table.cpp.o\n2026-01-02T03:04:05.2345678Z [       OK ] TableTest.KeepsItsOrderAfterAnInsertAtTheFront (12 ms)\n",
    ),
    (
        "the same in colour",
        "2026-01-02T03:04:05.1234567Z [ 41%] \x1b[32mBuilding CXX object src/store/CMakeFiles/store.dir/table.cpp.o\x1b[0m\n2026-01-02T03:04:05.2345678Z \x1b[0;32m[       OK ] \x1b[mTableTest.KeepsItsOrderAfterAnInsertAtTheFront (12 ms)\n",
    ),
    (
        "hex on every line",
        "2026-01-02T03:04:05.1234567Z worker 7 wrote block 41 0x00007f3a5c001230 of 4096 bytes to the table at base+0x1230\n",
    ),
];

fn main() -> Result<()> {
    let llvm = env::var_os("LLVM_BIN").map_or("/usr/lib/llvm-22/bin".into(), PathBuf::from);
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    compare(&llvm, folder)?;
    println!("\nLines without frames, {} MiB", PLAIN_SIZE >> 20);
    for (name, lines) in PLAIN {
        let (path, log) = (folder.join("plain.log"), lines.repeat(PLAIN_SIZE / lines.len()));
        fs::write(&path, &log)?;
        let (time, output) = measure(Command::new(QUICKSYM).arg("triage").arg(&path))?;
        ensure!(output == log.as_bytes(), "the log did not pass unchanged");
        println!("  {name:32}{:8.0} MB/s", log.len() as f64 / 1e6 / time.as_secs_f64());
    }
    Ok(())
}

fn compare(llvm: &Path, folder: &Path) -> Result<()> {
    let (logs, joined) = crash(llvm, folder)?;
    // One process for all logs, so that Python and llvm-symbolizer start and read the DWARF once.
    let mut script = Command::new(llvm.join("asan_symbolize"));
    script
        .env("LLVM_SYMBOLIZER_PATH", llvm.join("llvm-symbolizer"))
        .args(["-d", "-l"])
        .arg(&joined);
    let (theirs, expected) = measure(&mut script)?;
    println!(
        "{LOGS} ASan logs, best of {RUNS}\n  {:32}{:8.1} ms",
        "asan_symbolize, one file",
        theirs.as_secs_f64() * 1e3
    );

    let source_lines = |output: &[u8]| {
        String::from_utf8_lossy(output)
            .lines()
            .filter(|line| line.contains(" #") && line.contains("bugs.cpp:"))
            .count()
    };
    for (name, input, format) in [
        ("one file", &joined, "text"),
        ("a folder", &logs, "text"),
        ("a folder, summary", &logs, "summary"),
    ] {
        let mut command = Command::new(QUICKSYM);
        command
            .env("QUICKSYM_CACHE_DIR", folder.join("cache"))
            .args(["triage", "--format", format])
            .arg(input);
        let (ours, output) = measure(&mut command)?;
        let is_right = match format {
            "text" => {
                source_lines(&output) == source_lines(&expected) && source_lines(&output) > LOGS
            }
            _ => output.starts_with(format!("{LOGS} crashes, {} bugs\n", BUGS.len()).as_bytes()),
        };
        ensure!(is_right, "quicksym's output for {name} is wrong");
        println!(
            "  quicksym, {name:22}{:8.1} ms {:6.1}x",
            ours.as_secs_f64() * 1e3,
            theirs.div_duration_f64(ours)
        );
    }
    Ok(())
}

/// Gives a folder with a log from each run, and one file that holds them all.
fn crash(llvm: &Path, folder: &Path) -> Result<(PathBuf, PathBuf)> {
    let (program, logs, joined) = (folder.join("app"), folder.join("logs"), folder.join("all.log"));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/triage/bugs.cpp");
    let mut clang = Command::new(llvm.join("clang++"));
    clang
        .args(["-g", "-O1", "-fno-omit-frame-pointer", "-fsanitize=address", "-o"])
        .args([&program, &source]);
    ensure!(
        clang.status().context("cannot run clang++: set LLVM_BIN")?.success(),
        "clang++ failed"
    );

    fs::create_dir(&logs)?;
    let mut all = Vec::new();
    for (index, bug) in BUGS.iter().cycle().take(LOGS).enumerate() {
        let report =
            Command::new(&program).arg(bug).env("ASAN_OPTIONS", "symbolize=0").output()?.stderr;
        fs::write(logs.join(format!("{index}.log")), &report)?;
        all.extend(report);
    }
    fs::write(&joined, all)?;
    Ok((logs, joined))
}

/// The best time with the output thrown away, and the output of a run before those.
fn measure(command: &mut Command) -> Result<(Duration, Vec<u8>)> {
    let first = command
        .env_remove("DEBUGINFOD_URLS")
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        first.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&first.stderr)
    );
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        let start = Instant::now();
        ensure!(
            command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(),
            "{command:?} failed"
        );
        best = best.min(start.elapsed());
    }
    Ok((best, first.stdout))
}
