//! Which frames of a stack are the user's, and the keys that they give.

use super::seen::View;
use super::{Edition, Recipe, former, words};
use crate::demangle::{self, LAMBDA};
use crate::model::address::{Image, base_name};
use crate::stack::frame::StackFrame;
use crate::triage::evidence::kind::Kind;
use crate::triage::evidence::statement::{Capture, PREVIOUS_ACCESS, Runtime};
use crate::triage::incidents::Incident;

/// Frames without names may be machinery too, so they do not count toward the depth.
pub(super) const MOST_KEYS: usize = 32;

/// How many callers of a lambda are searched for its type.
const LAMBDA_REACH: usize = 4;

#[derive(Clone)]
pub(super) struct Key {
    pub text: String,
    pub is_named: bool,
    /// Of its frame in the stack.
    pub index: usize,
}

impl Key {
    /// Nothing below it is the user's.
    pub fn is_root(&self) -> bool {
        matches!(&*self.text, "main" | "main.main" | "LLVMFuzzerTestOneInput")
    }
}

/// The stacks of one report, as one edition of the recipe sees them.
pub(super) struct Stacks<'a> {
    pub recipe: &'a Recipe,
    pub incident: &'a Incident,
    pub kind: &'a Kind,
    pub edition: Edition,
    pub runtime: Runtime,
    /// Those of the crash's own stack.
    pub frames: &'a [StackFrame],
}

impl<'a> Stacks<'a> {
    pub fn new(
        recipe: &'a Recipe,
        incident: &'a Incident,
        kind: &'a Kind,
        edition: Edition,
    ) -> Self {
        let all = &incident.stack.frames;
        // Earlier releases ended a stack where they had no unwind table.
        let end = all.iter().position(|frame| frame.is_scanned && edition < Edition::Third);
        let frames = &all[..end.unwrap_or(all.len())];
        let root = frames.last().map_or("", |root| &root.source.function);
        let runtime = match incident.runtime {
            Runtime::Kernel => Runtime::Kernel,
            _ if edition == Edition::First => Runtime::Native,
            // A debugger does not say that a program is written in Go.
            Runtime::Native if root.starts_with("runtime.goexit") => Runtime::Go,
            runtime => runtime,
        };
        Self { recipe, incident, kind, edition, runtime, frames }
    }

    /// The keys of the earlier access of a data race, or of the other lock of a deadlock.
    pub fn other_side(&self) -> Option<Vec<Key>> {
        let is_deadlock = *self.kind == Kind::LockOrder;
        let mut related = self.incident.related.iter();
        let frames = &related.find(|stack| stack.label == PREVIOUS_ACCESS || is_deadlock)?.frames;
        Some(self.take_top(frames, 0))
    }

    pub fn key(&self, frames: &[StackFrame], index: usize) -> Option<Key> {
        let frame = &frames[index];
        let unscoped = frame.unscoped.as_ref().filter(|_| self.edition < Edition::Third);
        let function = unscoped.unwrap_or(&frame.source.function);
        let is_dotted = function.contains('.') && !function.contains([':', ' ']);
        let name = match self.runtime {
            // These have no name of their own.
            Runtime::Python | Runtime::Node if function.ends_with('>') => {
                base_name(&frame.source.file).to_owned()
            }
            Runtime::Python => function.clone(),
            Runtime::Go | Runtime::Java | Runtime::Node if is_dotted => {
                function.replace("[...]", "").replace(['(', '*', ')'], "")
            }
            _ if self.edition < Edition::Third => former::key(function, frame, self.edition),
            _ => demangle::key(function),
        };
        if !name.is_empty() && name != "??" {
            return Some(Key { text: name, is_named: true, index });
        }
        let has_place = frame.site.is_some() || self.edition > Edition::First;
        let address = frame.address().filter(|_| has_place)?;
        let text = if function.is_empty() { address } else { frame.title() };
        Some(Key { text, is_named: false, index })
    }

    /// The keys of all frames in the user's code, from the frame `from` on.
    pub fn user_frames(&self, frames: &[StackFrame], from: usize) -> impl Iterator<Item = Key> {
        let Self { recipe: Recipe { skip, .. }, runtime, edition, .. } = *self;
        let image = |key: &Key| frames[key.index].image();
        let is_in_cpython = edition > Edition::First && frames.iter().any(is_of_cpython);
        let mut keys =
            (from..frames.len()).filter_map(|index| self.key(frames, index)).filter(move |key| {
                (key.is_named || !image(key).is_some_and(Image::is_system))
                    && !skip.contains(&frames[key.index..], &key.text, runtime, edition)
            });
        let is_printed = self.incident.capture == Capture::SelfPrinted;
        let is_own = move |key: &Key| {
            let frame = &frames[key.index];
            !(image(key).is_some_and(Image::is_platform)
                || skip.is_of_host(frame, &key.text, runtime, is_in_cpython)
                || edition == Edition::Third
                    && (skip.is_in("hosts", frame, &key.text)
                        || is_printed && skip.is_in("printed-hosts", frame, &key.text)))
        };
        let (mut top, mut has_own) = (Vec::new(), false);
        for key in keys.by_ref() {
            let is_last = is_own(&key);
            // All the crashes of an event loop have `main` for their only own frame.
            has_own = is_last && !key.is_root();
            top.push(key);
            if is_last {
                break;
            }
        }
        let keys = top.into_iter().chain(keys).filter(move |key| !has_own || is_own(key));
        keys.map(move |key| match &*key.text {
            LAMBDA => {
                Key { text: self.place_lambda(&frames[key.index + 1..]).unwrap_or(key.text), ..key }
            }
            _ => key,
        })
    }

    /// gcc calls an inlined lambda just `operator()`, but the templates that call it name its type.
    fn place_lambda(&self, callers: &[StackFrame]) -> Option<String> {
        for (index, caller) in callers.iter().enumerate().take(LAMBDA_REACH) {
            let function = &caller.source.function;
            let (found, name) = (demangle::find_lambda_argument(function), demangle::key(function));
            if found.is_some()
                || !self.recipe.skip.contains(
                    &callers[index..],
                    &name,
                    Runtime::Native,
                    self.edition,
                )
            {
                return found;
            }
        }
        None
    }

    /// As many of [`Self::user_frames`] as count, without repeats.
    pub fn take_top(&self, frames: &[StackFrame], from: usize) -> Vec<Key> {
        let Self { edition, runtime, incident: &Incident { capture, .. }, .. } = *self;
        let view = View { from, edition, runtime, capture };
        self.recipe.seen.keys_of(frames, view, || self.work_out_top(frames, from))
    }

    fn work_out_top(&self, frames: &[StackFrame], from: usize) -> Vec<Key> {
        let mut top: Vec<Key> = Vec::new();
        for key in self.user_frames(frames, from) {
            if let Some(callee) = top.last_mut() {
                if callee.text == LAMBDA && key.text.ends_with(LAMBDA) {
                    callee.text.clone_from(&key.text);
                }
                if callee.text == key.text {
                    continue;
                }
                // gcc does not say which function a lambda is in, if that calls it directly.
                if is_lambda_of(&callee.text, &key.text) {
                    callee.text = LAMBDA.to_owned();
                }
                if callee.is_root()
                    || top.len() == MOST_KEYS
                    || top.iter().filter(|key| key.is_named).count() == self.recipe.depth
                {
                    break;
                }
            }
            top.push(key);
        }
        // Three tests that hit one bug are one bug. A crash in the test itself keeps all its keys.
        if self.edition == Edition::Third
            && let Some(test @ 1..) = top.iter().position(|key| self.is_of_test(frames, key))
        {
            top.truncate(test);
        }
        top
    }

    /// Whether `key` is of a test's own function or of a closure in it, such as an `async` body.
    fn is_of_test(&self, frames: &[StackFrame], key: &Key) -> bool {
        let outer = key.text.strip_suffix(LAMBDA).and_then(|outer| outer.strip_suffix("::"));
        let outer = outer.or_else(|| Some(key.text.split_once(".func")?.0));
        let is_outer_test = |outer| {
            let mut callers = (key.index..frames.len()).filter_map(|index| self.key(frames, index));
            callers.any(|caller| caller.text == outer && self.is_test(frames, &caller))
        };
        self.is_test(frames, key) || outer.is_some_and(is_outer_test)
    }

    /// Whether `key` is of a test's own function, by its caller or by its name.
    fn is_test(&self, frames: &[StackFrame], key: &Key) -> bool {
        let (skip, frame) = (&self.recipe.skip, &frames[key.index]);
        let caller = |outward: usize| {
            let index = key.index + outward;
            Some((frames.get(index)?, self.key(frames, index)?.text))
        };
        let is_called_by_runner = caller(1).is_some_and(|(frame, name)| {
            // Rust's harness wraps each test in a closure that is named after it.
            let is_wrapper = is_lambda_of(&name, &key.text)
                && caller(2).is_some_and(|(_, name)| name.ends_with("call_once"));
            is_wrapper || skip.is_in("test-runner", frame, &name)
        });
        // `test_total` in `cart_test.c` is a test whatever calls it, and `test_bit` in `bits.h` none.
        let file = &frame.source.file;
        let is_named_so =
            is_name_of_test(&key.text) && (file.ends_with(".py") || is_file_of_tests(file));
        is_called_by_runner || is_named_so || skip.is_in("test", frame, &key.text)
    }
}

/// Such as `test_total` or `CartTest`, with any scopes before it.
fn is_name_of_test(name: &str) -> bool {
    let own = name.rsplit([':', '.']).next().filter(|own| own.contains("est")).map(words::split);
    own.is_some_and(|own| own.first().into_iter().chain(own.last()).any(|word| word == "test"))
}

/// Such as `cart_test.c` or `tests/cart.c`.
pub(super) fn is_file_of_tests(path: &str) -> bool {
    let mut parts = path.rsplit(['/', '\\']).take(2).flat_map(words::split);
    parts.any(|word| word == "test" || word == "tests")
}

fn is_lambda_of(lambda: &str, function: &str) -> bool {
    lambda.strip_prefix(function).and_then(|rest| rest.strip_prefix("::")) == Some(LAMBDA)
}

fn is_of_cpython(frame: &StackFrame) -> bool {
    let (function, module) = (&frame.source.function, frame.image().map(Image::base_name));
    ["_Py", "Py_", "PyEval_", "PyObject_"].iter().any(|start| function.starts_with(start))
        || module.is_some_and(|name| name.starts_with("python") || name.starts_with("libpython"))
}
