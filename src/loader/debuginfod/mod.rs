//! Fetches debug files and executables by build ID: `GET SERVER/buildid/HEX/debuginfo`.
//!
//! The protocol is described in debuginfod(8). Servers are asked in turn, and a file enters the
//! cache only if it has the build ID that was asked for.

#[cfg(feature = "debuginfod")]
mod cache;
#[cfg(feature = "debuginfod")]
mod client;
#[cfg(feature = "debuginfod")]
mod headers;
#[cfg(feature = "debuginfod")]
mod proxy;
#[cfg(feature = "debuginfod")]
mod settings;
#[cfg(feature = "debuginfod")]
mod transfer;

use std::path::PathBuf;
use std::time::Instant;

#[cfg(feature = "debuginfod")]
pub(super) use self::client::Debuginfod;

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

/// Which servers to ask.
#[derive(Clone)]
pub(crate) enum Servers {
    None,
    /// Those in `DEBUGINFOD_URLS`.
    FromEnvironment,
    #[cfg(feature = "debuginfod")]
    Named(std::sync::Arc<Debuginfod>),
}

/// Why a file was not fetched.
pub(super) struct NotFetched {
    pub reason: String,
    /// When a server that is down will be asked again.
    pub retry_at: Option<Instant>,
}

impl<T: Into<String>> From<T> for NotFetched {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), retry_at: None }
    }
}

impl Servers {
    /// The file's place in the cache. `warn` hears of each faulty server once.
    #[cfg(feature = "debuginfod")]
    pub(super) fn fetch(
        &self,
        id: &[u8],
        artifact: Artifact,
        warn: &dyn Fn(&str),
    ) -> Result<PathBuf, NotFetched> {
        let client = match self {
            Self::None => Err("no server is named"),
            Self::FromEnvironment => Debuginfod::shared().ok_or("DEBUGINFOD_URLS is not set"),
            Self::Named(client) => Ok(&**client),
        };
        client?.fetch(id, artifact, warn)
    }

    #[cfg(not(feature = "debuginfod"))]
    pub(super) fn fetch(
        &self,
        _: &[u8],
        _: Artifact,
        _: &dyn Fn(&str),
    ) -> Result<PathBuf, NotFetched> {
        Err("quicksym was built without its debuginfod feature".into())
    }
}
