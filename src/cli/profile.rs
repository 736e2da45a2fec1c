//! `quicksym profile`: from raw samples to named stacks.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::Run;

/// Name every frame of a profile
#[derive(clap::Parser)]
pub(super) struct Profile {}

impl Run for Profile {
    fn run(self, _program: &str) -> Result<ExitCode> {
        bail!("this build reads no profiles")
    }
}
