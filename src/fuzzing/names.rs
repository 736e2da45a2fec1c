//! Mangled names.

use crate::demangle::{Demangler, Spelling};

/// A name, in both dialects.
pub fn name(name: &[u8]) {
    for dialect in [Spelling::Llvm, Spelling::Gnu] {
        let demangler = Demangler::new(dialect).with_long_names(true);
        let (mut first, mut remembered) = (Vec::new(), Vec::new());
        demangler.write(name, &mut first);
        demangler.write(name, &mut remembered);
        assert_eq!(first, remembered);
    }
}
