//! `cargo bench --bench profile -- BINARY [ARGUMENT…]`: a pprof profile of the binary beside
//! `pprof -proto`, and a recording of it beside `perf script`. It needs pprof, llvm-symbolizer and
//! perf on `PATH`, and the right to sample.
//!
//! The binary is recorded with the arguments. Without any it is taken for blazecli, and made to
//! symbolize itself.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod support;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSegment};
use prost::encoding;

use self::support::{Figures, Job, QUICKSYM, sample};

const RUNS: usize = 5;
const LOCATIONS: usize = 50_000;
const STACK_DEPTH: usize = 10;

/// At perf's usual 4,000 a second, these give about 7,600 samples.
const RECORDED_SECONDS: f64 = 1.9;

fn main() -> Result<()> {
    support::act_as_stopwatch()?;
    let mut words = env::args_os().skip(1).filter(|word| word != "--bench");
    let binary = fs::canonicalize(words.next().context("name a binary; see benches/profile.rs")?)?;
    let scratch = tempfile::tempdir()?;
    println!("| Job | Command | Time | Memory | quicksym is |\n|---|---|--:|--:|--:|");
    name_locations(&binary, scratch.path())?;
    unwind_stacks(&binary, words.collect(), scratch.path())
}

fn name_locations(binary: &Path, scratch: &Path) -> Result<()> {
    let [raw, ours, theirs] =
        ["raw", "ours", "theirs"].map(|it| scratch.join(format!("{it}.pb.gz")));
    fs::write(&raw, raw_profile(binary)?)?;
    let quicksym = Job::new(QUICKSYM, "profile").path(&raw).flags("-o").path(&ours);
    let pprof = Job::new("pprof", "-proto -output").path(&theirs).path(&raw);
    let job = format!("{LOCATIONS} locations");
    compare(&job, &quicksym, &[("pprof -proto", pprof, 3)], scratch)?;

    let lines = |profile: &Path| -> Result<BTreeSet<String>> {
        let report = Job::new("pprof", "-symbolize=none -raw").path(profile).output(scratch)?;
        let places =
            report.lines().filter_map(|line| line.rsplit_once(" s=")?.0.rsplit(' ').next());
        Ok(places.map(str::to_owned).collect())
    };
    let (ours, theirs) = (lines(&ours)?, lines(&theirs)?);
    let different = ours.symmetric_difference(&theirs).count();
    ensure!(
        theirs.len() > 1 && different * 100 <= theirs.len(),
        "{different} lines are not pprof's"
    );
    Ok(())
}

fn unwind_stacks(binary: &Path, mut arguments: Vec<OsString>, scratch: &Path) -> Result<()> {
    if arguments.is_empty() {
        arguments = ["symbolize", "elf", "--path"].map(OsString::from).into();
        arguments.push(binary.into());
        arguments.extend(sample(binary, 5000)?.iter().map(|it| format!("{it:#x}").into()));
    }
    let mut workload = Job::new(binary, "");
    workload.words.extend(arguments);
    let start = Instant::now();
    workload.measure(scratch)?;
    let repeats = (RECORDED_SECONDS / start.elapsed().as_secs_f64()).ceil();

    let data = scratch.join("perf.data");
    let mut record = Job::new("perf", "record -N -e cpu-clock:u --call-graph dwarf -o")
        .path(&data)
        .flags("sh -c");
    record.words.push(format!(r#"for _ in $(seq {repeats}); do "$0" "$@"; done"#).into());
    record.words.extend(workload.words);
    record.measure(scratch)?;

    let periods = Job::new("perf", "script -G -F period -i").path(&data).output(scratch)?;
    let quicksym = Job::new(QUICKSYM, "profile").path(&data);
    let total = |text: &str| -> u64 {
        text.lines().filter_map(|line| line.split_whitespace().last()?.parse::<u64>().ok()).sum()
    };
    ensure!(total(&quicksym.output(scratch)?) == total(&periods), "the totals are not perf's");
    let script = |flag| Job::new("perf", "script -i").path(&data).flags(flag);
    let peers = [
        ("perf script --no-inline", script("--no-inline"), RUNS),
        ("perf script --inline", script("--inline"), 1),
    ];
    compare(&format!("{} stack copies", periods.lines().count()), &quicksym, &peers, scratch)
}

/// Each peer has its name, and the number of its runs.
fn compare(job: &str, quicksym: &Job, peers: &[(&str, Job, usize)], scratch: &Path) -> Result<()> {
    let median = |job: &Job, runs: usize| -> Result<Figures> {
        let runs: Result<Vec<_>> = (0..runs).map(|_| job.measure(scratch)).collect();
        Ok(Figures::median(&runs?))
    };
    let ours = median(quicksym, RUNS)?;
    println!("| {job} | `quicksym profile` | {:.2} s | {:.0} MiB | |", ours.seconds, ours.memory);
    for (name, peer, runs) in peers {
        let Figures { seconds, memory } = median(peer, *runs)?;
        println!(
            "| | `{name}` | {seconds:.2} s | {memory:.0} MiB | {:.1}× as fast |",
            seconds / ours.seconds
        );
    }
    Ok(())
}

/// A gzipped profile with no names, of the binary loaded at its own path.
fn raw_profile(binary: &Path) -> Result<Vec<u8>> {
    const PAGE: u64 = 4096;
    let addresses = BTreeSet::from_iter(sample(binary, 2 * LOCATIONS)?);
    let mut addresses = Vec::from_iter(addresses);
    fastrand::Rng::with_seed(1).shuffle(&mut addresses);
    addresses.truncate(LOCATIONS);
    ensure!(addresses.len() == LOCATIONS, "the binary has too little code");

    let bytes = fs::read(binary)?;
    let file = object::File::parse(&*bytes)?;
    let holds_code =
        |it: &object::Segment<'_, '_>| addresses[0].wrapping_sub(it.address()) < it.size();
    let code = file.segments().find(holds_code).context("no segment holds the code")?;
    let bias = if file.kind() == object::ObjectKind::Dynamic { 0x5555_0000_0000 } else { 0 };
    let (start, end) = (bias + code.address(), bias + code.address() + code.size());
    let place =
        [start / PAGE * PAGE, end.next_multiple_of(PAGE), code.file_range().0 / PAGE * PAGE];

    let mut profile = Vec::new();
    let mut add = |field: u32, fields: &[(u32, u64)]| {
        let mut message = Vec::new();
        fields
            .iter()
            .for_each(|(field, value)| encoding::uint64::encode(*field, value, &mut message));
        encoding::bytes::encode(field, &message, &mut profile);
    };
    let (sample_type, sample, mapping, location, string) = (1, 2, 3, 4, 6);
    add(sample_type, &[(1, 1), (2, 2)]);
    add(mapping, &[(1, 1), (2, place[0]), (3, place[1]), (4, place[2]), (5, 3), (6, 4)]);
    for (id, address) in (1..).zip(&addresses) {
        add(location, &[(1, id), (2, 1), (3, bias + address)]);
    }
    for first in (1..=LOCATIONS as u64).step_by(STACK_DEPTH) {
        add(sample, &Vec::from_iter((first..).take(STACK_DEPTH).map(|id| (1, id)).chain([(2, 1)])));
    }
    let build_id = hex::encode(file.build_id()?.unwrap_or_default());
    for text in ["", "samples", "count", &binary.to_string_lossy(), &build_id] {
        encoding::string::encode(string, &text.to_owned(), &mut profile);
    }
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(&profile)?;
    Ok(packed.finish()?)
}
