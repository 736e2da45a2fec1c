//! Template arguments, what template parameters stand for, packs, and lambdas' signatures.
//!
//! A substitution repeats a template parameter, not its argument: `T_` means the first argument of
//! whichever function's signature it is repeated in. GNU looks the argument up when it prints, which
//! is right. LLVM keeps the meaning that the parameter had where it first occurs.

use std::mem;

use super::{ItaniumPrinter, Printed};
use crate::demangle::Spelling;
use crate::demangle::itanium::Refusal;
use crate::demangle::itanium::tree::{NameNode, NodeId, NodeList, ParameterKind};

/// The arguments of a function template whose signature is being printed.
#[derive(Clone, Copy)]
pub(super) struct ArgumentScope {
    arguments: NodeList,
    /// The scope in which the arguments themselves are read.
    outer: u32,
}

/// How far the innermost pack expansion has come.
#[derive(Clone, Copy, Default)]
pub(super) struct PackCursor {
    /// The member to print. In GNU's fold expressions there is none, and a pack is printed whole.
    index: usize,
    is_whole: bool,
    /// The length of the first pack that the pattern holds, once one has been met.
    length: Option<usize>,
}

/// What a template parameter stands for.
pub(super) enum Meaning {
    /// A node, to be printed in the given scope.
    Argument(NodeId, u32),
    /// A member that its pack does not have.
    Nothing,
    /// It is a parameter of the lambda whose signature is being printed.
    OfLambda,
}

impl ItaniumPrinter<'_> {
    #[inline(always)]
    pub(super) fn template(&mut self, name: NodeId, arguments: NodeList) -> Printed {
        let outer = self.current_arguments.replace(arguments);
        self.node(name)?;
        self.current_arguments = outer;
        if self.is_short() {
            return Ok(());
        }
        if self.is_gnu() && self.last() == b'<' {
            self.out.push(b' ');
        }
        self.out.push(b'<');
        let brackets = self.brackets.replace(0);
        self.list(arguments)?;
        self.brackets = brackets;
        // GNU keeps `> >` apart, but not where an empty pack came between them.
        if self.is_gnu() && self.last() == b'>' && self.trimmed_at != self.out.len() {
            self.out.push(b' ');
        }
        self.out.push(b'>');
        self.trimmed_at = 0;
        Ok(())
    }

    pub(super) fn enter_scope(&mut self, arguments: NodeList) {
        self.buffers.scopes.push(ArgumentScope { arguments, outer: self.scope });
        self.scope = self.buffers.scopes.len() as u32;
    }

    /// The type of a conversion operator refers to the arguments that follow it.
    pub(super) fn conversion(&mut self, to: NodeId) -> Printed {
        let outer = self.scope;
        if let Some(arguments) = self.current_arguments {
            self.enter_scope(arguments);
        }
        self.text("operator ").node(to)?;
        self.scope = outer;
        Ok(())
    }

    /// The argument of the parameter `id`, which may be a whole pack.
    fn argument(&mut self, id: NodeId) -> Result<Meaning, Refusal> {
        let NameNode::Parameter { level, index, bound } = self.tree[id] else {
            return Ok(Meaning::Argument(id, self.scope));
        };
        let scope = self.scope;
        let as_bound = bound.map(|bound| Meaning::Argument(bound, scope));
        // The one place where LLVM is not followed: it has `auto` for a generic lambda's real types.
        let is_auto = bound.is_none_or(|bound| matches!(self.tree[bound], NameNode::Auto));
        if self.spelling == Spelling::Llvm && !is_auto {
            return as_bound.ok_or(Refusal::Unreadable);
        }
        self.context_uses += 1;
        let keeps_its_name = self.in_constraint && (!self.is_gnu() || level > 0);
        if keeps_its_name && bound.is_some() {
            return as_bound.ok_or(Refusal::Unreadable);
        }
        if self.lambda.is_some() {
            return Ok(Meaning::OfLambda);
        }
        let scope = self.buffers.scopes.get((scope as usize).wrapping_sub(1));
        let found = scope.filter(|_| level == 0).and_then(|scope| {
            Some(Meaning::Argument(*self.tree[scope.arguments].get(index as usize)?, scope.outer))
        });
        found.or(as_bound).ok_or(Refusal::Unreadable)
    }

    /// What the parameter `id` stands for here.
    pub(super) fn meaning(&mut self, id: NodeId) -> Result<Meaning, Refusal> {
        let meaning = self.argument(id)?;
        let Meaning::Argument(argument, scope) = meaning else { return Ok(meaning) };
        let NameNode::Pack(members) = self.tree[argument] else { return Ok(meaning) };
        self.context_uses += 1;
        if self.pack.is_whole {
            return Ok(meaning);
        }
        let members = &self.tree[members];
        self.pack.length.get_or_insert(members.len());
        let member = members.get(self.pack.index);
        Ok(member.map_or(Meaning::Nothing, |&member| Meaning::Argument(member, scope)))
    }

    pub(super) fn parameter(&mut self, id: NodeId) -> Printed {
        match self.meaning(id)? {
            Meaning::Argument(argument, scope) => {
                let outer = mem::replace(&mut self.scope, scope);
                let was_open = mem::replace(&mut self.buffers.marks[id.index()].is_open, true);
                self.node(argument)?;
                self.buffers.marks[id.index()].is_open = was_open;
                self.scope = outer;
                Ok(())
            }
            Meaning::Nothing => Ok(()),
            Meaning::OfLambda => self.lambda_parameter(id),
        }
    }

    /// GNU gives a parameter under a reference the meaning that it had when it was first printed so.
    pub(super) fn recall_scope(&mut self, id: NodeId) -> Printed {
        if !self.is_gnu() || self.lambda.is_some() {
            return Ok(());
        }
        // It never prints the pattern of an empty pack, and takes a pack's length from here.
        if matches!(self.meaning(id), Ok(Meaning::Nothing)) {
            return Ok(());
        }
        let mark = &mut self.buffers.marks[id.index()];
        match mark.first_scope.checked_sub(1) {
            None => mark.first_scope = self.scope + 1,
            Some(scope) if !mark.is_open => self.scope = scope,
            Some(_) => {}
        }
        Ok(())
    }

    fn lambda_parameter(&mut self, id: NodeId) -> Printed {
        let NameNode::Parameter { index, .. } = self.tree[id] else { return self.node(id) };
        let declaration = self.lambda.and_then(|list| self.tree[list].get(index as usize));
        match declaration.map(|&declaration| self.tree[declaration]) {
            Some(NameNode::Declaration { name, .. }) => self.declared_name(name, index),
            _ if self.is_gnu() => self.text("auto:").number(index + 1).end(""),
            _ => self.end("auto"),
        }
    }

    /// Prints `pattern` once for each member of the pack in it.
    pub(super) fn expansion(&mut self, pattern: NodeId) -> Printed {
        let outer = mem::take(&mut self.pack);
        let start = self.out.len();
        self.node(pattern)?;
        match self.pack.length {
            None => {
                if self.is_gnu() && !self.is_simple_operand(pattern) {
                    self.take_back(start);
                    self.enclosed(pattern)?;
                }
                self.text("...");
            }
            Some(0) => self.take_back(start),
            Some(length) => {
                for index in 1..length {
                    self.pack.index = index;
                    self.text(", ").node(pattern)?;
                }
            }
        }
        self.pack = outer;
        Ok(())
    }

    pub(super) fn with_whole_packs(&mut self, write: impl FnOnce(&mut Self) -> Printed) -> Printed {
        let outer = mem::replace(&mut self.pack, PackCursor { is_whole: true, ..<_>::default() });
        write(self)?;
        self.pack = outer;
        Ok(())
    }

    /// How many arguments `id` stands for, which GNU prints for `sizeof...`.
    pub(super) fn pack_size(&mut self, id: NodeId) -> Result<u32, Refusal> {
        let NameNode::Pack(members) = self.tree[id] else {
            return Ok(match self.argument(id)? {
                Meaning::Argument(pack, _) => match self.tree[pack] {
                    NameNode::Pack(members) => self.tree[members].len() as u32,
                    _ => 0,
                },
                _ => 0,
            });
        };
        let tree = self.tree;
        tree[members].iter().try_fold(0, |size, &member| {
            self.step()?;
            let NameNode::Expansion(pattern) = tree[member] else { return Ok(size + 1) };
            let (outer, start) = (mem::take(&mut self.pack), self.out.len());
            self.node(pattern)?;
            self.take_back(start);
            Ok(size + mem::replace(&mut self.pack, outer).length.unwrap_or(0) as u32)
        })
    }

    /// People are spared it: it is long, and its template parameters are only numbered.
    pub(super) fn requires_clause(&mut self, constraint: Option<NodeId>) -> Printed {
        let Some(constraint) = constraint.filter(|_| self.spelling.is_imitation()) else {
            return Ok(());
        };
        let outer = mem::replace(&mut self.in_constraint, true);
        self.text(" requires ").node(constraint)?;
        self.in_constraint = outer;
        Ok(())
    }

    pub(super) fn lambda_signature(
        &mut self,
        head: Option<NodeId>,
        parameters: NodeList,
        constraint: Option<NodeId>,
    ) -> Printed {
        let outer = self.lambda.replace(NodeList::default());
        if let Some(NameNode::TemplateHead { declarations, constraint }) =
            head.map(|head| self.tree[head])
        {
            self.lambda = Some(declarations);
            self.declarations(declarations, true)?;
            self.requires_clause(constraint)?;
            self.text(if constraint.is_some() && self.spelling.is_imitation() { " " } else { "" });
        }
        self.enclosed_list(parameters)?;
        self.requires_clause(constraint)?;
        self.lambda = outer;
        Ok(())
    }

    /// `<typename $T, int $N>`. GNU gives names only to the outermost.
    fn declarations(&mut self, declarations: NodeList, is_outermost: bool) -> Printed {
        let (tree, brackets) = (self.tree, self.brackets.replace(0));
        self.text("<");
        for (index, &declaration) in tree[declarations].iter().enumerate() {
            self.step()?;
            let NameNode::Declaration { name, detail, is_pack } = tree[declaration] else {
                return Err(Refusal::Unreadable);
            };
            self.text(if index > 0 { ", " } else { "" });
            let mut constraint = None;
            match detail.map(|detail| (detail, tree[detail])) {
                None => self.end("typename")?,
                Some((_, NameNode::TemplateHead { declarations, constraint: clause })) => {
                    self.deeper(|this| this.text("template").declarations(declarations, false))?;
                    self.either(" typename", " class");
                    constraint = clause;
                }
                Some((detail, _)) => self.node(detail)?,
            }
            let dots = if is_pack { "..." } else { "" };
            if !self.is_gnu() {
                self.text(" ").text(dots).node(name)?;
            } else if is_outermost {
                self.text(dots).text(" ").declared_name(name, index as u32)?;
            } else {
                self.text(dots);
            }
            self.requires_clause(constraint)?;
        }
        self.brackets = brackets;
        self.end(">")
    }

    /// GNU numbers a lambda's template parameters by position, and LLVM within each kind.
    fn declared_name(&mut self, name: NodeId, index: u32) -> Printed {
        match self.tree[name] {
            NameNode::Invented { kind, .. } if self.is_gnu() => {
                self.invented_name(kind).number(index).end("")
            }
            _ => self.node(name),
        }
    }

    pub(super) fn invented_name(&mut self, kind: ParameterKind) -> &mut Self {
        self.text(match kind {
            ParameterKind::Type => "$T",
            ParameterKind::Value => "$N",
            ParameterKind::Template => "$TT",
        })
    }
}
