//! What makes two crashes one bug.
//!
//! A signature is the first 8 bytes of the SHA-256 of these lines: a crash's kind, its keys, and,
//! after an empty one, its detail if it has one. The keys are normally the names of its top frames
//! in the user's code. `docs/triage.md` states the recipe. Users keep lists of signatures, so a
//! change to it needs a new [`Edition`].

mod detail;
pub(crate) mod skip;
mod words;

mod former;
mod keys;
mod seen;
mod start;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::keys::{Key, Stacks};
use self::seen::SeenStacks;
use self::skip::SkipList;
use super::evidence::kind::Kind;
use super::evidence::statement::{Cause, Runtime, Stage};
use super::incidents::{self, Incident};
use crate::demangle::LAMBDA;
use crate::model::address::base_name;

/// Stands between the keys of the two sides of a data race.
const SEPARATOR: &str = "--";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Signature([u8; 8]);

impl Signature {
    fn of(kind: &Kind, keys: &[String], detail: Option<&str>) -> Self {
        let detail = detail.into_iter().flat_map(|detail| ["", detail]);
        let lines = [kind.as_str()].into_iter().chain(keys.iter().map(|key| &**key)).chain(detail);
        let add = |digest: Sha256, line| digest.chain_update(line).chain_update("\n");
        let digest = lines.fold(Sha256::new(), add).finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

impl FromStr for Signature {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<Signature> for String {
    fn from(signature: Signature) -> Self {
        signature.to_string()
    }
}

impl TryFrom<String> for Signature {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// The forms that the recipe has had. Lists that were written with any of them stay valid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edition {
    /// Of commit 7fba61d, which knew native code and the kernel.
    First,
    /// Of commit 06c1d6b, which also knew the run times of `runtimes.txt`, and handlers.
    Second,
    /// It also leaves out a project's own reporting and its tests, and adds a detail.
    Third,
}

/// Why a signature says less than usual. A crash is given the last of these that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Caveat {
    CutOff,
    Scanned,
    Folded,
    Unsymbolized,
    Doubtful,
    Lambda,
    NoUserCode,
    NoStack,
    Interleaved,
    NoKeys,
}

impl Caveat {
    #[rustfmt::skip]
    pub fn explanation(self) -> &'static str {
        match self {
            Self::CutOff => "the stack is cut off, so the whole log may give another signature",
            Self::Scanned => "a caller was found by searching the stack, and may not have run; give the binaries with --search-path",
            Self::Folded => "a frame lies in code that several functions share, and the first by name stands for all",
            Self::Unsymbolized => "grouped by address, so the signature will change with the next build; give the binaries with --search-path",
            Self::Doubtful => "the names come from a file that may be another build than the one that crashed",
            Self::Lambda => "the only key is a lambda in an unknown function, so several bugs may share the signature",
            Self::NoUserCode => "every frame is on the skip list or in a signal handler, so several bugs may share the signature",
            Self::NoStack => "grouped by what the report says for lack of a stack, so several bugs may share the signature (UBSan prints stacks with UBSAN_OPTIONS=print_stacktrace=1)",
            Self::Interleaved => "the reports of several processes overlap, so frames may be another crash's; give each a file with the sanitizers' log_path",
            Self::NoKeys => "nothing tells this crash from any other of its kind, so --known cannot accept it; `quicksym catch --trace` gets its stack",
        }
    }
}

/// A signature, and what went into it.
pub(super) struct Identity {
    pub signature: Signature,
    pub keys: Vec<String>,
    pub detail: Option<String>,
    pub caveat: Option<Caveat>,
    /// The index of the top frame in the user's code, and its key.
    pub culprit: Option<(usize, String)>,
}

pub(crate) struct Recipe {
    skip: SkipList,
    depth: usize,
    seen: SeenStacks,
}

impl Recipe {
    /// `depth` is how many named frames count.
    pub fn new(skip: SkipList, depth: usize) -> Self {
        Self { skip, depth, seen: SeenStacks::default() }
    }

    pub(super) fn identify(&self, incident: &Incident) -> Identity {
        Stacks::new(self, incident, &incident.kind, Edition::Third).identify()
    }

    /// The names among a crash's keys, by which two reports are told to be of one crash. There is
    /// an empty one if the user's frames have no names.
    pub(super) fn own_functions(&self, incident: &Incident) -> Vec<String> {
        let top = Stacks::new(self, incident, &incident.kind, Edition::Third).top().keys;
        let is_named = top.iter().any(|key| key.is_named);
        let names = top.iter().filter(|key| key.is_named).map(|key| key.text.clone());
        names.chain((!is_named && !top.is_empty()).then(String::new)).collect()
    }
}

impl Stacks<'_> {
    fn identify(&self) -> Identity {
        let start::Top { keys: mut top, is_handler, check } = self.top();
        // The addresses in a stripped program's panic are mostly the standard library's.
        if self.incident.runtime == Runtime::Rust && !top.iter().any(|key| key.is_named) {
            top.clear();
        }
        let other = self.other_side();
        let mut caveat = self.doubt(&top, other.as_deref(), is_handler);
        let mut detail = self.detail(&top, check);
        let culprit = top.first().map(|key| (key.index, key.text.clone()));
        // Which side of a race or a deadlock comes second is up to the scheduler.
        let texts = |side: Vec<Key>| side.into_iter().map(|key| key.text).collect::<Vec<_>>();
        let mut sides: Vec<_> = [top].into_iter().chain(other).map(texts).collect();
        sides.retain(|side| !side.is_empty());
        sides.sort();
        let mut keys = sides.join(&SEPARATOR.to_owned());
        if keys.is_empty() {
            let reason;
            (keys, reason) = self.keys_without_user_code();
            // The keys of a message have its condition or its type already.
            if keys.is_empty() || reason == Caveat::NoStack && self.incident.stage != Stage::Exit {
                keys.extend(detail.take().filter(|_| keys.is_empty()));
            }
            caveat = Some(reason);
        } else if keys.iter().all(|key| key == LAMBDA || key == SEPARATOR) {
            caveat = Some(Caveat::Lambda);
        }
        if keys.is_empty() {
            caveat = Some(Caveat::NoKeys);
        } else if self.has(incidents::Caveat::Interleaved) {
            caveat = Some(Caveat::Interleaved);
        }
        let signature = Signature::of(self.kind, &keys, detail.as_deref());
        Identity { signature, keys, detail, caveat, culprit }
    }

    fn has(&self, caveat: incidents::Caveat) -> bool {
        self.incident.caveats.contains(&caveat)
    }

    /// What weakens keys that come from the user's frames.
    fn doubt(&self, top: &[Key], other: Option<&[Key]>, is_handler: bool) -> Option<Caveat> {
        let (incident, frames) = (self.incident, self.frames);
        let is_short =
            |side: &[Key]| side.len() < self.recipe.depth && !side.last().is_some_and(Key::is_root);
        // The JVM prints only the top frame, and saves the others. A cycle needs only its turns.
        let is_cut_off = self.has(incidents::Caveat::CutOff)
            && (*self.kind != Kind::StackOverflow || frames.len() < 100)
            || incident.runtime == Runtime::Java && frames.len() == 1;
        let lacks_other_side = (other.is_some()
            || matches!(self.kind, Kind::DataRace | Kind::LockOrder))
            && self.has(incidents::Caveat::Unfinished)
            && incident.related.len() <= 1
            && other.is_none_or(is_short);
        let used = &frames[..top.last().map_or(0, |key| key.index + 1)];
        let mut all = top.iter().chain(other.unwrap_or_default());
        let doubts = [
            (Caveat::CutOff, is_cut_off && is_short(top)),
            (Caveat::CutOff, self.has(incidents::Caveat::MaySkipFrames)),
            (Caveat::Scanned, used.iter().any(|frame| frame.is_scanned)),
            (Caveat::NoUserCode, is_handler),
            (Caveat::Folded, top.iter().any(|key| !frames[key.index].alternatives.is_empty())),
            (Caveat::CutOff, lacks_other_side),
            (Caveat::Unsymbolized, all.any(|key| !key.is_named)),
            (Caveat::Doubtful, top.iter().any(|key| frames[key.index].is_doubtful)),
        ];
        doubts.into_iter().rfind(|&(_, holds)| holds).map(|(caveat, _)| caveat)
    }

    /// `check` is the function that was passed over for its name alone.
    fn detail(&self, top: &[Key], check: Option<String>) -> Option<String> {
        if self.edition < Edition::Third {
            return None;
        }
        // Most kinds of undefined behaviour are kinds of crash.
        let cause = self.incident.cause.as_ref().filter(|cause| {
            !matches!(cause, Cause::Undefined(_)) || self.kind.as_str() == "undefined-behavior"
        });
        let frames = top.iter().map(|key| (key, &self.frames[key.index]));
        let namesakes = frames.filter(|(_, frame)| frame.has_namesake && frame.source.has_file());
        let files = namesakes
            .map(|(key, frame)| format!("{} of {}", key.text, base_name(&frame.source.file)));
        let check = check.filter(|_| !matches!(cause, Some(Cause::Assertion(_))));
        let parts = cause.map(detail::of).into_iter().chain(check).chain(files);
        let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// Whether `key` names a test that has only called the code that panicked. An assertion, or a
    /// panic in a file of tests, is most likely the test's own.
    fn is_bystanding_test(&self, key: &str) -> bool {
        let Incident { cause: Some(Cause::Panic(message)), location: Some(place), tests, .. } =
            self.incident
        else {
            return false;
        };
        let is_own = message.starts_with("assertion") || keys::is_file_of_tests(&place.file);
        self.edition == Edition::Third && !is_own && tests.iter().any(|test| test.ends_with(key))
    }

    /// What the report says, else the frames of the machinery, else the message.
    fn keys_without_user_code(&self) -> (Vec<String>, Caveat) {
        let incident = self.incident;
        if let Some(stated) = incident.stated_keys.as_ref().filter(|stated| !stated.is_empty()) {
            let keys = stated.iter().filter(|key| !self.is_bystanding_test(key));
            return (keys.cloned().collect(), Caveat::NoStack);
        }
        let all = (0..self.frames.len()).filter_map(|index| self.key(self.frames, index));
        let all: Vec<_> = all.take(keys::MOST_KEYS).collect();
        // Every abort and every bad `memcpy` has the same addresses in the C library.
        if all.iter().any(|key| key.is_named || self.edition < Edition::Third) {
            return (all.into_iter().map(|key| key.text).collect(), Caveat::NoUserCode);
        } else if !all.is_empty() || incident.stated_keys.is_some() {
            return (Vec::new(), Caveat::NoStack);
        }
        let file = incident.location.as_ref().map(|location| base_name(&location.file).to_owned());
        (file.into_iter().chain([mask_numbers(&incident.message)]).collect(), Caveat::NoStack)
    }
}

/// Replaces each word that holds a digit, outside quotes, with `N`. The name in `NAME[PID]` stays.
fn mask_numbers(message: &str) -> String {
    let mask = |word: &str| {
        let (name, value) = word.split_at(word.find('[').unwrap_or(0));
        let is_value = value.contains(|c: char| c.is_ascii_digit()) && !word.contains('\'');
        match name {
            _ if !is_value => word.to_owned(),
            "" => "N".to_owned(),
            _ => format!("{name}[N]"),
        }
    };
    message.split_whitespace().map(mask).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests;
