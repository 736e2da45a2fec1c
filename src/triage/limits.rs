//! The limits on logs, each set well above real use. `docs/triage.md` lists them.

/// Bytes in one line of a log. A longer one is copied, but only its end is searched.
pub(crate) const LOG_LINE: usize = 8 << 20;

/// Bytes of a log that are held back while a format waits for its table of binaries.
pub(crate) const LOG_PASSAGE: usize = 16 << 20;

/// Bytes that count of a line's prefix, and that are shown of a message or a name.
pub(crate) const LOG_PREFIX: usize = 1024;

/// Bytes in a path or symbol that a log asks to look up.
pub(crate) const LOG_PATH: usize = 4096;

/// Reports that one log interleaves.
pub(crate) const LOG_STREAMS: usize = 64;

/// Mappings kept of a profile, images of an Apple report, and frames in one line or `.ips` report.
pub(crate) const LOG_MAPPINGS: usize = 16 << 10;

/// Distinct warnings in one run of `triage`.
pub(crate) const LOG_MESSAGES: usize = 1000;

/// Bytes of frames kept for one crash, and of markup that declares one process.
pub(crate) const CRASH_SIZE: usize = 1 << 20;

/// Bytes of groups kept for a summary.
pub(crate) const REPORT_SIZE: usize = 32 << 20;

/// Bytes in a list of known signatures or of frames to skip.
pub(crate) const LIST_SIZE: u64 = 64 << 20;

/// Bytes in a line that is matched against a pattern.
pub(crate) const LOG_PATTERN: usize = 64 << 10;

/// Bytes before a line that are searched for the test that it belongs to.
pub(crate) const LOG_LOOK_BACK: usize = 16 << 10;

/// Deaths that wait for further reports or for the verdicts on their tests.
pub(crate) const LOG_DEATHS: usize = 1024;

/// Layers of JSON or XML around a log.
pub(crate) const LOG_WRAPPERS: usize = 3;

/// Bytes in an XML report, which is read whole.
pub(crate) const XML_SIZE: u64 = 256 << 20;

/// Bytes of a core that is compressed or comes through a pipe.
pub(crate) const CORE_SIZE: u64 = 64 << 30;
