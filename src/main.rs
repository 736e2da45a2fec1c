//! The `quicksym` program. The commands are in the library's `cli` module.

#![deny(unsafe_code)]

fn main() -> std::process::ExitCode {
    quicksym::main()
}

/// Before `main`, Rust opens `/dev/null` in the place of a closed stdout, and every reply would be
/// lost without a word. This gets there first and opens it for reading only, so that writes fail.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the loader calls it; the function itself is safe code")]
#[unsafe(link_section = ".init_array")]
#[used]
static KEEP_CLOSED_STREAMS_UNWRITABLE: extern "C" fn() = {
    extern "C" fn occupy() {
        use std::os::fd::AsRawFd;

        // A new file gets the lowest free descriptor.
        let opened = std::iter::repeat_with(|| std::fs::File::open("/dev/null").ok());
        opened
            .map_while(|file| file.filter(|file| file.as_raw_fd() <= 2))
            .for_each(std::mem::forget);
    }
    occupy
};
