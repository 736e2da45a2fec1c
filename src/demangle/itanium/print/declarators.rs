//! Types that are written around a name: pointers, references, arrays and functions.
//!
//! `int (*name[3])(char)` is an array of pointers to a function that returns `int`. Going down from
//! the array gives a chain of declarators that ends at `int`. The text is that type, then what
//! stands before the name for each declarator from the innermost out, the name, and what stands
//! after it for each from the outermost in.

use std::mem;

use super::templates::Meaning;
use super::{ItaniumPrinter, Printed};
use crate::demangle::itanium::Refusal;
use crate::demangle::itanium::tree::{Lexeme, NameNode, NodeId, NodeList, Qualifiers};

#[derive(Clone, Copy, PartialEq, Eq)]
enum DeclaratorKind {
    Pointer,
    Reference,
    RvalueReference,
    MemberPointer,
    Qualifiers(Qualifiers),
    VendorQualifier,
    Array,
    Function,
    /// A function that has a name.
    NamedFunction,
}

use DeclaratorKind as Kind;

#[derive(Clone, Copy)]
pub(super) struct Declarator {
    kind: Kind,
    node: NodeId,
    /// Where the template parameters in it are looked up.
    scope: u32,
    /// Whether it has opened a parenthesis, which is closed after the name.
    is_parenthesized: bool,
}

/// The name of the function that is being declared.
#[derive(Clone, Copy)]
pub(super) struct DeclaredName {
    pub name: NodeId,
    pub scope: u32,
    pub shows_result: bool,
}

impl ItaniumPrinter<'_> {
    #[inline(never)]
    pub(super) fn declaration(&mut self, id: NodeId, name: Option<DeclaredName>) -> Printed {
        let (first, scope) = (self.buffers.declarators.len(), self.scope);
        let base = self.gather(id, name)?;
        let end = self.buffers.declarators.len();
        if let Some(base) = base {
            self.node(base)?;
        }
        // The nearest array or function further in, if only qualifiers lie between, and whether
        // there is any further in.
        let (mut adjacent, mut is_wrapped) = (None, false);
        for at in (first..end).rev() {
            let declarator = self.buffers.declarators[at];
            self.scope = declarator.scope;
            match declarator.kind {
                Kind::NamedFunction if base.is_none() && at + 1 == end => {}
                Kind::Array | Kind::Function | Kind::NamedFunction => {
                    self.before_array_or_function(at, first, is_wrapped);
                    (adjacent, is_wrapped) = (Some(declarator.kind), true);
                }
                _ => self.before_name(at, &mut adjacent)?,
            }
        }
        if let Some(name) = name {
            self.scope = name.scope;
            self.node(name.name)?;
        }
        for at in first..end {
            self.after_name(at, first)?;
        }
        // LLVM puts a function's qualifiers after all that belongs to its return type.
        if !self.is_gnu() && (is_wrapped || name.is_some()) {
            (first..end).rev().try_for_each(|at| self.function_qualifiers(at))?;
        }
        self.buffers.declarators.truncate(first);
        self.scope = scope;
        Ok(())
    }

    /// Pushes the declarators of `id`, and gives the type at their end, with its scope entered.
    fn gather(
        &mut self,
        mut id: NodeId,
        mut name: Option<DeclaredName>,
    ) -> Result<Option<NodeId>, Refusal> {
        let first = self.buffers.declarators.len();
        loop {
            self.step()?;
            let scope = self.scope;
            let (kind, inner) = match self.tree[id] {
                // Objective-C's `id` is a pointer already.
                NameNode::Pointer(inner) if self.is_objc_id(inner) => return Ok(Some(inner)),
                NameNode::Pointer(inner) => (Kind::Pointer, Some(inner)),
                NameNode::Reference { inner, is_rvalue } => {
                    if matches!(self.tree[inner], NameNode::Parameter { .. }) {
                        self.recall_scope(inner)?;
                    }
                    (if is_rvalue { Kind::RvalueReference } else { Kind::Reference }, Some(inner))
                }
                NameNode::Qualified(inner, qualifiers) => {
                    (Kind::Qualifiers(qualifiers), Some(inner))
                }
                NameNode::VendorQualified { inner, .. } if self.is_gnu() => {
                    (Kind::VendorQualifier, Some(inner))
                }
                NameNode::MemberPointer { member, .. } => (Kind::MemberPointer, Some(member)),
                NameNode::Array { element, .. } => (Kind::Array, Some(element)),
                NameNode::Function { result, .. } => match name.take() {
                    Some(name) => (Kind::NamedFunction, result.filter(|_| name.shows_result)),
                    None => (Kind::Function, result),
                },
                NameNode::Declared(argument) => {
                    id = argument;
                    continue;
                }
                NameNode::Parameter { .. } => match self.meaning(id)? {
                    Meaning::Argument(argument, scope) if self.may_be_declarator(argument) => {
                        (id, self.scope) = (argument, scope);
                        continue;
                    }
                    _ => return Ok(Some(id)),
                },
                _ => return Ok(Some(id)),
            };
            self.push_declarator(
                Declarator { kind, node: id, scope, is_parenthesized: false },
                first,
            );
            let Some(inner) = inner else { return Ok(None) };
            id = inner;
        }
    }

    /// LLVM writes a vendor's qualifier after the whole type.
    pub(super) fn vendor_qualified(
        &mut self,
        id: NodeId,
        inner: NodeId,
        qualifier: NodeId,
    ) -> Printed {
        let Some(protocol) = self.find_objc_protocol(qualifier) else {
            self.node(inner)?;
            return self.text(" ").node(qualifier);
        };
        if self.is_objc_id(id) {
            self.end("id")?
        } else {
            self.node(inner)?
        }
        self.text("<").lexeme(protocol).end(">")
    }

    /// The qualifier is `objcproto`, the length of the protocol's name, and that name.
    fn find_objc_protocol(&self, qualifier: NodeId) -> Option<Lexeme> {
        let NameNode::Identifier(name) = self.tree[qualifier] else { return None };
        let rest = self.input[name.range()].strip_prefix(b"objcproto")?;
        let digits = rest.iter().take(5).take_while(|byte| byte.is_ascii_digit()).count();
        Some(Lexeme { start: name.end - (rest.len() - digits) as u32, ..name })
    }

    fn is_objc_id(&self, id: NodeId) -> bool {
        let NameNode::VendorQualified { inner, qualifier } = self.tree[id] else { return false };
        matches!(self.tree[inner], NameNode::Identifier(name) if &self.input[name.range()] == b"objc_object")
            && self.find_objc_protocol(qualifier).is_some()
            && !self.is_gnu()
    }

    fn may_be_declarator(&self, id: NodeId) -> bool {
        use NameNode::{Builtin, Identifier, Local, NestedIdentifier, Template};
        !matches!(
            self.tree[id],
            Builtin(..) | Identifier(_) | NestedIdentifier { .. } | Template { .. } | Local { .. }
        )
    }

    /// Template arguments bring declarators together that C++ merges.
    #[inline]
    fn push_declarator(&mut self, mut new: Declarator, first: usize) {
        let is_gnu = self.is_gnu();
        let chain = &mut self.buffers.declarators;
        let at = chain.len();
        let outer = chain[first..].last().map(|outer| outer.kind);
        match (outer, new.kind) {
            (Some(Kind::Reference), Kind::Reference | Kind::RvalueReference) => {}
            (Some(Kind::RvalueReference), Kind::Reference | Kind::RvalueReference) => {
                chain[at - 1] = new;
            }
            // GNU prints no qualifier twice, and gives an array's qualifiers to its elements.
            (Some(Kind::Qualifiers(outer)), Kind::Qualifiers(inner)) if is_gnu => {
                new.kind = Kind::Qualifiers(Qualifiers(inner.0 & !outer.0));
                chain.push(new);
            }
            (Some(Kind::Qualifiers(_)), Kind::Array) if is_gnu => {
                let qualifiers = mem::replace(&mut chain[at - 1], new);
                chain.push(qualifiers);
            }
            _ => chain.push(new),
        }
    }

    /// `is_wrapped` says that it is the element or return type's declarator that comes before.
    fn before_array_or_function(&mut self, at: usize, first: usize, is_wrapped: bool) {
        let kind = self.buffers.declarators[at].kind;
        let is_spaced = match kind {
            Kind::Array => false,
            Kind::Function if !self.is_gnu() => true,
            _ => !is_wrapped,
        };
        if is_spaced {
            self.out.push(b' ');
        }
        // GNU opens a parenthesis here, and LLVM when it comes to the pointer.
        if !self.is_gnu() || at == first {
            return;
        }
        let opening = match (kind, self.buffers.declarators[at - 1].kind) {
            (Kind::Array, Kind::Array) => return,
            (Kind::Array, _) => " (",
            (_, Kind::Array | Kind::Function | Kind::NamedFunction) => return,
            _ if self.last() == b' ' => "(",
            (_, Kind::Pointer | Kind::Reference | Kind::RvalueReference)
                if matches!(self.last(), b'(' | b'*') =>
            {
                "("
            }
            _ => " (",
        };
        self.text(opening);
        self.buffers.declarators[at - 1].is_parenthesized = true;
    }

    fn before_name(&mut self, at: usize, adjacent: &mut Option<Kind>) -> Printed {
        let Declarator { kind, node, .. } = self.buffers.declarators[at];
        if let Kind::Qualifiers(qualifiers) = kind {
            self.qualifiers(qualifiers);
            return Ok(());
        }
        let inner = adjacent.take().filter(|_| !self.is_gnu());
        if let Some(inner) = inner {
            self.text(if inner == Kind::Array && kind != Kind::MemberPointer { " (" } else { "(" });
            self.buffers.declarators[at].is_parenthesized = true;
        }
        match (kind, self.tree[node]) {
            (Kind::Pointer, _) => self.end("*"),
            (Kind::Reference, _) => self.end("&"),
            (_, NameNode::MemberPointer { class, .. }) => {
                self.text(if self.last() == b'(' { "" } else { " " }).node(class)?;
                self.end("::*")
            }
            (_, NameNode::VendorQualified { qualifier, .. }) => self.text(" ").node(qualifier),
            _ => self.end("&&"),
        }
    }

    #[inline]
    fn after_name(&mut self, at: usize, first: usize) -> Printed {
        let Declarator { kind, node, scope, is_parenthesized } = self.buffers.declarators[at];
        self.scope = scope;
        if matches!(kind, Kind::Array | Kind::Function | Kind::NamedFunction) {
            match self.tree[node] {
                NameNode::Array { size, .. } => {
                    let is_inner = match self.is_gnu() {
                        true => at > first && self.buffers.declarators[at - 1].kind == Kind::Array,
                        false => self.last() == b']',
                    };
                    self.text(if is_inner { "[" } else { " [" });
                    size.map_or(Ok(()), |size| self.node(size))?;
                    self.text("]");
                }
                NameNode::Function { parameters, qualifiers, .. } => {
                    self.parameters(parameters, qualifiers)?;
                    if self.is_gnu() {
                        self.function_qualifiers(at)?;
                    }
                }
                _ => {}
            }
        }
        if is_parenthesized {
            self.out.push(b')');
        }
        Ok(())
    }

    fn parameters(&mut self, parameters: NodeList, qualifiers: Qualifiers) -> Printed {
        self.between(b"()", |printer| {
            if qualifiers.has(Qualifiers::EXPLICIT_OBJECT) {
                printer.text("this ");
            }
            printer.list(parameters)
        })
    }

    fn function_qualifiers(&mut self, at: usize) -> Printed {
        let Declarator { node, scope, .. } = self.buffers.declarators[at];
        let NameNode::Function { qualifiers, exceptions, .. } = self.tree[node] else {
            return Ok(());
        };
        self.scope = scope;
        let is_gnu = self.is_gnu();
        if is_gnu && qualifiers.has(Qualifiers::TRANSACTION_SAFE) {
            self.text(" transaction_safe");
        }
        if let Some(exceptions) = exceptions.filter(|_| is_gnu) {
            self.text(" ").node(exceptions)?;
        }
        self.qualifiers(qualifiers);
        exceptions.filter(|_| !is_gnu).map_or(Ok(()), |exceptions| self.text(" ").node(exceptions))
    }

    pub(super) fn qualifiers(&mut self, qualifiers: Qualifiers) {
        if qualifiers == Qualifiers::default() {
            return;
        }
        for (qualifier, text) in [
            (Qualifiers::CONST, " const"),
            (Qualifiers::VOLATILE, " volatile"),
            (Qualifiers::RESTRICT, " restrict"),
            (Qualifiers::LVALUE, " &"),
            (Qualifiers::RVALUE, " &&"),
        ] {
            if qualifiers.has(qualifier) {
                self.text(text);
            }
        }
    }
}
