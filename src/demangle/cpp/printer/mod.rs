//! Respells cpp_demangle's output as it is produced.
//!
//! The crate hands over one token at a time and says where names, template arguments and template
//! parameters begin and end. From that the printer knows, for each open list, where its current
//! element began and what it has held so far, which is all that the edits need. Positions are
//! offsets into the output.

mod expression;
mod function;
mod pack;
mod word;

use std::fmt;
use std::ops::Range;

use cpp_demangle::{DemangleNodeType, DemangleWrite};
use smallvec::SmallVec;

use self::expression::Precedence;
use self::pack::Pack;
use crate::demangle::Dialect;
use crate::demangle::limits::DEMANGLED_LENGTH;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Whole,
    TemplateArguments,
    /// What a template parameter stands for: several elements if it is a pack.
    TemplateParameter,
    /// Parentheses directly after a name.
    Parameters,
    LambdaParameters,
    /// Parentheses at the start of an element or after an operator.
    Operand,
    /// The two halves of `Type::member`, which the crate was given as a cast.
    Member,
    OtherParentheses,
}

/// A list that is being printed.
#[derive(Clone, Default)]
struct List {
    kind: Kind,
    /// How many of the crate's nodes were open when it began.
    depth: usize,
    start: usize,
    /// The length that [`Printer::gaps`] had when it began.
    gaps: usize,
    element: Element,
}

/// The current element of a list. An empty range or a zero means "none".
#[derive(Clone, Default)]
struct Element {
    start: usize,
    /// The last template arguments, with their brackets.
    arguments: Range<usize>,
    /// The end of a qualified name, until the next `::`.
    name_end: usize,
    /// A parameter list, with its parentheses, until the next `::`.
    parameters: Range<usize>,
    /// The return type, with its space, of the function that has those parameters.
    return_type: Range<usize>,
    /// Text that the crate printed in the middle of a name and that belongs after it.
    stray: Range<usize>,
    /// How many nodes were open when that came to light.
    stray_depth: usize,
    /// A constructor template was named, and its parameters have not ended.
    in_constructor: bool,
    /// An operand whose parentheses may go, and how tightly its own operator binds.
    operand: Option<(usize, Precedence)>,
    /// That of the element's operator.
    precedence: Precedence,
}

/// A token whose meaning depends on the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Nothing,
    /// The number of the lambda whose parameters start here.
    LambdaNumber(usize),
    /// The `>` that stray text must follow.
    ArgumentsEnd,
    /// The `1` of `{parm#1}`.
    ParameterNumber,
    /// The `1` of `auto:1`, or the `}` after a number.
    Unwanted,
}

pub(super) struct Printer<'a> {
    dialect: Dialect,
    /// Identifiers and literals arrive as slices of the mangled name.
    mangled: Range<*const u8>,
    out: &'a mut Vec<u8>,
    limit: usize,
    /// Tokens left. Empty packs print nothing, so the text's length does not bound the work.
    fuel: usize,
    nodes: SmallVec<[DemangleNodeType; 128]>,
    list: List,
    outer: SmallVec<[List; 12]>,
    /// The ends of spaces that may follow a return type.
    gaps: SmallVec<[usize; 16]>,
    /// The commas in open template parameters.
    commas: SmallVec<[usize; 16]>,
    /// Packs that wait for their expansion, in the order of their text. None has one element.
    packs: Vec<Pack>,
    /// Where `auto` last stood for a template parameter.
    last_auto: usize,
    /// Stray text from the parameters of a lambda, and how many lists are around its home.
    lambda_stray: Vec<u8>,
    lambda_stray_list: usize,
    expected: Expected,
    /// The caller takes clone suffixes off, so one here is a misreading.
    pub saw_clone_suffix: bool,
}

impl<'a> Printer<'a> {
    pub fn new(dialect: Dialect, mangled: &[u8], out: &'a mut Vec<u8>) -> Self {
        Self {
            dialect,
            mangled: mangled.as_ptr_range(),
            limit: out.len() + DEMANGLED_LENGTH,
            fuel: DEMANGLED_LENGTH,
            nodes: SmallVec::new(),
            list: List { start: out.len(), element: Element::at(out.len()), ..List::default() },
            outer: SmallVec::new(),
            gaps: SmallVec::new(),
            commas: SmallVec::new(),
            packs: Vec::new(),
            last_auto: 0,
            lambda_stray: Vec::new(),
            lambda_stray_list: 0,
            expected: Expected::Nothing,
            saw_clone_suffix: false,
            out,
        }
    }

    #[inline]
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn pick(&mut self, llvm: &str, gnu: &str) {
        self.put(if self.is_llvm() { llvm } else { gnu });
    }

    fn is_llvm(&self) -> bool {
        self.dialect == Dialect::Llvm
    }

    /// What has been printed of the current element.
    fn text(&self) -> &[u8] {
        self.out.get(self.list.element.start..).unwrap_or_default()
    }

    /// Replaces printed text, and keeps track of the packs after it.
    fn edit(&mut self, range: Range<usize>, text: &[u8]) {
        self.packs.retain_mut(|pack| pack.follow(&range, text.len()));
        self.out.splice(range, text.iter().copied());
    }

    fn open(&mut self, kind: Kind) {
        let list = List {
            kind,
            depth: self.nodes.len(),
            start: self.out.len(),
            gaps: self.gaps.len(),
            element: Element::at(self.out.len()),
        };
        self.outer.push(std::mem::replace(&mut self.list, list));
    }

    fn close(&mut self) -> List {
        self.gaps.truncate(self.list.gaps);
        let outer = self.outer.pop().unwrap_or_default();
        std::mem::replace(&mut self.list, outer)
    }

    /// Drops the commas before empty packs that end the list, and says whether there were any.
    fn trim_commas(&mut self) -> bool {
        let length = self.out.len();
        while self.out[self.list.start..].ends_with(b", ") {
            self.out.truncate(self.out.len() - 2);
        }
        self.out.len() < length
    }

    #[inline]
    fn end_element(&mut self) {
        if self.list.element.operand.is_some() {
            self.settle_operand(false);
        }
        if !self.list.element.parameters.is_empty() {
            self.end_element_with_parameters();
        }
    }

    fn start_element(&mut self) {
        self.list.element = Element::at(self.out.len());
        self.gaps.truncate(self.list.gaps);
    }

    fn comma(&mut self) {
        if self.list.kind == Kind::Parameters && self.text() == b"void" {
            // It was put in for a constructor template to lose, and this is no template.
            return self.out.truncate(self.list.element.start);
        }
        self.end_element();
        let is_pack = self.list.kind == Kind::TemplateParameter;
        if is_pack {
            self.commas.push(self.out.len());
        }
        // GNU keeps the comma after an empty pack, as in `f<, int>`.
        if !(self.text().is_empty() && self.is_llvm() && !is_pack) {
            self.put(", ");
        }
        self.start_element();
    }

    fn close_template_arguments(&mut self) {
        // Takes back the space of `> >`.
        if self.out.ends_with(b" ") && !self.out.ends_with(b", ") {
            self.out.pop();
        }
        self.end_element();
        if !self.trim_commas() && !self.is_llvm() && self.out.ends_with(b">") {
            self.put(" ");
        }
        let start = self.close().start;
        self.list.element.arguments = start - 1..self.out.len() + 1;
        if !self.list.element.stray.is_empty() && self.list.element.stray_depth == 0 {
            self.expected = Expected::ArgumentsEnd;
        }
    }

    #[inline(never)]
    fn close_lists_of_node(&mut self) {
        while self.list.depth > self.nodes.len() {
            match self.list.kind {
                Kind::TemplateArguments => self.close_template_arguments(),
                Kind::TemplateParameter => self.close_template_parameter(),
                _ => _ = self.close(),
            }
        }
    }

    fn open_parenthesis(&mut self) {
        let kind = match self.text() {
            _ if self.list.element.operand.is_some() => {
                self.settle_operand(true);
                Kind::OtherParentheses
            }
            [] => Kind::Operand,
            _ if self.list.element.precedence != Precedence::None => Kind::Operand,
            [.., b' ' | b'*' | b'&' | b')'] if !self.ends_with_operator_name() => {
                Kind::OtherParentheses
            }
            _ => Kind::Parameters,
        };
        self.forget_gap(self.out.len());
        self.put("(");
        self.open(kind);
    }

    fn close_parenthesis(&mut self) {
        if let Kind::Whole | Kind::TemplateArguments | Kind::TemplateParameter = self.list.kind {
            return self.put(")");
        }
        self.end_element();
        self.trim_commas();
        let list = self.close();
        if list.kind == Kind::Member {
            return;
        }
        self.put(")");
        match list.kind {
            Kind::Parameters => self.end_parameters(list.start - 1),
            Kind::Operand => {
                self.list.element.operand = Some((list.start - 1, list.element.precedence));
            }
            Kind::OtherParentheses => self.move_reference_qualifier(list.start - 1),
            _ => {}
        }
    }

    fn forget_gap(&mut self, end: usize) {
        if self.gaps.last() == Some(&end) {
            self.gaps.pop();
        }
    }
}

impl Element {
    fn at(start: usize) -> Self {
        Self { start, ..Self::default() }
    }
}

impl DemangleWrite for Printer<'_> {
    #[inline]
    fn push_demangle_node(&mut self, node: DemangleNodeType) {
        self.nodes.push(node);
        match node {
            DemangleNodeType::TemplateArgs => {
                if self.is_llvm() && self.out.ends_with(b"< <") {
                    self.out.remove(self.out.len() - 2);
                }
                self.note_stray_before_arguments();
                self.open(Kind::TemplateArguments);
            }
            DemangleNodeType::TemplateParam => self.open(Kind::TemplateParameter),
            DemangleNodeType::CloneSuffix => self.saw_clone_suffix = true,
            _ => self.list.element.name_end = 0,
        }
    }

    #[inline]
    fn pop_demangle_node(&mut self) {
        let node = self.nodes.pop();
        if self.list.depth > self.nodes.len() {
            self.close_lists_of_node();
        }
        if node == Some(DemangleNodeType::NestedName) {
            self.end_qualified_name();
        }
    }

    fn write_string(&mut self, token: &str) -> fmt::Result {
        self.fuel = self.fuel.checked_sub(1).ok_or(fmt::Error)?;
        if self.out.len() > self.limit {
            return Err(fmt::Error);
        }
        if self.mangled.contains(&token.as_ptr()) {
            return self.word(token);
        }
        match token.as_bytes() {
            _ if self.expected != Expected::Nothing => self.expected_token(token),
            b"::" => self.scope(),
            b", " => self.comma(),
            b"std::" => self.put("std::"),
            b"std" => self.put("std"),
            b"(" => self.open_parenthesis(),
            b")" => self.close_parenthesis(),
            b" " => {
                self.out.push(b' ');
                self.gaps.push(self.out.len());
            }
            b"<" | b">" if self.list.element.operand.is_none() => {
                self.out.push(token.as_bytes()[0]);
            }
            _ => return self.keyword(token),
        }
        Ok(())
    }
}
