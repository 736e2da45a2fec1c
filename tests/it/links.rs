//! `quicksym links` and `quicksym run`.

use crate::support::Sandbox;

#[test]
fn links_creates_its_directory() {
    assert!(Sandbox::new().links().is_dir());
}
