//! A mapped file that is cut short raises `SIGBUS` at the next read, which would end the program
//! without a word. Going on is no option: code that has checked those bytes relies on them.

#![expect(unsafe_code, reason = "the standard library cannot handle signals")]

const MESSAGE: &[u8] =
    b"quicksym: error: a binary or debug file was truncated, or became unreadable, while it was open\n";

/// Makes that a message and status 1. Signals belong to the process, so the library leaves them alone.
pub(super) fn report_and_exit() {
    extern "C" fn handle(_: libc::c_int) {
        // SAFETY: both calls are allowed in a signal handler, and the message is static.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1)
        }
    }
    // SAFETY: the handler makes two system calls, and touches no state.
    unsafe { libc::signal(libc::SIGBUS, handle as *const () as libc::sighandler_t) };
}
