//! Tests that run the built program. They are one binary, so that linking is paid for once.

mod support;

mod links;
