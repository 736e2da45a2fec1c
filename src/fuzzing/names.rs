//! Mangled names.

use crate::demangle::checks;

/// The input as a name in each spelling, and as the choices that make a well-formed one.
pub fn name(input: &[u8]) {
    checks::check_name(input);
    checks::check_against_second_reader(input);
}
