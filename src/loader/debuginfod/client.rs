//! Asks the servers in turn, and remembers which of them are down.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Once, OnceLock};

use std::time::Instant;

use parking_lot::Mutex;

use super::cache::{Cached, DownloadCache, SERVER_PAUSE};
use super::settings::ClientSettings;
use super::transfer::{DownloadError, Http};
use super::{Artifact, NotFetched};
use crate::binary::Binary;

/// The longest build ID that elfutils accepts.
const LONGEST_ID: usize = 64;

pub(crate) struct Debuginfod {
    settings: ClientSettings,
    servers: Vec<Server>,
    /// Loading certificates takes longer than most look-ups, so it waits for the first download.
    http: OnceLock<Http>,
    complain: Once,
}

struct Server {
    url: String,
    down_until: Mutex<Option<Instant>>,
    was_reported: AtomicBool,
}

/// What is wanted, and where it goes.
struct Download<'a> {
    id: &'a [u8],
    hex: String,
    artifact: Artifact,
    cache: DownloadCache,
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
        Some(Self::new(ClientSettings::read(|name| std::env::var_os(name))))
    }

    /// A client that reads none of the `DEBUGINFOD_*` variables.
    pub fn named(urls: &[String], cache: PathBuf) -> Self {
        let variable = |name: &str| (name == "DEBUGINFOD_URLS").then(|| urls.join(" ").into());
        Self::new(ClientSettings { cache: Some(cache), ..ClientSettings::read(variable) })
    }

    fn new(settings: ClientSettings) -> Self {
        let server = |url: &String| Server {
            url: url.clone(),
            down_until: Mutex::default(),
            was_reported: AtomicBool::new(false),
        };
        Self {
            servers: settings.urls.iter().map(server).collect(),
            settings,
            http: OnceLock::new(),
            complain: Once::new(),
        }
    }

    /// The file's place in the cache, or why there is none. `warn` hears of each faulty server once.
    pub(super) fn fetch(
        &self,
        id: &[u8],
        artifact: Artifact,
        warn: &dyn Fn(&str),
    ) -> Result<PathBuf, NotFetched> {
        self.complain.call_once(|| self.settings.complaints.iter().for_each(|text| warn(text)));
        if !(1..=LONGEST_ID).contains(&id.len()) {
            return Err(format!("a build ID must have 1 to {LONGEST_ID} bytes").into());
        }
        let cache = self.settings.cache.clone();
        let cache =
            DownloadCache(cache.ok_or("there is no place for a cache: set DEBUGINFOD_CACHE_PATH")?);
        let request = Download { id, hex: hex::encode(id), artifact, cache };
        match request.cache.find(&request.hex, artifact) {
            Cached::File(path) if request.check(&path).is_ok() => return Ok(path),
            Cached::File(path) => _ = fs::remove_file(path),
            Cached::RecentMiss => {
                let record = request.cache.path(&request.hex, artifact);
                return Err(format!(
                    "not found a short while ago; delete {} to ask again",
                    record.display()
                )
                .into());
            }
            Cached::Absent => {}
        }
        self.ask_servers(&request, warn)
    }

    fn ask_servers(
        &self,
        request: &Download<'_>,
        warn: &dyn Fn(&str),
    ) -> Result<PathBuf, NotFetched> {
        let http = self.http.get_or_init(|| Http::new(&self.settings, warn));
        let mut reasons = Vec::new();
        let (mut misses, mut retry_at) = (0, None);
        for server in &self.servers {
            let name = server.name();
            let down_until = server.down_until.lock().filter(|&until| Instant::now() < until);
            if down_until.is_some() || request.cache.is_paused(&server.url) {
                retry_at = down_until.or(Some(Instant::now() + SERVER_PAUSE));
                reasons.push(format!("{name}: not asked, since it failed a short while ago"));
                continue;
            }
            let failure = match self.download(http, server, request) {
                Ok(path) => return Ok(path),
                Err(failure) => failure,
            };
            if let DownloadError::NotFound = failure {
                misses += 1;
            } else if !server.was_reported.swap(true, Relaxed) {
                warn(&format!("debuginfod server {name}, build ID {}: {failure}", request.hex));
            }
            if failure.may_pass() || matches!(failure, DownloadError::Stalled) {
                retry_at = Some(Instant::now() + SERVER_PAUSE);
            }
            if let DownloadError::Stalled | DownloadError::Unreachable(_) = failure {
                *server.down_until.lock() = retry_at;
            }
            if let DownloadError::Stalled = failure {
                // Without the record, the next process only waits again.
                let _ = request.cache.pause(&server.url);
            }
            reasons.push(format!("{name}: {failure}"));
        }
        if self.servers.is_empty() {
            return Err("DEBUGINFOD_URLS names no usable server".into());
        } else if misses == self.servers.len() {
            let _ = request.cache.record_miss(&request.hex, request.artifact);
        }
        Err(NotFetched { reason: reasons.join("; "), retry_at })
    }

    fn download(
        &self,
        http: &Http,
        server: &Server,
        request: &Download<'_>,
    ) -> Result<PathBuf, DownloadError> {
        let url = format!("{}/buildid/{}/{}", server.url, request.hex, request.artifact.name());
        let mut retries = 0..self.settings.retries;
        let file = loop {
            let mut file = request.cache.create().map_err(DownloadError::Cache)?;
            match http.download(&url, &self.settings, file.as_file_mut()) {
                Ok(()) => break file,
                Err(failure) if failure.may_pass() && retries.next().is_some() => {}
                Err(failure) => return Err(failure),
            }
        };
        request.check(file.path())?;
        request.cache.keep(file, &request.hex, request.artifact).map_err(DownloadError::Cache)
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

impl Download<'_> {
    fn check(&self, path: &Path) -> Result<(), DownloadError> {
        Err(DownloadError::WrongFile(match Binary::open(path) {
            Ok(binary) if binary.build_id == self.id => return Ok(()),
            Ok(binary) if binary.build_id.is_empty() => {
                "it sent a file without a build ID".to_owned()
            }
            Ok(binary) => format!("it sent the file of build ID {}", hex::encode(&binary.build_id)),
            Err(cause) => format!("it sent an unusable file: {cause}"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_server_that_was_down_is_asked_again_after_its_pause() {
        let program = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/elf/gcc-cpp"));
        let id = Binary::open(program).unwrap().build_id;
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let cache = tempfile::tempdir().unwrap();
        let client = Debuginfod::named(&[format!("http://{address}")], cache.path().into());
        let fetch = || client.fetch(&id, Artifact::DebugInfo, &|_| {});
        assert!(fetch().is_err_and(|refusal| refusal.retry_at.is_some()));

        let listener = TcpListener::bind(address).unwrap();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let body = fs::read(program).unwrap();
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        });
        assert!(fetch().is_err_and(|refusal| refusal.reason.contains("not asked")));
        *client.servers[0].down_until.lock() = Some(Instant::now());
        assert!(fetch().is_ok());
    }
}
