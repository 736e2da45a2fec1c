//! Profiles in, profiles out.
