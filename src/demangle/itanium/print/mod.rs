//! Writes a parsed name as text. Where LLVM's and GNU's spellings differ, the code says which is
//! which; the spellings for people use LLVM's punctuation.

mod declarators;
mod expressions;
mod literals;
mod names;
mod templates;

use std::mem;

use self::declarators::Declarator;
use self::templates::{ArgumentScope, PackCursor};
use super::Refusal;
use super::operators::Precedence;
use super::tree::{Lexeme, NameNode, NameTree, NodeId, NodeList};
use crate::demangle::Spelling;
use crate::demangle::limits::{DEMANGLED_LENGTH, NAME_NESTING, PRINTING_STEPS};

/// A level of templates takes two levels here, and a template parameter takes another.
const DEEPEST: u32 = 3 * NAME_NESTING;

type Printed = Result<(), Refusal>;

#[derive(Default)]
pub(super) struct PrintBuffers {
    /// By node.
    marks: Vec<NodeMark>,
    scopes: Vec<ArgumentScope>,
    /// The declarators of the types that are being printed, outermost first.
    declarators: Vec<Declarator>,
    /// Set to check the copies against text that is printed afresh.
    pub never_copies: bool,
}

/// What is known of a node from printing it.
#[derive(Clone, Copy, Default)]
struct NodeMark {
    /// Where its text is, from the start of the name. `end` is 0 if it cannot be copied.
    start: u32,
    end: u32,
    /// For a template parameter under a reference: the scope where it was first printed, plus 1.
    first_scope: u32,
    /// For a template parameter: whether its argument is being printed.
    is_open: bool,
}

struct ItaniumPrinter<'a> {
    input: &'a [u8],
    tree: &'a NameTree,
    buffers: &'a mut PrintBuffers,
    /// The caller's, moved here because each write then follows one pointer fewer.
    out: Vec<u8>,
    /// Where the name begins in `out`.
    origin: usize,
    spelling: Spelling,
    steps: u32,
    depth: u32,
    /// Counts the times that the text depended on where it stands. Such text cannot be copied.
    context_uses: u32,
    /// The innermost [`ArgumentScope`], counted from 1.
    scope: u32,
    /// The arguments of the template whose name is being printed.
    current_arguments: Option<NodeList>,
    /// Set in a lambda's signature, to the template parameters that it declares.
    lambda: Option<NodeList>,
    in_constraint: bool,
    pack: PackCursor,
    /// The brackets that are open since the innermost template argument list began, if in one.
    brackets: Option<u32>,
    /// The length of `out` after a separator was last taken back.
    trimmed_at: usize,
}

/// Appends the text of `root`. On failure `out` may hold a part of it.
pub(super) fn write(
    input: &[u8],
    spelling: Spelling,
    tree: &NameTree,
    root: NodeId,
    buffers: &mut PrintBuffers,
    out: &mut Vec<u8>,
) -> Printed {
    buffers.marks.clear();
    buffers.marks.resize(tree.node_count(), NodeMark::default());
    buffers.scopes.clear();
    buffers.declarators.clear();
    let mut printer = ItaniumPrinter {
        input,
        tree,
        buffers,
        origin: out.len(),
        out: mem::take(out),
        spelling,
        steps: 0,
        depth: 0,
        context_uses: 0,
        scope: 0,
        current_arguments: None,
        lambda: None,
        in_constraint: false,
        pack: PackCursor::default(),
        brackets: None,
        trimmed_at: 0,
    };
    let printed = printer.node(root).and_then(|()| printer.step());
    *out = printer.out;
    printed
}

impl ItaniumPrinter<'_> {
    #[inline]
    fn is_gnu(&self) -> bool {
        self.spelling == Spelling::Gnu
    }

    #[inline]
    fn is_short(&self) -> bool {
        self.spelling == Spelling::Short
    }

    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.out.extend_from_slice(text.as_bytes());
        self
    }

    /// LLVM's text or GNU's.
    #[inline]
    fn either(&mut self, llvm: &str, gnu: &str) -> &mut Self {
        self.text(if self.is_gnu() { gnu } else { llvm })
    }

    #[inline(always)]
    fn lexeme(&mut self, lexeme: Lexeme) -> &mut Self {
        // A copy of fixed size needs no call and no branch on the length.
        let range = lexeme.range();
        let end = self.out.len() + range.len();
        match self.input[range.start..].first_chunk::<32>().filter(|_| range.len() <= 32) {
            Some(chunk) => self.out.extend_from_slice(chunk),
            None => self.out.extend_from_slice(&self.input[range]),
        }
        self.out.truncate(end);
        self
    }

    fn number(&mut self, number: u32) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// LLVM numbers things as the mangling does: nothing, 0, 1 and so on.
    fn ordinal(&mut self, number: u32) -> &mut Self {
        match number.checked_sub(1) {
            Some(number) => self.number(number),
            None => self,
        }
    }

    #[inline]
    fn end(&mut self, text: &str) -> Printed {
        self.text(text);
        Ok(())
    }

    #[inline]
    fn last(&self) -> u8 {
        self.out[self.origin..].last().copied().unwrap_or(0)
    }

    #[inline]
    fn length(&self) -> usize {
        self.out.len() - self.origin
    }

    #[inline]
    fn step(&mut self) -> Printed {
        self.steps += 1;
        let is_within = self.steps <= PRINTING_STEPS && self.length() <= DEMANGLED_LENGTH;
        if is_within { Ok(()) } else { Err(Refusal::PastLimit) }
    }

    /// For recursion that does not go through [`Self::node`].
    fn deeper(&mut self, write: impl FnOnce(&mut Self) -> Printed) -> Printed {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(Refusal::PastLimit);
        }
        write(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// Takes back all that was written after `out` had this length.
    fn take_back(&mut self, length: usize) {
        // What was written, and the search for marks in it, count as steps.
        self.steps += ((self.out.len() - length + self.buffers.marks.len()) / 16) as u32;
        self.out.truncate(length);
        let end = self.length() as u32;
        for mark in &mut self.buffers.marks {
            mark.end = if mark.end > end { 0 } else { mark.end };
        }
    }

    /// Copies the text of a node that has been printed before, or else prints it.
    #[inline(never)]
    fn node(&mut self, id: NodeId) -> Printed {
        self.step()?;
        let (mark, origin) = (self.buffers.marks[id.index()], self.origin);
        if mark.end != 0 && !(cfg!(any(test, fuzzing)) && self.buffers.never_copies) {
            self.out.extend_from_within(origin + mark.start as usize..origin + mark.end as usize);
            return Ok(());
        }
        let (start, context_uses) = (self.out.len(), self.context_uses);
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(Refusal::PastLimit);
        }
        match self.tree[id] {
            NameNode::Identifier(name) => _ = self.lexeme(name),
            NameNode::Standard(name) => _ = self.text("std::").lexeme(name),
            NameNode::FixedName(text) | NameNode::Builtin(_, text) => _ = self.text(text),
            NameNode::NestedIdentifier { scope, name } => {
                self.node(scope)?;
                self.text("::").lexeme(name);
            }
            NameNode::Template { name, arguments, .. } => self.template(name, arguments)?,
            NameNode::Qualified(..)
            | NameNode::Pointer(_)
            | NameNode::Reference { .. }
            | NameNode::MemberPointer { .. }
            | NameNode::Array { .. }
            | NameNode::Function { .. } => self.declaration(id, None)?,
            _ => self.other_node(id)?,
        }
        self.depth -= 1;
        if self.context_uses == context_uses && self.out.len() > start {
            let mark = &mut self.buffers.marks[id.index()];
            (mark.start, mark.end) = ((start - origin) as u32, (self.out.len() - origin) as u32);
        }
        Ok(())
    }

    /// Members with commas between them. An empty pack has no text: LLVM drops the comma before
    /// it, and GNU only the commas at the end.
    #[inline]
    fn list(&mut self, list: NodeList) -> Printed {
        let (tree, is_gnu) = (self.tree, self.is_gnu());
        let start = self.out.len();
        let mut end = start;
        for (position, &member) in tree[list].iter().enumerate() {
            if if is_gnu { position > 0 } else { end > start } {
                self.text(", ");
            }
            let before = self.out.len();
            match tree[member] {
                NameNode::Binary(operator, ..)
                    if !is_gnu && operator.precedence == Precedence::Comma =>
                {
                    self.enclosed(member)?;
                }
                _ => self.node(member)?,
            }
            if self.out.len() > before {
                end = self.out.len();
            } else if !is_gnu {
                self.out.truncate(end);
            }
        }
        if self.out.len() > end {
            self.out.truncate(end);
            self.trimmed_at = end;
        }
        Ok(())
    }

    /// Writes what `write` writes, between brackets.
    #[inline]
    fn between(&mut self, brackets: &[u8; 2], write: impl FnOnce(&mut Self) -> Printed) -> Printed {
        let outer = self.brackets;
        self.brackets = outer.map(|count| count + 1);
        self.out.push(brackets[0]);
        write(self)?;
        self.out.push(brackets[1]);
        self.brackets = outer;
        Ok(())
    }

    fn enclosed(&mut self, id: NodeId) -> Printed {
        self.between(b"()", |printer| printer.node(id))
    }

    fn enclosed_list(&mut self, list: NodeList) -> Printed {
        self.between(b"()", |printer| printer.list(list))
    }
}
