//! Tests that run the built program. They are one binary, so that linking is paid for once.

mod support;

mod bad_input;
mod clients;
mod differences;
mod differential;
mod elf;
mod environment;
mod help;
mod links;
mod recorded;
mod streaming;
