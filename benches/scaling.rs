//! `cargo bench --bench scaling -- [BINARY]`: time and memory at ten times the job, and under a
//! memory budget. With a binary, also a million of its addresses under that budget.

#[path = "../tests/it/generated.rs"]
mod generated;
mod support;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, ensure};

use self::generated::Shape;
use self::support::{Figures, Job, QUICKSYM, sample};

const RUNS: usize = 3;
const ADDRESSES: usize = 100_000;
const MODULES: usize = 1000;
const BUDGET: &str = "--cache-size=256M";

/// What grows, and a program with `n` times as much of it.
type Growth = (&'static str, fn(u64) -> Shape);

const GROWTHS: [Growth; 4] = [
    ("Units, from 5,000", |n| Shape { units: 5000 * n, ..Shape::SMALL }),
    ("Functions in one unit, from 50,000", |n| Shape {
        units: 1,
        functions: 50_000 * n,
        ..Shape::SMALL
    }),
    ("Inline depth, from 20", |n| Shape { inline_depth: 20 * n, ..Shape::SMALL }),
    ("Rows in one function, from 500,000", |n| Shape {
        units: 1,
        functions: 1,
        rows: 500_000 * n,
        ..Shape::SMALL
    }),
];

fn main() -> Result<()> {
    support::act_as_stopwatch()?;
    let binary = env::args_os().skip(1).find(|word| word != "--bench").map(PathBuf::from);
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();

    println!(
        "| Ten times the | Look-ups | Their memory | `index` | Its memory |\n|---|--:|--:|--:|--:|"
    );
    let shape = GROWTHS[0].1(1);
    let small = measure(shape, ADDRESSES, scratch)?;
    print_growth("Addresses, from 100,000", small, measure(shape, 10 * ADDRESSES, scratch)?);
    for (name, shape) in GROWTHS {
        let small = measure(shape(1), ADDRESSES, scratch)?;
        print_growth(name, small, measure(shape(10), ADDRESSES, scratch)?);
    }

    println!(
        "\n| Job | Budget | Time | Peak memory | Open files | Mappings |\n|---|---|--:|--:|--:|--:|"
    );
    print_budgeted("1,000,000 addresses in 1,000 modules", &many_modules(scratch)?, scratch)?;
    if let Some(binary) = binary {
        let job = Job::new(QUICKSYM, "llvm-symbolizer -e").path(&binary);
        let name = binary.file_name().unwrap_or_default().display();
        let job = job.listing(&sample(&binary, 10 * ADDRESSES)?);
        print_budgeted(&format!("1,000,000 addresses in {name}"), &job, scratch)?;
    }
    Ok(())
}

fn median(job: &Job, scratch: &Path) -> Result<Figures> {
    let runs: Result<Vec<_>> = (0..RUNS).map(|_| job.measure(scratch)).collect();
    Ok(Figures::median(&runs?))
}

/// The figures of a batch, and of indexing.
fn measure(shape: Shape, count: usize, scratch: &Path) -> Result<[Figures; 2]> {
    let binary = scratch.join("generated");
    fs::write(&binary, shape.build())?;
    let addresses = sample(&binary, count)?;
    let tool = Job::new(QUICKSYM, "llvm-addr2line -fips -e").path(&binary);
    let expected: String = addresses[..100].iter().map(|&address| shape.reply(address)).collect();
    ensure!(tool.clone().listing(&addresses[..100]).output(scratch)? == expected, "a wrong reply");
    let index = Job::new(QUICKSYM, "index -o").path(&scratch.join("index")).path(&binary);
    Ok([median(&tool.listing(&addresses), scratch)?, median(&index, scratch)?])
}

fn print_growth(name: &str, small: [Figures; 2], large: [Figures; 2]) {
    print!("| {name} |");
    for (small, large) in small.into_iter().zip(large) {
        print!(" {:.1}× | {:.1}× |", large.seconds / small.seconds, large.memory / small.memory);
    }
    println!();
}

/// Together they hold several times the budget. The requests go through them twice.
fn many_modules(scratch: &Path) -> Result<Job> {
    let shape = Shape { functions: 50, ..Shape::SMALL };
    let (bytes, mut random) = (shape.build(), fastrand::Rng::with_seed(1));
    let mut job = Job::new(QUICKSYM, "llvm-symbolizer");
    let path = |module| scratch.join(format!("module-{module}"));
    (0..MODULES).try_for_each(|module| fs::write(path(module), &bytes))?;
    for module in (0..MODULES).chain(0..MODULES) {
        let request =
            |_| format!("\"{}\" {:#x}\n", path(module).display(), random.u64(shape.code()));
        job.requests.extend((0..500).map(request));
    }
    Ok(job)
}

fn print_budgeted(name: &str, job: &Job, scratch: &Path) -> Result<()> {
    for (budget, flags) in [("256 MiB", BUDGET), ("1 GiB", "")] {
        let job = job.clone().flags(flags);
        let Figures { seconds, memory } = job.measure(scratch)?;
        let (files, mappings) = watch(&job, scratch)?;
        println!("| {name} | {budget} | {seconds:.1} s | {memory:.0} MiB | {files} | {mappings} |");
    }
    Ok(())
}

/// The most open files and mappings seen in one run. Both are 0 except on Linux.
fn watch(job: &Job, scratch: &Path) -> Result<(usize, usize)> {
    let mut stopwatch = job.command(scratch)?.stdout(Stdio::null()).spawn()?;
    let children = format!("/proc/{0}/task/{0}/children", stopwatch.id());
    let (mut files, mut mappings) = (0, 0);
    while stopwatch.try_wait()?.is_none() {
        for child in fs::read_to_string(&children).unwrap_or_default().split_whitespace() {
            let maps = fs::read_to_string(format!("/proc/{child}/maps")).unwrap_or_default();
            files = files.max(fs::read_dir(format!("/proc/{child}/fd")).map_or(0, Iterator::count));
            mappings = mappings.max(maps.lines().count());
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok((files, mappings))
}
