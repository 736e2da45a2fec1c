//! The `quicksym` program. The commands are in the library's `cli` module.

fn main() -> std::process::ExitCode {
    quicksym::main()
}
