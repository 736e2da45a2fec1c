//! Profiles of every format.
