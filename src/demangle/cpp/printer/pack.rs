//! Expands template parameter packs in text that is already printed.

use std::ops::Range;

use smallvec::SmallVec;

use super::Printer;
use crate::demangle::cpp::marks;

/// Where the elements of a pack stand in the output.
pub(super) struct Pack {
    text: Range<usize>,
    elements: SmallVec<[Range<usize>; 4]>,
}

impl Pack {
    /// Allows for `length` bytes that replace `edited`. False if they cut into the pack.
    pub fn follow(&mut self, edited: &Range<usize>, length: usize) -> bool {
        if self.text.start < edited.end {
            return self.text.end <= edited.start;
        }
        for range in self.elements.iter_mut().chain([&mut self.text]) {
            *range = range.start + length - edited.len()..range.end + length - edited.len();
        }
        true
    }
}

impl Printer<'_> {
    pub(super) fn close_template_parameter(&mut self) {
        self.end_element();
        let list = self.close();
        if list.element.name_end != 0 {
            self.list.element.name_end = list.element.name_end;
            self.list.element.parameters = list.element.parameters;
        }
        let text = list.start..self.out.len();
        let outer_commas = self.commas.partition_point(|&at| at < text.start);
        let commas = &self.commas[outer_commas..];
        if text.is_empty() || !commas.is_empty() {
            let starts = std::iter::once(text.start).chain(commas.iter().map(|at| at + 2));
            let ends = commas.iter().copied().chain([text.end]);
            let elements = starts.zip(ends).map(|(start, end)| start..end);
            let elements = elements.filter(|range| !range.is_empty()).collect();
            self.commas.truncate(outer_commas);
            self.take_packs_from(text.start);
            self.packs.push(Pack { text, elements });
        }
    }

    fn take_packs_from(&mut self, start: usize) -> Vec<Pack> {
        let kept = self.packs.partition_point(|pack| pack.text.start < start);
        self.packs.split_off(kept)
    }

    /// Applies a mark to the type that was printed last: an expansion, or a modifier.
    pub(super) fn expand(&mut self, mark: u8) -> Option<()> {
        // The crate may have run into the type's end with text from further out.
        self.end_element();
        let modifier = (mark != marks::EXPANSION).then_some(mark);
        let start = self.type_start();
        let packs = self.take_packs_from(start);
        self.list.element.name_end = 0;
        match (modifier, packs.is_empty()) {
            (Some(modifier), true) => modify(self.out, start, modifier),
            // The parameter pack of a generic lambda stays unexpanded.
            (None, true) if self.last_auto > start => {
                if !self.is_llvm() {
                    self.edit(start..start, b"(");
                }
                self.pick("...", ")...");
            }
            (None, true) => {}
            (_, false) => {
                let expanded = repeat(self.out, start, &packs, modifier, self.limit)?;
                self.packs.extend(modifier.map(|_| expanded));
            }
        }
        Some(())
    }

    /// The token `...`, which after an operand expands it.
    pub(super) fn ellipsis(&mut self) -> Option<()> {
        match self.list.element.operand.take() {
            Some((start, _)) => {
                self.unwrap(start);
                self.expand(marks::EXPANSION)
            }
            None => {
                self.put("...");
                Some(())
            }
        }
    }
}

/// Repeats the pattern `out[start..]` for each element of the `packs` in it, and applies the
/// mangled `modifier` to each repeat. Gives `None` if the text would grow past `limit`.
fn repeat(
    out: &mut Vec<u8>,
    start: usize,
    packs: &[Pack],
    modifier: Option<u8>,
    limit: usize,
) -> Option<Pack> {
    let end = out.len();
    let are_in_order = packs.windows(2).all(|pair| pair[0].text.end <= pair[1].text.start);
    if !are_in_order || packs.last()?.text.end > end {
        return None;
    }
    let count = packs.iter().map(|pack| pack.elements.len()).min();
    let mut elements = SmallVec::new();
    for index in 0..count? {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        let element = out.len();
        let mut copied = start;
        for pack in packs {
            out.extend_from_within(copied..pack.text.start);
            out.extend_from_within(pack.elements[index].clone());
            copied = pack.text.end;
        }
        out.extend_from_within(copied..end);
        if let Some(modifier) = modifier {
            modify(out, element, modifier);
        }
        if out.len() > limit {
            return None;
        }
        elements.push(element - (end - start)..out.len() - (end - start));
    }
    out.drain(start..end);
    let text = start..out.len();
    Some(Pack { text, elements })
}

/// Makes the type `out[start..]` a pointer (`P`), a reference (`R`, `O`) or constant (`K`).
fn modify(out: &mut Vec<u8>, start: usize, modifier: u8) {
    let (offset, is_bare) = declarator(&out[start..]);
    let at = start + offset;
    let before = &out[start..at];
    let text: &[u8] = match modifier {
        b'R' if before.ends_with(b"&&") => {
            out.remove(at - 1);
            return;
        }
        b'R' | b'O' if before.ends_with(b"&") => return,
        b'R' => b"&",
        b'O' => b"&&",
        b'P' => b"*",
        _ if before.ends_with(b" const") => return,
        _ if is_bare => {
            out.splice(at..at, *b"const ");
            return;
        }
        _ => b" const",
    };
    if is_bare {
        let close: &[u8] = if out[at] == b'[' { b") " } else { b")" };
        out.splice(at..at, [b"(", text, close].concat());
    } else {
        out.splice(at..at, text.iter().copied());
    }
}

/// Where a modifier goes in a type, and whether that is before a bare `[3]` or `(int)`, so that
/// it needs parentheses of its own.
fn declarator(text: &[u8]) -> (usize, bool) {
    if !(text.ends_with(b"]") || text.ends_with(b")") || text.ends_with(b") const")) {
        return (text.len(), false);
    }
    let mut depth = 0usize;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'<' | b'{' => depth += 1,
            b'>' | b'}' => depth = depth.saturating_sub(1),
            b'[' | b'(' if depth == 0 && text[..at].ends_with(b" ") => {
                let close = at + memchr::memchr(b')', &text[at..]).unwrap_or(0);
                return match (byte, &text[close..]) {
                    (b'(', [b')', b'(', ..] | [b')', b' ', b'[', ..]) => (close, false),
                    _ => (at, true),
                };
            }
            _ => {}
        }
    }
    (text.len(), false)
}
