//! Fetches debug files and executables by build ID: `GET SERVER/buildid/HEX/debuginfo`.
//!
//! The protocol is described in debuginfod(8). Servers are asked in turn, and a file enters the
//! cache only if it has the build ID that was asked for.

mod cache;
mod headers;
mod proxy;
mod settings;
mod transfer;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Once, OnceLock};

use crate::binary::Binary;
use cache::{Cache, Entry};
use settings::Settings;
use transfer::{Failure, Http};

/// The longest build ID that elfutils accepts.
const LONGEST_ID: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Artifact {
    DebugInfo,
    Executable,
}

impl Artifact {
    fn name(self) -> &'static str {
        match self {
            Self::DebugInfo => "debuginfo",
            Self::Executable => "executable",
        }
    }
}

pub(super) struct Debuginfod {
    settings: Settings,
    servers: Vec<Server>,
    /// Loading certificates takes longer than most look-ups, so it waits for the first download.
    http: OnceLock<Http>,
    complain: Once,
}

struct Server {
    url: String,
    /// It is not asked again by this process.
    is_down: AtomicBool,
    was_reported: AtomicBool,
}

/// What is wanted, and where it goes.
struct Request<'a> {
    id: &'a [u8],
    hex: String,
    artifact: Artifact,
    cache: Cache,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` is set. The variables are the process's, and so is what is
    /// learnt about each server.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: LazyLock<Option<Debuginfod>> = LazyLock::new(Debuginfod::from_environment);
        SHARED.as_ref()
    }

    fn from_environment() -> Option<Self> {
        std::env::var_os("DEBUGINFOD_URLS").filter(|urls| !urls.is_empty())?;
        let settings = Settings::read(|name| std::env::var_os(name));
        let server = |url: &String| Server {
            url: url.clone(),
            is_down: AtomicBool::new(false),
            was_reported: AtomicBool::new(false),
        };
        Some(Self {
            servers: settings.urls.iter().map(server).collect(),
            settings,
            http: OnceLock::new(),
            complain: Once::new(),
        })
    }

    /// The file's place in the cache, or why there is none. `warn` hears of each faulty server once.
    pub fn fetch(
        &self,
        id: &[u8],
        artifact: Artifact,
        warn: &dyn Fn(&str),
    ) -> Result<PathBuf, String> {
        self.complain.call_once(|| self.settings.complaints.iter().for_each(|text| warn(text)));
        if !(1..=LONGEST_ID).contains(&id.len()) {
            return Err(format!("a build ID must have 1 to {LONGEST_ID} bytes"));
        }
        let cache = self.settings.cache.clone();
        let cache = Cache(cache.ok_or("there is no place for a cache: set DEBUGINFOD_CACHE_PATH")?);
        let request = Request { id, hex: hex::encode(id), artifact, cache };
        match request.cache.find(&request.hex, artifact) {
            Entry::File(path) if request.check(&path).is_ok() => return Ok(path),
            Entry::File(path) => _ = fs::remove_file(path),
            Entry::RecentMiss => {
                let record = request.cache.path(&request.hex, artifact);
                return Err(format!(
                    "not found a short while ago; delete {} to ask again",
                    record.display()
                ));
            }
            Entry::Absent => {}
        }
        self.ask_servers(&request, warn)
    }

    fn ask_servers(&self, request: &Request<'_>, warn: &dyn Fn(&str)) -> Result<PathBuf, String> {
        let http = self.http.get_or_init(|| Http::new(&self.settings, warn));
        let mut reasons = Vec::new();
        let mut misses = 0;
        for server in &self.servers {
            let name = server.name();
            if server.is_down.load(Relaxed) || request.cache.is_paused(&server.url) {
                reasons.push(format!("{name}: not asked, since it failed a short while ago"));
                continue;
            }
            let failure = match self.download(http, server, request) {
                Ok(path) => return Ok(path),
                Err(failure) => failure,
            };
            if let Failure::NotFound = failure {
                misses += 1;
            } else if !server.was_reported.swap(true, Relaxed) {
                warn(&format!("debuginfod server {name}, build ID {}: {failure}", request.hex));
            }
            if let Failure::Stalled | Failure::Unreachable(_) = failure {
                server.is_down.store(true, Relaxed);
            }
            if let Failure::Stalled = failure {
                // Without the record, the next process only waits again.
                let _ = request.cache.pause(&server.url);
            }
            reasons.push(format!("{name}: {failure}"));
        }
        if self.servers.is_empty() {
            return Err("DEBUGINFOD_URLS names no usable server".to_owned());
        } else if misses == self.servers.len() {
            let _ = request.cache.record_miss(&request.hex, request.artifact);
        }
        Err(reasons.join("; "))
    }

    fn download(
        &self,
        http: &Http,
        server: &Server,
        request: &Request<'_>,
    ) -> Result<PathBuf, Failure> {
        let url = format!("{}/buildid/{}/{}", server.url, request.hex, request.artifact.name());
        let mut retries = 0..self.settings.retries;
        let file = loop {
            let mut file = request.cache.create().map_err(Failure::Cache)?;
            match http.download(&url, &self.settings, file.as_file_mut()) {
                Ok(()) => break file,
                Err(failure) if failure.may_pass() && retries.next().is_some() => {}
                Err(failure) => return Err(failure),
            }
        };
        request.check(file.path())?;
        request.cache.keep(file, &request.hex, request.artifact).map_err(Failure::Cache)
    }
}

impl Server {
    /// The URL without any user and password.
    fn name(&self) -> String {
        let (scheme, rest) = self.url.split_once("://").unwrap_or_default();
        let rest = rest.rsplit_once('@').map_or(rest, |(_, place)| place);
        format!("{scheme}://{rest}")
    }
}

impl Request<'_> {
    fn check(&self, path: &Path) -> Result<(), Failure> {
        Err(Failure::WrongFile(match Binary::open(path) {
            Ok(binary) if binary.build_id == self.id => return Ok(()),
            Ok(binary) if binary.build_id.is_empty() => {
                "it sent a file without a build ID".to_owned()
            }
            Ok(binary) => format!("it sent the file of build ID {}", hex::encode(&binary.build_id)),
            Err(cause) => format!("it sent an unusable file: {cause}"),
        }))
    }
}
