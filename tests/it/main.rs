//! Tests that run the built program. They are one binary, so that linking is paid for once.

mod generated;
mod support;

mod bad_input;
mod clients;
mod counts;
mod damaged;
mod debuginfod;
mod differences;
mod differential;
mod elf;
mod environment;
mod folding;
mod formats;
mod gsymutil;
mod help;
mod index;
mod inspect;
mod limits;
mod links;
mod process;
mod recorded;
mod streaming;
mod triage;
