//! Every fixture, converted to GSYM and indexed.

use super::*;

#[test]
fn every_fixture_converts_to_a_gsym_with_its_lines() {
    let (probes, mut faults) = (probes(), Vec::new());
    for fixture in fixtures()
        .iter()
        .filter(|fixture| !fixture.starts_with("variables/"))
    {
        let sandbox = Sandbox::new();
        let mut parts = fixture.split(':');
        let convert = sandbox
            .quicksym("llvm-gsymutil -o out.gsym --convert")
            .arg(path(parts.next().unwrap()));
        convert
            .args(parts.map(|architecture| format!("--arch={architecture}")))
            .succeeds();
        // A GSYM has no sections.
        let is_bare = |probe: &&Probe| !fixture.starts_with("object/") || probe.section == ".text";
        for probe in probes
            .iter()
            .filter(|probe| probe.fixture == *fixture)
            .filter(is_bare)
        {
            let found = chain(
                &sandbox
                    .quicksym("-e out.gsym")
                    .arg(&probe.address)
                    .succeeds(),
            );
            if found != probe.wanted() {
                faults.push(format!("{fixture} {}: {found:?}", probe.function));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
