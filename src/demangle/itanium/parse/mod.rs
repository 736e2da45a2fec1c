//! Builds the tree of a mangled name. Each method reads the production that it is named after, and
//! none reads one twice.

mod expressions;
mod names;
mod templates;
mod types;

use self::names::OwnName;
use self::templates::ParameterLevel;
use super::Refusal;
use super::tree::{Lexeme, NameNode, NameTree, NodeId, NodeList};
use crate::demangle::Spelling;
use crate::demangle::limits::NAME_NESTING;

/// The compilers disagree on a few productions, and a name does not say which of them wrote it.
/// Above all, the scope of a dependent name (`sr`) is a list of names that ends in `E` to the ABI and
/// to clang. To gcc it is a type, whose parts can be substituted later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mangler {
    Clang,
    Gcc,
    /// As gcc, unless the scope starts with an identifier.
    AsGnuAssumes,
}

impl Mangler {
    /// The readings to try. The first is that of the imitated tool.
    pub fn in_order(spelling: Spelling) -> &'static [Self] {
        match spelling {
            Spelling::Gnu => &[Self::AsGnuAssumes, Self::Gcc, Self::Clang],
            _ => &[Self::Clang, Self::Gcc],
        }
    }
}

#[derive(Default)]
pub(super) struct ParseBuffers {
    /// What `S_`, `S0_` and so on stand for.
    substitutions: Vec<NodeId>,
    /// The members of the lists that are still being read, innermost last.
    pending: Vec<NodeId>,
    /// The template parameter lists in sight, outermost first. Each is a run of `bindings`.
    levels: Vec<ParameterLevel>,
    bindings: Vec<NodeId>,
}

pub(super) struct ParsedName {
    /// The root, and the number of bytes that it was read from.
    pub root: Result<(NodeId, usize), Refusal>,
    /// Whether another [`Mangler`] would have read it differently.
    pub depends_on_mangler: bool,
}

struct ItaniumParser<'a> {
    input: &'a [u8],
    position: usize,
    tree: &'a mut NameTree,
    buffers: &'a mut ParseBuffers,
    spelling: Spelling,
    mangler: Mangler,
    depends_on_mangler: bool,
    /// Stays above the limit once it has passed it.
    depth: u32,
    own_name: OwnName,
    /// The last identifier outside template arguments. GNU calls a constructor after it.
    last_identifier: Option<NodeId>,
    /// The levels before this one belong to an enclosing function, and are out of sight.
    first_level: usize,
    /// The level of the lambda whose signature is being read.
    lambda_level: Option<u32>,
    /// How many parameters of each kind have been given invented names.
    invented: [u32; 3],
    in_constraint: bool,
    /// In the type of a conversion operator, whose template arguments come after that type.
    in_conversion: bool,
}

/// Reads an `<encoding>` from the start of `input`.
pub(super) fn parse(
    input: &[u8],
    spelling: Spelling,
    mangler: Mangler,
    tree: &mut NameTree,
    buffers: &mut ParseBuffers,
) -> ParsedName {
    tree.clear();
    buffers.substitutions.clear();
    buffers.pending.clear();
    buffers.levels.clear();
    buffers.bindings.clear();
    let mut parser = ItaniumParser {
        input,
        position: 0,
        tree,
        buffers,
        spelling,
        mangler,
        depends_on_mangler: false,
        depth: 0,
        own_name: OwnName::default(),
        last_identifier: None,
        first_level: 0,
        lambda_level: None,
        invented: [0; 3],
        in_constraint: false,
        in_conversion: false,
    };
    let root = match parser.encoding() {
        Some(root) if matches!(input[parser.position..], [] | [b'.' | b'_', ..]) => {
            Ok((root, parser.position))
        }
        _ if parser.depth > NAME_NESTING => Err(Refusal::PastLimit),
        _ => Err(Refusal::Unreadable),
    };
    ParsedName { root, depends_on_mangler: parser.depends_on_mangler }
}

impl ItaniumParser<'_> {
    fn is_gnu(&self) -> bool {
        self.spelling == Spelling::Gnu
    }

    /// The next byte, or 0 at the end.
    #[inline]
    fn peek(&self) -> u8 {
        self.peek_at(0)
    }

    #[inline]
    fn peek_at(&self, offset: usize) -> u8 {
        self.input.get(self.position + offset).copied().unwrap_or(0)
    }

    #[inline]
    fn peek_pair(&self) -> [u8; 2] {
        [self.peek(), self.peek_at(1)]
    }

    /// Passes over bytes that have been peeked at.
    #[inline]
    fn skip(&mut self, count: usize) -> &mut Self {
        self.position += count;
        self
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == byte;
        self.position += usize::from(is_next);
        is_next
    }

    #[inline]
    fn eat_all(&mut self, bytes: &[u8]) -> bool {
        let is_next = self.input[self.position..].starts_with(bytes);
        self.position += if is_next { bytes.len() } else { 0 };
        is_next
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then_some(())
    }

    fn lexeme_from(&self, start: usize) -> Lexeme {
        Lexeme { start: start as u32, end: self.position as u32 }
    }

    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> Lexeme {
        let start = self.position;
        self.position += self.input[start..].iter().take_while(|byte| is_wanted(byte)).count();
        self.lexeme_from(start)
    }

    /// Digits in `radix`, at least one. Letters are upper case.
    #[inline(always)]
    fn digits(&mut self, radix: u32) -> Option<u32> {
        const LARGEST: u32 = 1 << 24;
        let (start, mut value) = (self.position, 0);
        loop {
            let digit = match self.peek() {
                byte @ b'0'..=b'9' => byte - b'0',
                byte @ b'A'..=b'Z' if radix > 10 => byte - b'A' + 10,
                _ => return (self.position > start).then_some(value),
            };
            value = value * radix + u32::from(digit);
            if value > LARGEST {
                return None;
            }
            self.position += 1;
        }
    }

    /// `_` is 0, `0_` is 1, and so on.
    #[inline]
    fn ordinal(&mut self, radix: u32) -> Option<u32> {
        let value = if self.peek() == b'_' { 0 } else { self.digits(radix)? + 1 };
        self.expect(b'_').map(|()| value)
    }

    /// A `<number>` of any size, which may be negative or missing.
    fn offset(&mut self) -> Lexeme {
        let start = self.position;
        self.eat(b'n');
        self.take_while(u8::is_ascii_digit);
        self.lexeme_from(start)
    }

    #[inline(always)]
    fn add(&mut self, node: NameNode) -> NodeId {
        self.tree.add(node)
    }

    /// Makes `node` a candidate for substitution.
    #[inline]
    fn remember(&mut self, node: NodeId) -> NodeId {
        self.buffers.substitutions.push(node);
        node
    }

    /// Every cycle in the grammar goes through here.
    #[inline]
    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        if self.depth > NAME_NESTING {
            return None;
        }
        let result = read(self)?;
        self.depth -= 1;
        Some(result)
    }

    /// Reads members until `is_end`.
    #[inline(always)]
    fn list_until(
        &mut self,
        is_end: impl Fn(&mut Self) -> bool,
        mut member: impl FnMut(&mut Self) -> Option<NodeId>,
    ) -> Option<NodeList> {
        let start = self.buffers.pending.len();
        while !is_end(self) {
            let member = member(self)?;
            self.buffers.pending.push(member);
        }
        let list = self.tree.add_list(&self.buffers.pending[start..]);
        self.buffers.pending.truncate(start);
        Some(list)
    }

    /// Reads members, and the `E` after them.
    #[inline]
    fn list(&mut self, member: impl FnMut(&mut Self) -> Option<NodeId>) -> Option<NodeList> {
        self.list_until(|parser| parser.eat(b'E'), member)
    }

    /// Reads what `marker` announces, if it is next.
    fn optional(
        &mut self,
        marker: u8,
        read: impl FnOnce(&mut Self) -> Option<NodeId>,
    ) -> Option<Option<NodeId>> {
        if self.eat(marker) { read(self).map(Some) } else { Some(None) }
    }
}
