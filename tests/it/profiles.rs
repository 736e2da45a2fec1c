//! `quicksym profile`.
