//! The other symbolizers that are installed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::support::Job;

/// Each one's name here, its program on `PATH`, and the variable that names another.
const KNOWN: [(&str, Option<&str>, Option<&str>); 5] = [
    ("llvm-symbolizer", Some("llvm-symbolizer"), None),
    ("llvm-gsymutil", Some("llvm-gsymutil"), None),
    ("GNU", Some("addr2line"), Some("GNU_ADDR2LINE")),
    ("gimli", None, Some("GIMLI_ADDR2LINE")),
    ("blazecli", Some("blazecli"), None),
];

pub struct Peers(Vec<(&'static str, PathBuf)>);

impl Peers {
    /// Prints what it finds.
    pub fn find() -> Self {
        // blazecli takes addresses only as arguments, whose total size goes by the stack's.
        #[cfg(unix)]
        {
            use rustix::process::{Resource::Stack, Rlimit, getrlimit, setrlimit};
            let _ = setrlimit(Stack, Rlimit { current: Some(64 << 20), ..getrlimit(Stack) });
        }
        let mut found = Vec::new();
        for (name, program, variable) in KNOWN {
            let named = variable.and_then(env::var_os).map(PathBuf::from);
            let path = named.or_else(|| which::which(program?).ok());
            match path.and_then(|path| Some((version(&path)?, path))) {
                Some((version, path)) => {
                    println!("{name}: {version}");
                    found.push((name, path));
                }
                None => println!("{name}: not installed"),
            }
        }
        Self(found)
    }

    /// `None` if that peer is not installed.
    pub fn job(
        &self,
        name: &'static str,
        complete: impl FnOnce(Job) -> Job,
    ) -> Option<(&'static str, Job)> {
        let (_, path) = self.0.iter().find(|(known, _)| *known == name)?;
        Some((name, complete(Job::new(path, ""))))
    }
}

/// `None` if it does not run, or is a link to quicksym.
fn version(program: &PathBuf) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let is_version =
        |line: &&str| line.contains(|c: char| c.is_ascii_digit()) && !line.contains('/');
    let line = text.lines().find(is_version);
    (!text.contains("quicksym")).then(|| line.unwrap_or_default().trim().to_owned())
}
