//! Symbolizes a stack. Where a frame lies in folded code, the call site in its caller says which
//! of the functions there was called, so the stack is walked from the outside in.

use regex_lite::Regex;

use super::folding::CandidateFunction;
use super::{Address, Module};
use crate::backend::aliases::{is_same_function, unqualified};
use crate::model::frame::Candidates;

impl Module {
    /// For each entry of `stack`, the frames of every function that it may be in.
    ///
    /// The stack is innermost first: the program counter, then return addresses, each with its
    /// module. An entry in folded code is narrowed down to the function that its caller calls.
    /// Several stay where that is open, as after an indirect call or a tail call; an entry about
    /// which nothing is known gets none.
    pub fn symbolize_stack(stack: &[(&Self, u64)]) -> Vec<Candidates> {
        let locate = |(index, &(module, address)): (usize, &(_, u64))| {
            let inside_call = address.checked_sub(u64::from(index > 0))?;
            Some((module, Self::locate(module, inside_call)?))
        };
        Self::symbolize_located_stack(&stack.iter().enumerate().map(locate).collect::<Vec<_>>())
    }

    /// Likewise, where each caller's address already lies inside its call instruction. `None` is a
    /// frame in no known module.
    pub(crate) fn symbolize_located_stack(stack: &[Option<(&Self, Address)>]) -> Vec<Candidates> {
        let is_folded =
            |index: usize| stack[index].is_some_and(|(module, address)| module.is_folded(address));
        let mut chosen: Vec<Vec<CandidateFunction>> = Vec::with_capacity(stack.len());
        for (index, entry) in stack.iter().enumerate().rev() {
            let wants_callees = index > 0 && is_folded(index - 1);
            let mut candidates = entry.map_or_else(Vec::new, |(module, address)| {
                module.find_candidates(address, wants_callees)
            });
            if let Some(callers) = chosen.last().filter(|_| candidates.len() > 1) {
                narrow(&mut candidates, callers);
            }
            chosen.push(candidates);
        }
        let frames = |candidates: Vec<CandidateFunction>| {
            candidates.into_iter().map(|candidate| candidate.frames).collect()
        };
        chosen.into_iter().rev().map(frames).collect()
    }
}

/// Keeps the candidates that one of `callers` calls. If any caller names none, it may have reached
/// every one.
fn narrow(candidates: &mut Vec<CandidateFunction>, callers: &[CandidateFunction]) {
    let mut is_kept = vec![callers.is_empty(); candidates.len()];
    for caller in callers {
        let called = find_called(candidates, caller);
        if called.is_empty() {
            return;
        }
        called.into_iter().for_each(|position| is_kept[position] = true);
    }
    let mut is_kept = is_kept.into_iter();
    candidates.retain(|_| is_kept.next() == Some(true));
}

fn find_called(candidates: &[CandidateFunction], caller: &CandidateFunction) -> Vec<usize> {
    let positions = |matches: &dyn Fn(&[u8]) -> bool| -> Vec<usize> {
        (0..candidates.len()).filter(|&position| matches(&candidates[position].name)).collect()
    };
    let mut called = Vec::new();
    for pattern in &caller.callees {
        let mut found = positions(&|name| is_same_function(name, pattern));
        if found.is_empty() {
            found = positions(&|name| unqualified(name) == unqualified(pattern));
        }
        // A plain name is no expression: `leaf` would select `leaf2`.
        if found.is_empty()
            && pattern.iter().any(|byte| b"^$*+?[|\\".contains(byte))
            && let Ok(Ok(expression)) = str::from_utf8(pattern).map(Regex::new)
        {
            found = positions(&|name| expression.is_match(&String::from_utf8_lossy(name)));
        }
        // Of static functions with one name, a caller sees the one in its own file.
        let is_local = |&position: &usize| {
            let file = candidates[position].frames.last().and_then(|frame| frame.file.as_ref());
            file.is_some() && caller.frames.iter().any(|frame| frame.file.as_ref() == file)
        };
        let are_namesakes =
            found.windows(2).all(|pair| candidates[pair[0]].name == candidates[pair[1]].name);
        if are_namesakes && found.iter().any(is_local) {
            found.retain(is_local);
        }
        called.extend(found);
    }
    called
}
